"""The space as a pure state machine. Start with `engine.py`, its interface, and `lifecycle.py`, an entry's life.

Each line imports only from those below it:

    engine                   the interface
    executor, undo, dump     running calls; undoing a failed commit; the state as effects, for checkpoints
    clients, batching        sessions that come and go; runs of alike calls
    handlers/                one function for each command
    state                    `Space`, which holds all the parts below
    queueing/                what a take gets; subscriptions, watches and collections
    writes/                  write sets, transactions and bulk changes
    planning/                from a query to its matches
    timers, session          what is due; what is known of one client
    lifecycle                every change of an entry's state
    storage/                 the catalog, tables and rules
    indexing/                secondary indexes and views
    runtime/                 the time, wait queues, effects, memory and the budget of work
"""
