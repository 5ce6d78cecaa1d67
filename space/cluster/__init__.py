"""Makes several partitions look like one space, on one machine or on three nodes.

router/        Stands in front of the partitions, and passes each call to those that it concerns.
coordinator/   Keeps the rules that cover the whole space, and changes the catalog everywhere.
participant/   What an engine does only when it is one partition of several.
nodes/         A cluster of three nodes: heartbeats, ownership and repair.
placement.py   Which partition an entry belongs in.
restore.py     Fills any number of partitions from a backup.

A router's commands to a partition are in `wire/peers.py` and `wire/coordination.py`. docs/internals has the design.
"""
