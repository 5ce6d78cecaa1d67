"""Takes, claims and waiting reads whose query covers several partitions.

Calls arrive in `batches.py`, and those that ask the same wait in one `take_queue.py`. The queue gathers the
partitions' offers through `head_cache.py`, or through `subqueues.py` for `fair_by` and `per=`. Both pass them to
`coordinator/chooser.py`.
"""
