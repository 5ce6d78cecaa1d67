"""How calls reach a space. Nothing here knows users' classes.

blocking, aio  the two connections, which run operations; `connection` is their base, and `calls` what they carry
direct         picks a connection for each operation when a space has partitions, by the hints in `routing`
conversation   the client's side of the protocol, with no I/O
dialing        from an address to one of the `links`, which carry frames
process        forks, exits and Ctrl-C
"""
