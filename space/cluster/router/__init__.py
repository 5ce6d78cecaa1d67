"""The router, which makes several partitions look like one space."""
