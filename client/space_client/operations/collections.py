"""The operations of queues, stacks, deques and priority queues. Users see these docstrings.

`blocking/collections.py` and `aio/collections.py` make them methods.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from math import inf
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, get_args

from space.wire import limits
from space.wire.codec.values import pack, unpack
from space.wire.collections import (
    Between,
    CollectionKind,
    Condition,
    Destroy,
    Expire,
    IndexOf,
    Length,
    Pop,
    Push,
    Score,
    Slice,
    TimeLeft,
    check_overflow,
    checked_name,
    checked_score,
    decode_items,
    decode_pushed,
)
from space.wire.errors import QueryError, TooLarge
from space_client.operations import arguments
from space_client.operations.arguments import Delay, Duration, seconds
from space_client.operations.calling import ask
from space_client.operations.entries import in_pages
from space_client.operations.scope import Handle, Scope
from space_client.transport.calls import Operation

Q = TypeVar("Q")
S = TypeVar("S")
D = TypeVar("D")
P = TypeVar("P")
Scored = tuple[Any, Score]
_CONDITIONS: tuple[Condition | None, ...] = (None, *get_args(Condition))


class Pushed(NamedTuple):
    """What a push did."""

    length: int
    """The length of the collection after the push."""
    added: int
    """How many values went in, even if overflow pushed them out again. A new score adds none."""
    evicted: list[Any]
    """What overflow pushed out, the outermost first."""


class BaseCollection(Handle):
    """A handle on a named collection, made without a call. `capacity` and `overflow` apply to pushes through it."""

    _kind: ClassVar[CollectionKind]

    def __init__(self, space: Scope, name: str, capacity: int | None = None, overflow: bool = False) -> None:
        super().__init__(space)
        self.name = checked_name(name)
        self.capacity = arguments.count(capacity, "capacity")
        self.overflow = bool(overflow)
        check_overflow(self._kind, self.capacity, self.overflow)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class Collections(Scope, Generic[Q, S, D, P]):
    """The methods of a space that give its collections."""

    _collection_classes: tuple[Callable[..., Q], Callable[..., S], Callable[..., D], Callable[..., P]]

    def queue(self, name: str, *, capacity: int | None = None, overflow: bool = False) -> Q:
        """The queue of this name. Past `capacity` a push raises `Full`, or with `overflow` evicts the oldest values."""
        return self._collection_classes[0](self, name, capacity, overflow)

    def stack(self, name: str, *, capacity: int | None = None, overflow: bool = False) -> S:
        """The stack of this name. Past `capacity` a push raises `Full`. A stack refuses `overflow`."""
        return self._collection_classes[1](self, name, capacity, overflow)

    def deque(self, name: str, *, capacity: int | None = None, overflow: bool = False) -> D:
        """The deque of this name. Past `capacity` a push raises `Full`, or with `overflow` evicts at the other end."""
        return self._collection_classes[2](self, name, capacity, overflow)

    def priority_queue(self, name: str, *, capacity: int | None = None, overflow: bool = False) -> P:
        """The priority queue of this name. Past `capacity` a push raises `Full`, or `overflow` evicts high scores."""
        return self._collection_classes[3](self, name, capacity, overflow)


def push(
    self: BaseCollection, *values: Any, unique: bool = False, only_if: Condition | None = None
) -> Operation[Pushed]:
    """Add the values one by one, all or none. `unique` skips those that are already inside."""
    return _push(self, values, unique, only_if)


def push_front(
    self: BaseCollection, *values: Any, unique: bool = False, only_if: Condition | None = None
) -> Operation[Pushed]:
    """Add the values one by one at the front, so that the last of them comes first."""
    return _push(self, values, unique, only_if, front=True)


def push_scored(
    self: BaseCollection,
    scores: Mapping[Any, Score] | Iterable[Scored],
    /,
    *,
    unique: bool = False,
    only_if: Condition | None = None,
) -> Operation[Pushed]:
    """Add `{value: score}`, or (value, score) pairs. A value already inside gets the new score, unless `unique`."""
    if isinstance(scores, Mapping):
        pairs = list(scores.items())
    else:
        pairs = arguments.many(scores, "a priority queue's {value: score}")
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise QueryError("a priority queue takes {value: score}, or a list of (value, score) pairs")
    values, checked = [value for value, _ in pairs], [checked_score(score) for _, score in pairs]
    return _push(self, values, unique, only_if, scores=checked)


def pop(self: BaseCollection, *, timeout: Duration | None = 0) -> Operation[Any]:
    """Remove the next value and give it; or None if there is none within `timeout`."""
    values = yield from _fetch(self, Pop(0, self.name, self._kind, 1, seconds(timeout, "timeout")))
    return values[0] if values else None


def pop_back(self: BaseCollection, *, timeout: Duration | None = 0) -> Operation[Any]:
    """Remove the last value and give it; or None if there is none within `timeout`."""
    values = yield from _fetch(self, Pop(0, self.name, self._kind, 1, seconds(timeout, "timeout"), back=True))
    return values[0] if values else None


def pop_many(self: BaseCollection, limit: int | None, *, timeout: Duration | None = 0) -> Operation[list[Any]]:
    """Wait for one value, then remove and give up to `limit` of them."""
    return _pop_many(self, limit, timeout, back=False)


def pop_back_many(self: BaseCollection, limit: int | None, *, timeout: Duration | None = 0) -> Operation[list[Any]]:
    """Wait for one value, then remove and give up to `limit` of them, the last first."""
    return _pop_many(self, limit, timeout, back=True)


def length(self: BaseCollection) -> Operation[int]:
    """The number of values in the collection."""
    return ask(Length(0, self.name, self._kind))


def slice_of(
    self: BaseCollection, start: int | None = None, stop: int | None = None, step: int | None = None
) -> Operation[list[Any]]:
    """The values in pop order, sliced as a list is, without removing them."""
    return _fetch(self, Slice(0, self.name, self._kind, _position(start), _position(stop), _position(step)))


def between(self: BaseCollection, low: Score = -inf, high: Score = inf) -> Operation[list[Scored]]:
    """The (value, score) pairs with `low <= score <= high`, in pop order, without removing them."""
    return _fetch(self, Between(0, self.name, self._kind, checked_score(low), checked_score(high)))


def index(self: BaseCollection, value: Any) -> Operation[int | None]:
    """How many pops come before the one that gives this value; None if it is not inside."""
    return (yield from index_many(self, (value,)))[0]


def index_many(self: BaseCollection, values: Iterable[Any]) -> Operation[list[int | None]]:
    """The index of each value."""
    answer = yield from ask(IndexOf(0, self.name, self._kind, _packed(arguments.many(values, "values"))))
    indexes: list[int | None] = unpack(answer.packed)
    return indexes


def expire(self: BaseCollection, after: Delay | None) -> Operation[bool]:
    """Destroy the collection after a duration or at a time; None means never. An empty collection gives False."""
    lifetime = arguments.delay_seconds(after) if isinstance(after, datetime) else seconds(after, "after")
    return bool((yield from ask(Expire(0, self.name, self._kind, lifetime))))


def ttl(self: BaseCollection) -> Operation[float | None]:
    """The seconds until the collection expires, or None if it does not."""
    left: float | None = unpack((yield from ask(TimeLeft(0, self.name, self._kind))).packed)
    return left


def destroy(self: BaseCollection) -> Operation[int]:
    """Remove all the values, and say how many there were."""
    return ask(Destroy(0, self.name, self._kind))


def _push(
    self: BaseCollection, values: Iterable[Any], unique: bool, only_if: Any, scores: Any = None, front: bool = False
) -> Operation[Pushed]:
    only_if = arguments.choice(only_if, "only_if", _CONDITIONS)
    command = Push(
        0, self.name, self._kind, _packed(values), scores, front, bool(unique), only_if, self.capacity, self.overflow
    )
    length, added, evicted = decode_pushed((yield from ask(command)).packed)
    return Pushed(length, added, _values(self, evicted) if evicted else [])


def _packed(values: Iterable[Any]) -> list[bytes]:
    packed = [pack(value, classes=False) for value in values]
    if sum(map(len, packed)) > limits.COMMIT_BYTES:
        raise TooLarge(f"one call carries at most {limits.COMMIT_BYTES // limits.MIB} MiB of values; split it")
    return packed


def _pop_many(self: BaseCollection, limit: Any, timeout: Any, back: bool) -> Operation[list[Any]]:
    def fetch(command: Pop) -> Operation[tuple[list[bytes], list[Any]]]:
        answer = yield from ask(command)
        return ([], []) if answer is None else (answer.rows, _values(self, answer.rows))

    limit = arguments.count(limit, "limit")
    return in_pages(Pop(0, self.name, self._kind, limit, seconds(timeout, "timeout"), back=back), fetch)


def _fetch(self: BaseCollection, command: Pop | Slice | Between) -> Operation[list[Any]]:
    answer = yield from ask(command)
    return [] if answer is None else _values(self, answer.rows)


def _values(self: BaseCollection, rows: list[bytes]) -> list[Any]:
    if self._kind is CollectionKind.PRIORITY_QUEUE:
        return [(item.value, item.rank) for item in decode_items(rows)]
    return [item.value for item in decode_items(rows)]


def _position(value: Any) -> int | None:
    if value is None:
        return None
    if not hasattr(value, "__index__"):
        raise QueryError(f"a position must be a whole number or None, not {value!r:.60}")
    return max(-limits.INT_MAX, min(operator.index(value), limits.INT_MAX))
