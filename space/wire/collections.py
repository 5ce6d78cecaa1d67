"""The commands about queues, stacks, deques and priority queues, and the rows in which their values are stored.

A collection exists while it has values. Its *front* is what a plain pop gives next, and indexes count from there.
Values are packed, one by one. A call that names an existing collection as another kind gets `Conflict`.
"""

from enum import IntEnum
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, msgpack

from space.wire import limits
from space.wire.codec.records import bulk_decoder
from space.wire.codec.values import clip, simplified
from space.wire.commands import Command, Delay, Limit, Seconds
from space.wire.errors import QueryError, SchemaError

VALUES_TYPE = "\0values"
"""The type whose entries are the values of all collections. No user's type can have this name."""

Score = int | float
Position = Annotated[int, Meta(le=limits.INT_MAX)] | None
Condition = Literal["exists", "absent"]


class CollectionKind(IntEnum):
    """Which of the four kinds a collection is."""

    QUEUE = 0
    STACK = 1
    DEQUE = 2
    PRIORITY_QUEUE = 3

    def __str__(self) -> str:
        return self.name.lower()


class Label(Struct, array_like=True, gc=False):
    """The start of a value's stored row, which is all that the engine reads of it."""

    name: str
    kind: CollectionKind
    rank: Score
    """The score; or without scores, -1 if the value was pushed at the front and 1 if at the back."""
    key: bytes
    """A key that is the same for values that are equal and of one type."""


class Item(Label):
    """The whole stored row of one value."""

    value: Any


decode_labels = bulk_decoder(Label)
decode_items = bulk_decoder(Item)
decode_pushed = msgpack.Decoder(tuple[int, int, list[bytes]]).decode


class CollectionCommand(Command):
    """A call about one collection, whose name picks the partition."""

    name: str
    kind: CollectionKind


class CollectionQuestion(CollectionCommand):
    """A collection's command that changes nothing."""

    mutates = False


class Push(CollectionCommand):
    """Add values. Answers `Data` for `decode_pushed`: the length, how many were added, and the evicted rows."""

    values: list[bytes]
    scores: list[Score] | None = None
    """A score for each value, in a priority queue."""
    front: bool = False
    """Push at the front of a deque."""
    unique: bool = False
    only_if: Condition | None = None
    capacity: Limit = None
    overflow: bool = False


class Pop(CollectionCommand):
    """Remove values. Answers `Entries`, whose meta carries the collection's lifetime; or None if none came in time."""

    limit: Limit = 1
    timeout: Seconds | None = 0.0
    back: bool = False
    """Pop from the back of a deque."""


class Length(CollectionQuestion):
    """Answers how many values the collection has."""


class Slice(CollectionQuestion):
    """Read values by position, as in a slice of a Python list. Answers `Entries`, or None."""

    start: Position = None
    stop: Position = None
    step: Position = None


class Between(CollectionQuestion):
    """Read values by score, both ends included. Answers as `Slice` does."""

    low: Score
    high: Score


class IndexOf(CollectionQuestion):
    """Answers `Data`: a list with each value's first index, or None."""

    values: list[bytes]


class Expire(CollectionCommand):
    """Set the lifetime, or with None end it. Answers 1, or 0 if there is no such collection."""

    after: Delay


class TimeLeft(CollectionQuestion):
    """Answers `Data`: the seconds left of the collection's lifetime, or None."""


class Destroy(CollectionCommand):
    """Remove a collection. Answers how many values went with it."""


def checked_name(name: object) -> str:
    if isinstance(name, str) and 0 < len(name) <= limits.NAME_CHARS and name.isprintable():
        return str.__str__(name)
    raise QueryError(f"a collection's name must be 1 to {limits.NAME_CHARS} printable characters, not {name!r:.60}")


def checked_score(score: object) -> Score:
    score = simplified(score)
    if (type(score) is float and score == score) or (type(score) is int and limits.INT_MIN <= score <= limits.INT_MAX):
        return score
    shown = "a wider int" if type(score) is int else clip(repr(score))
    raise SchemaError(f"a score must be a 64-bit int, or a float that is not NaN; got {shown}")


def check_overflow(kind: CollectionKind, capacity: int | None, overflow: bool) -> None:
    if overflow and kind is CollectionKind.STACK:
        raise QueryError("a stack has no overflow; use a deque, with push_front and pop_front")
    if overflow and capacity is None:
        raise QueryError("overflow needs a capacity")
