"""A priority queue: a master writes orders, and workers take the most urgent first."""
