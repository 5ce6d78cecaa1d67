"""Pools of workers. Both SDKs run the same asyncio code: on the caller's loop, or on a thread of the pool's own.

plan      what the user asked for, checked
board     who runs what, and what to report: no I/O
workers   the threads or tasks that call the handler, each replaced when it ends
claiming  claims entries, and tells which of them could not be built
foreman   claims for one process's workers, and reports for them
children  a foreman in each of several processes, replaced when it dies; `child` is the other side, `logs` its logging
running   the life of a pool, as asyncio callers see it; `blocking` wraps it
methods   `pool`, as a method of both spaces. Only this module is loaded before a pool is asked for.

`loops`, `signals` and `descendants` deal with the system. All users' code runs behind `space_client.boundary`.
"""
