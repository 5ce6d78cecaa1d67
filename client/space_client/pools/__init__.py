"""Pools of workers. Both SDKs run the same asyncio code: on the caller's loop, or on a thread of the pool's own.

methods     `pool`, as a method of both spaces. Only this module is loaded before a pool is asked for.
config      what the user asked for, checked
pool        the life of a pool: start, drain, wait and stop
processes   runs a prefetcher in each of several processes; `child` is the other side, and `logs` its logging
prefetcher  claims for one process's workers, by way of `claiming`, and reports for them
workers     the threads or tasks that call the handler; `awaiting` awaits what it returns
work_queue  who runs what, and what to report: no I/O

`loops`, `signals` and `descendants` deal with the system. All users' code runs behind `space_client.boundary`.
"""
