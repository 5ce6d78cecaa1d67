"""A router's state for one client: its conversations with the partitions, its calls in flight, and flow control."""
