"""Writes that need more than their own partition.

A `courier.py` carries what one partition has committed for the others. The `usher.py` finds room for `applicants.py`
in a capacity that partitions share.
"""
