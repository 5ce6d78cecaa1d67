"""Handing out the best entries of all partitions.

Callers come in `parties.py`, and `seating.py` puts those that ask the same at one of the `desks.py`. A desk chooses by
its `outlook.py`, or for `fair_by` and `per=` by `surveying.py`. `stewards.py` do the same for subscribers, whom
`roster.py` lists. Both keep to a rate or concurrency through `rations.py`.
"""
