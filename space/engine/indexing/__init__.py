"""Structures that find entries quickly: secondary indexes, cached views and the index of waiting queries."""
