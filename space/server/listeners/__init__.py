"""The listeners through which clients reach a space: gRPC, a Unix socket, and calls in the same process."""
