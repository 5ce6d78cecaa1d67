"""Times every public operation through every door, as the backlog and the payload grow. It has no peer."""
