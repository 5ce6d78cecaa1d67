"""Times every public operation through every interface, as the backlog and the payload grow. It has no peer."""
