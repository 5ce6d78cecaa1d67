"""Estimates of how long work on entries takes, in microseconds of one core, and of the memory that keys need."""

from collections.abc import Generator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

T = TypeVar("T")
Work = Generator[float, None, T]
"""Long work that can pause. At each pause, it yields the microseconds that it has used since the last."""

PAUSE_MICROS = 1000.0
"""About how much work there is between two pauses."""
ELEMENT_MICROS = 0.1
"""The cost of going through a list, for each byte of the row: an element may be as short as one byte."""


class Cost(NamedTuple):
    """The cost of doing one thing, such as decoding or testing, to each of some entries."""

    per_entry: float = 0.0
    per_byte: float = 0.0
    """For each byte of the entry's row. Work on a text or a list is charged for the whole row."""

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.per_entry + other.per_entry, self.per_byte + other.per_byte)

    def of(self, entries: int, row_bytes: int) -> float:
        return entries * self.per_entry + row_bytes * self.per_byte


FREE = Cost()


def finish(work: Work[T]) -> T:
    """Run some work to its end, ignoring its pauses."""
    try:
        while True:
            next(work)
    except StopIteration as stop:
        result: T = stop.value
        return result


def key_bytes(keys: Sequence[Any]) -> int:
    """Estimate the memory of some keys. The sum is the same however they are split into batches."""
    if len(keys) == 1:
        return _bytes_of(keys[0])
    kinds = set(map(type, keys))
    if kinds <= _NUMBERS:
        return _SMALL_BYTES * len(keys)
    if kinds == {tuple}:
        parts = list(chain.from_iterable(keys))
        return _TUPLE_BYTES * len(keys) + 8 * len(parts) + key_bytes(parts)
    if kinds == {str} and all(map(str.isascii, keys)):
        return _TEXT_BYTES * len(keys) + sum(map(len, keys))
    return sum(map(_bytes_of, keys))


_NUMBERS = {int, float}
_SMALL_BYTES, _TEXT_BYTES, _UUID_BYTES = 32, 56, 112
_TUPLE_BYTES = 16
"""Less than a tuple takes, since most begin with a rank, which is counted as a number and takes nothing."""


def _bytes_of(key: Any) -> int:
    kind = type(key)
    if kind is int:
        return _SMALL_BYTES
    if kind is str:
        return _TEXT_BYTES + len(key) * (1 if key.isascii() else 2)
    if kind is bytes:
        return _SMALL_BYTES + len(key)
    if kind is tuple or kind is frozenset:
        return _TUPLE_BYTES + 8 * len(key) + sum(map(_bytes_of, key))
    return _UUID_BYTES if kind is UUID else _SMALL_BYTES
