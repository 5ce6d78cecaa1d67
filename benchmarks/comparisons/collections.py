"""Each call of a collection beside fastrq on Redis, at two lengths: lone blocking calls over a Unix socket.

Only the call is timed. Whatever it adds or removes is put right after each one, so the length stays as named. Values
are short strings, since fastrq gives back nothing else. `index` seeks the value in the middle, and `unique`
pushes a new one. fastrq keeps the client that it is written for, redis-py.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import redis
from fastrq.deque import Deque
from fastrq.priorityqueue import PriorityQueue
from fastrq.queue import CappedQueue, OfCappedQueue, Queue
from fastrq.stack import Stack

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.servers import SYNCS, running_redis, running_space, space_address
from benchmarks.workload import batches
from space_client import connect

LENGTHS = (100, 100_000)
RUN_SECONDS = 0.08
LEAST_CALLS = 3
"""The first call after the other side's run finds the caches cold, so it must not be a run's only one."""
NAME = "bench"
NEW = "a new value"
HUNDRED = [f"new-{number}" for number in range(100)]
THEIR_CLASSES = {"queue": Queue, "stack": Stack, "deque": Deque, "priority_queue": PriorityQueue}

Call = Callable[[Any, int], Any]
"""A call to time, which is given the collection and its length."""


class Work(NamedTuple):
    """A call on a collection, written for spacegrid and for fastrq."""

    kind: str
    name: str
    ours: Call
    theirs: Call
    growth: int | None = 0
    """By how much a call changes the length; None if it leaves nothing."""
    bound: str | None = None
    linear: bool = False
    """Whether fastrq searches the whole list for this call."""


def value(number: int) -> str:
    return f"value-{number}"


WORK = [
    Work("queue", "push", lambda q, _: q.push(NEW), lambda q, _: q.push(NEW), 1),
    Work("queue", "pop", lambda q, _: q.pop(), lambda q, _: q.pop(), -1),
    Work("queue", "push 100", lambda q, _: q.push(*HUNDRED), lambda q, _: q.push(HUNDRED), 100),
    Work("queue", "pop 100", lambda q, _: q.pop_many(100), lambda q, _: q.pop(100), -100),
    Work("queue", "push, capped", lambda q, _: q.push(NEW), lambda q, _: q.push(NEW), 1, "capped"),
    Work("queue", "push, overflowing", lambda q, _: q.push(NEW), lambda q, _: q.push(NEW), 0, "overflow"),
    Work("queue", "push if it exists", lambda q, _: q.push(NEW, only_if="exists"), lambda q, _: q.push_ae(NEW), 1),
    Work(
        "queue",
        "push unique",
        lambda q, _: q.push(str(time.monotonic_ns()), unique=True),
        lambda q, _: q.push_ni(str(time.monotonic_ns())),
        1,
        linear=True,
    ),
    Work("queue", "index", lambda q, n: q.index(value(n // 2)), lambda q, n: q.indexof_one(value(n // 2)), linear=True),
    Work("queue", "slice of 10", lambda q, n: q[n // 2 : n // 2 + 10], lambda q, n: q.range(n // 2, n // 2 + 9)),
    Work("queue", "len", lambda q, _: len(q), lambda q, _: len(q)),
    Work("queue", "expire", lambda q, _: q.expire(1000), lambda q, _: q.expire(1000)),
    Work("queue", "ttl", lambda q, _: q.ttl(), lambda q, _: q.ttl()),
    Work("queue", "destroy", lambda q, _: q.destroy(), lambda q, _: q.destruct(), None),
    Work("stack", "push", lambda q, _: q.push(NEW), lambda q, _: q.push(NEW), 1),
    Work("stack", "pop", lambda q, _: q.pop(), lambda q, _: q.pop(), -1),
    Work("deque", "push_front", lambda q, _: q.push_front(NEW), lambda q, _: q.push_front(NEW), 1),
    Work("deque", "pop_back", lambda q, _: q.pop_back(), lambda q, _: q.pop_back(), -1),
    Work("priority_queue", "push", lambda q, n: q.push({NEW: -1}), lambda q, n: q.push({NEW: -1}), 1),
    Work("priority_queue", "pop", lambda q, _: q.pop(), lambda q, _: q.pop(), -1),
    Work("priority_queue", "index", lambda q, n: q.index(value(n // 2)), lambda q, n: q.indexof_one(value(n // 2))),
    Work("priority_queue", "between, 10", lambda q, _: q.between(10, 19), lambda q, _: q.range(10, 19)),
]


def calls_per_second(
    work: Work, length: int, call: Call, collection: Any, fill: Callable[[int], None], trim: Callable[[int], Any]
) -> float:
    growth = -length if work.growth is None else work.growth
    calls, seconds, end = 0, 0.0, time.perf_counter() + RUN_SECONDS
    while (started := time.perf_counter()) < end or calls < LEAST_CALLS:
        call(collection, length)
        seconds += time.perf_counter() - started
        calls += 1
        if len(collection) != length + growth:
            raise AssertionError(f"{work.name} left {len(collection)} values, not {length + growth}")
        if growth:
            trim(growth) if growth > 0 else fill(-growth)
    return calls / seconds


def filler(work: Work, push: Callable[[Any], Any]) -> Callable[[int], None]:
    def fill(count: int) -> None:
        for numbers in batches(range(count)):
            push({value(n): n for n in numbers} if work.kind == "priority_queue" else list(map(value, numbers)))

    return fill


def capacity(work: Work, length: int) -> int | None:
    return {None: None, "capped": length + 1, "overflow": length}[work.bound]


@contextmanager
def ours(work: Work, length: int, setting: Setting) -> Iterator[Measure]:
    length = max(LENGTHS[0], setting.scaled(length))
    with connect(space_address(setting.shared(running_space, "commit"), "socket")) as space:
        q = getattr(space, work.kind)(NAME, capacity=capacity(work, length), overflow=work.bound == "overflow")
        fill = filler(work, q.push if work.kind == "priority_queue" else lambda values: q.push(*values))
        fill(length)
        try:
            yield partial(calls_per_second, work, length, work.ours, q, fill, q.pop_many)
        finally:
            q.pop_many(None)  # What `destroy` sweeps up later would fall in the next row's time.


@contextmanager
def theirs(work: Work, length: int, setting: Setting) -> Iterator[Measure]:
    length = max(LENGTHS[0], setting.scaled(length))
    with redis.Redis(**setting.shared(running_redis, "commit").options(), decode_responses=True) as client:
        if work.bound is None:
            q = THEIR_CLASSES[work.kind](NAME)
        else:
            q = (CappedQueue if work.bound == "capped" else OfCappedQueue)(NAME, capacity(work, length))
        q.connect = lambda: client  # It has no setting for an address.
        push, pop = (q.push_back, q.pop_front) if work.kind == "deque" else (q.push, q.pop)
        fill = filler(work, push)
        fill(length)
        try:
            yield partial(calls_per_second, work, length, work.theirs, q, fill, pop)
        finally:
            q.destruct()


COMPARISONS = [
    Comparison(
        f"{work.kind} of {length:,}: {work.name}, {SYNCS['commit']}",
        "fastrq on Redis",
        "calls/s",
        partial(ours, work, length),
        partial(theirs, work, length),
        100 if work.linear and length == LENGTHS[-1] else 1,
    )
    for work, length in product(WORK, LENGTHS)
]
