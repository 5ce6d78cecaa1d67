"""Schemas, and the encoding of entries and plain values."""
