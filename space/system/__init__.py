"""Operating-system plumbing that the server and the SDK both need."""
