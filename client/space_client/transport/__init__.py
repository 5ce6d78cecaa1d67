"""How calls reach a space: the client's side of the protocol, dialing, and the links that carry frames."""
