"""The plain RPCs of proto/space.proto, converted to and from the engine's commands."""
