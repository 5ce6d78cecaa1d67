"""Calls about queues, stacks, deques and priority queues."""

from collections.abc import Iterable
from itertools import repeat
from math import inf

from msgspec import Raw

from space.engine.queueing.collections import DIGEST_BYTES, Collection, Place, keys_of
from space.engine.queueing.dequeue import within_reply_limit
from space.engine.runtime.core import Wait
from space.engine.session import Session
from space.engine.state import Space, handles
from space.engine.storage.table import Run
from space.engine.writes.write_set import WriteSet
from space.wire import limits
from space.wire.collections import (
    VALUES_TYPE,
    Between,
    CollectionKind,
    Destroy,
    Expire,
    IndexOf,
    Item,
    Length,
    Pop,
    Push,
    Score,
    Slice,
    TimeLeft,
    check_overflow,
    checked_score,
)
from space.wire.commands import WallTime
from space.wire.errors import Full, QueryError, TooLarge
from space.wire.frames import encode
from space.wire.results import Data, Entries, EntryMeta

QUEUE, STACK, DEQUE, PRIORITY_QUEUE = CollectionKind
LABEL_BYTES = DIGEST_BYTES + 18
"""The most that a row holds besides its name and value."""
_COMMIT_MIB = limits.COMMIT_BYTES // limits.MIB


@handles(Push)
def push(space: Space, session: Session, command: Push) -> Data:
    collections, capacity = space.collections, command.capacity
    collection = collections.find(command.name, command.kind)
    size = _checked_size(command)
    new, rescored = _sorted_out(collection, command)
    length = len(collection.order) if collection else 0
    if not (new or rescored) or command.only_if == ("absent" if collection else "exists"):
        return Data(encode((length, 0, ())))
    excess = 0 if capacity is None or not new else max(0, length + len(new) - capacity)
    if excess and not command.overflow:
        raise Full(
            f"the {command.kind!s} {command.name!r} has no room for {len(new)} more: "
            f"it holds {length}, and its capacity is {capacity}"
        )
    evict_back = command.front or command.kind is PRIORITY_QUEUE
    old = min(excess, length)
    if collection and old and _fitting(space, collection, old, evict_back, limits.COMMIT_BYTES - size) < old:
        raise TooLarge(f"a push and what it evicts hold at most {_COMMIT_MIB} MiB; push less, or pop some first")
    room = WriteSet(space.catalog)
    room.count_bytes(size)
    room.check_room()
    if collection and rescored:
        collections.rescore(collection, _run(list(rescored), list(rescored.values())))
    evicted = []
    if new:
        collection = collections.add(_run(space.core.new_seqs(len(new)), new))
        if excess:
            evicted = collections.pop(collection, excess, evict_back).rows
    return Data(encode((length + len(new) - excess, len(new), evicted)))


def _run(seqs: list[int], items: list[Item]) -> Run:
    return Run(seqs, list(map(encode, items)), items)


def _checked_size(command: Push) -> int:
    """Check a push's arguments, and estimate the size of its rows."""
    values, scores = command.values, command.scores
    if (len(values) if command.kind is PRIORITY_QUEUE else None) != (None if scores is None else len(scores)):
        raise QueryError("a priority queue takes one score for each value, and other collections take none")
    if command.front and command.kind is not DEQUE:
        raise QueryError(f"only a deque can be pushed at its front, not a {command.kind!s}")
    check_overflow(command.kind, command.capacity, command.overflow)
    size = sum(map(len, values)) + len(values) * (len(command.name.encode()) + LABEL_BYTES)
    if size > limits.COMMIT_BYTES:
        raise TooLarge(f"one push holds at most {_COMMIT_MIB} MiB; split it")
    if size > limits.ENTRY_BYTES and max(map(len, values)) > limits.ENTRY_BYTES:
        raise TooLarge(f"a value holds at most {limits.ENTRY_BYTES // limits.MIB} MiB")
    return size


def _sorted_out(collection: Collection | None, command: Push) -> tuple[list[Item], dict[int, Item]]:
    """The values to add, and by seq those that only get a new score."""
    name, kind, values = command.name, command.kind, command.values
    ranks: list[Score]
    if command.scores is None:
        ranks = [-1 if command.front or kind is STACK else 1] * len(values)
    else:
        ranks = list(map(checked_score, command.scores))
    items = list(map(Item, repeat(name), repeat(kind), ranks, keys_of(values), map(Raw, values)))
    if not command.unique and kind is not PRIORITY_QUEUE:
        return items, {}
    new: dict[bytes, Item] = {}
    rescored = {}
    for item in items:
        seq = collection.by_key.first(item.key) if collection else None
        if seq is None:
            if not command.unique or item.key not in new:
                new[item.key] = item
        elif not command.unique:
            rescored[seq] = item
    return list(new.values()), rescored


