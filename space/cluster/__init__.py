"""A router, which makes several partitions look like one, and the nodes of a cluster.

router.py      Takes a client's frames, and passes each call through or gives it to its route.
routes/        For each kind of call: the one partition that can answer it, or how several do.
fanout.py      What the routes share.

client.py      One client, with an `upstream.py` conversation for each partition.
office.py      The router's own conversations, for work that is no one client's.
peers.py       How partitions are reached; `channel.py` does it over a socket.
mirror.py      The router's copy of the catalog. `changes.py` changes the catalog in every partition.
turns.py       Work that one router at a time must do.

taking/        Handing out the best entries of all partitions: to takes and claims, and to subscribers.
writing/       Writes that span partitions, or need room in a capacity that does.
merging.py     Several partitions' answers in one order. So are `watches.py` and `backups.py`.
nodes/         Three nodes: their heartbeats, and who owns which partition.

A partition's side is listed in `cluster/participant/participant.py`. The commands between the two are in
`wire/peers.py` and
`wire/coordination.py`.
"""
