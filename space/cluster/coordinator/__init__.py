"""A router's side of the work that covers the whole space. docs/internals/coordination.md has worked examples.

Partition 0 runs the one coordinator (`participant/handlers/coordinator.py`). A router takes one of its `locks.py`, and
then holds a round: it counts in every partition, decides, and sends orders that bear the coordinator's epoch.

- `chooser.py` decides which entries go to whom, for takes and subscriptions alike.
- `permits.py` and `blocked_accounts.py` keep a shared `rate` or `concurrency`.
- `capacity.py` finds room for `pending_writes.py`.
- `subscriptions.py` deals to `members.py`.
- `catalog_changes.py` carries a change of types or rules to every partition.
- `long_polls.py` waits for the partitions to have news.
"""
