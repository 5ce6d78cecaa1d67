"""Runnable programs that use the public SDK alone."""
