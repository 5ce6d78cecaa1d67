"""What a partition adds to its engine when it is one of several."""
