"""The doors through which clients reach a space: gRPC, a Unix socket, and direct calls in the same process."""