def _fitting(space: Space, collection: Collection, count: int, back: bool, room: int) -> int:
    """How many of the `count` values at one end fit in `room` bytes."""
    table, order = space.collections.table, collection.order
    if table.row_bytes <= room:
        return count
    places = order.islice(len(order) - count, reverse=True) if back else order.islice(0, count)
    return sum(len(seqs) for _, seqs in within_reply_limit([(table.ready, collection.seqs(places))], room))


@handles(Pop)
def pop(space: Space, session: Session, command: Pop) -> Entries | None:
    """Remove at most one page of values, as a take does, so that no other client is kept waiting."""
    collections, limit = space.collections, command.limit
    collection = collections.find(command.name, command.kind)
    if command.back and command.kind is not DEQUE:
        raise QueryError(f"only a deque can be popped at its back, not a {command.kind!s}")
    if limit == 0 or (collection is None and command.timeout == 0):
        return None
    if collection is None:
        raise Wait(collections.queue(command.name), command.timeout)
    if limit != 1:
        most = min(len(collection.order), limit or limits.INT_MAX, limits.DEQUEUE_ENTRIES)
        limit = _fitting(space, collection, most, command.back, min(limits.DEQUEUE_BYTES, limits.COMMIT_BYTES))
    meta: list[EntryMeta | None] | None = None if collection.alarm is None else [EntryMeta(expires=collection.deadline)]
    run = collections.pop(collection, limit, command.back)
    return Entries([VALUES_TYPE], run.seqs, run.rows, meta)


@handles(Length)
def length(space: Space, session: Session, command: Length) -> int:
    collection = space.collections.find(command.name, command.kind)
    return len(collection.order) if collection else 0


@handles(Slice)
def slice_of(space: Space, session: Session, command: Slice) -> Entries | None:
    if command.step == 0:
        raise QueryError("a slice's step cannot be zero")
    if (collection := space.collections.find(command.name, command.kind)) is None:
        return None
    return _shown(space, collection, collection.order[command.start : command.stop : command.step])


@handles(Between)
def between(space: Space, session: Session, command: Between) -> Entries | None:
    if command.kind is not PRIORITY_QUEUE:
        raise QueryError(f"only a priority queue has scores, not a {command.kind!s}")
    low, high = checked_score(command.low), checked_score(command.high)
    if (collection := space.collections.find(command.name, command.kind)) is None:
        return None
    return _shown(space, collection, collection.order.irange((low,), (high, inf)))


def _shown(space: Space, collection: Collection, places: Iterable[Place]) -> Entries | None:
    if not (seqs := collection.seqs(places)):
        return None
    rows = space.collections.rows(seqs)
    if sum(map(len, rows)) > limits.COMMIT_BYTES:
        raise TooLarge(f"the values are more than {_COMMIT_MIB} MiB; ask for fewer at a time")
    return Entries([VALUES_TYPE], seqs, rows)


@handles(IndexOf)
def index_of(space: Space, session: Session, command: IndexOf) -> Data:
    collection = space.collections.find(command.name, command.kind)
    keys = keys_of(command.values)
    return Data(encode([collection and space.collections.index(collection, key) for key in keys]))


@handles(Expire)
def expire(space: Space, session: Session, command: Expire) -> int:
    if (collection := space.collections.find(command.name, command.kind)) is None:
        return 0
    deadline, by_wall = space.core.due_after(command.after)
    if deadline is None and command.after is not None:
        space.collections.destroy(collection)
    else:
        space.collections.set_deadline(collection, deadline if by_wall is None else WallTime(by_wall))
    return 1


@handles(TimeLeft)
def time_left(space: Space, session: Session, command: TimeLeft) -> Data:
    return Data(encode(space.collections.time_left(space.collections.find(command.name, command.kind))))


@handles(Destroy)
def destroy(space: Space, session: Session, command: Destroy) -> int:
    collection = space.collections.find(command.name, command.kind)
    return space.collections.destroy(collection) if collection else 0
