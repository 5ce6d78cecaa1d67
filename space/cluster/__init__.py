"""Makes several partitions look like one space, on one machine or on three nodes.

router/        Stands in front of the partitions, and passes each call to those that it concerns.
coordinator/   A router's side of the rules that cover the whole space, and of changes to the catalog.
participant/   What an engine does only when it is one partition of several.
nodes/         A cluster of three nodes: heartbeats, ownership and repair.
placement.py   Which partition an entry belongs in.
restore.py     Fills any number of partitions from a backup.

The `Coordinator` class itself runs in partition 0, and so is in `participant/handlers/coordinator.py`.
A router's commands to a partition are in `wire/peers.py` and `wire/coordination.py`. docs/internals has the design.
"""
