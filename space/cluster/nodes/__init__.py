"""A cluster of three nodes: its layout, each node's nats-server, and who should own which partition."""
