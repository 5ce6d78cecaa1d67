"""Finds, among many queries, the few that an entry might match: each is filed under its sharpest condition."""

from collections.abc import Iterator
from math import frexp, inf, isfinite
from typing import Any, Generic, TypeVar

from sortedcontainers import SortedKeyList

from space.index.keyed import Key
from space.query import NULL, Column, Condition
from space.wire.schema import Schema

FEW_QUERIES = 4
"""So few are simply tested. Filing is put off until there are more."""

T = TypeVar("T")
_Place = tuple[str, int]
"""A path, and the id of a schema: a newer version of a type may give the same path other keys."""


class Sieve(Generic[T]):
    def __init__(self) -> None:
        self.loose: dict[T, None] = {}
        """Those that any entry might match, as far as is known here."""
        self.finders: dict[_Place, _Finder[T]] = {}
        self._put_off: dict[T, tuple[dict[str, Condition], Schema]] = {}
        self._filed: dict[T, tuple[_Place, Condition]] = {}

    def add(self, item: T, conditions: dict[str, Condition], schema: Schema) -> None:
        self.loose[item] = None
        if conditions:
            self._put_off[item] = conditions, schema
            while self._put_off and len(self._put_off) + len(self._filed) > FEW_QUERIES:
                item, (conditions, schema) = self._put_off.popitem()
                self._file(item, conditions, schema)

    def remove(self, item: T) -> None:
        if item in self.loose:
            del self.loose[item]
            self._put_off.pop(item, None)
            return
        place, condition = self._filed.pop(item)
        finder = self.finders[place]
        finder.remove(item, condition)
        if not finder.size:
            del self.finders[place]

    def candidates(self, records: list[Any]) -> Iterator[tuple[T, int]]:
        """Those that are not loose, each with the rising positions of the records that it might match."""
        for finder in self.finders.values():
            column = finder.column
            for position, key in enumerate(column.keys(records)):
                for item in set().union(*map(finder.candidates, key)) if column.many else finder.candidates(key):
                    yield item, position

    def _file(self, item: T, conditions: dict[str, Condition], schema: Schema) -> None:
        path = max(conditions, key=lambda path: _sharpness(conditions[path]))
        if _sharpness(conditions[path]):
            del self.loose[item]
            place = path, id(schema)
            self._filed[item] = place, conditions[path]
            if place not in self.finders:
                self.finders[place] = _Finder(schema, path)
            self.finders[place].add(item, conditions[path])


def _sharpness(condition: Condition) -> int:
    return 3 if condition.values is not None else (condition.low is not None) + (condition.high is not None)


class _Finder(Generic[T]):
    """By their condition on one path. Ranges are kept by width, so that a key looks only a width behind it."""

    def __init__(self, schema: Schema, path: str) -> None:
        self._schema = schema  # kept alive, so that its id is not used again
        self.column = Column(schema, path)
        self.size = 0
        self._by_value: dict[Key, set[T]] = {}
        self._by_width: dict[float | None, SortedKeyList[Any, Any]] = {}  # None: there is no low end
        self._ends: dict[T, Key] = {}

    def add(self, item: T, condition: Condition) -> None:
        self.size += 1
        if condition.values is not None:
            for value in condition.values:
                self._by_value.setdefault(value, set()).add(item)
            return
        width, ends = _width(condition), self._ends
        ends[item] = condition.high if width is None else condition.low
        if width not in self._by_width:
            self._by_width[width] = SortedKeyList(key=lambda item: (ends[item], id(item)))
        self._by_width[width].add(item)

    def remove(self, item: T, condition: Condition) -> None:
        self.size -= 1
        if condition.values is None:
            self._by_width[_width(condition)].remove(item)
            del self._ends[item]
        for value in condition.values or ():
            self._by_value[value].remove(item)
            if not self._by_value[value]:
                del self._by_value[value]

    def candidates(self, key: Key) -> Iterator[T]:
        yield from self._by_value.get(key, ())
        if key is NULL:
            return
        for width, items in self._by_width.items():
            if width is None:
                yield from items.irange_key(min_key=(key,))
            else:
                yield from items.irange_key(None if width == inf else (key - 2 * width,), (key, inf))


def _width(condition: Condition) -> float | None:
    low, high = condition.low, condition.high
    if low is None:
        return None
    if not (isinstance(low, int | float) and isinstance(high, int | float) and abs(low) + abs(high) < 2**52):
        return inf
    return 2.0 ** max(0, frexp(high - low)[1]) if isfinite(high - low) else inf
