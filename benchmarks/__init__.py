"""Measures spacegrid beside what its users would pick instead. Run it with `make bench`."""
