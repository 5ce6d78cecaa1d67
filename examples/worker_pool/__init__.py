"""A pool of worker processes on a regulated queue, which stays full when one of them dies."""
