"""Who waits for a type's entries. Identical queries form one crowd; a write finds crowds by their keys and ranges."""

from collections.abc import Callable, Iterator
from math import frexp, inf, isfinite
from typing import Any

from sortedcontainers import SortedKeyList

from space.engine.core import Core, Line
from space.engine.shelf import Record
from space.index.keyed import Key
from space.query import NULL, Bound, Column, Condition
from space.wire.schema import Schema

FEW_CROWDS = 4


class Crowd:
    __slots__ = ("bound", "condition", "in_words", "line", "matches", "path")

    def __init__(self, line: Line, bound: Bound, in_words: Callable[[], str]) -> None:
        self.line = line
        self.bound = bound
        self.matches: Callable[[Record], bool] | None = bound.matches
        self.in_words = in_words
        self.path = ""
        self.condition: Condition | None = None
        """The one on `path` by which it has been filed."""


def _sharpness(item: tuple[str, Condition]) -> int:
    condition = item[1]
    return 3 if condition.values is not None else (condition.low is not None) + (condition.high is not None)


class _Finder:
    """Crowds by their condition on one path. Ranges are kept by width, so that a key looks only a width behind it."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self.size = 0
        self._by_value: dict[Key, set[Crowd]] = {}
        self._by_width: dict[float | None, SortedKeyList[Any, Any]] = {}  # None: there is no low end

    def add(self, crowd: Crowd, condition: Condition) -> None:
        self.size += 1
        if condition.values is not None:
            for value in condition.values:
                self._by_value.setdefault(value, set()).add(crowd)
            return
        width = _width(condition)
        if width not in self._by_width:
            end = "high" if width is None else "low"
            self._by_width[width] = SortedKeyList(key=lambda crowd: (getattr(crowd.condition, end), id(crowd)))
        self._by_width[width].add(crowd)

    def remove(self, crowd: Crowd, condition: Condition) -> None:
        self.size -= 1
        if condition.values is None:
            self._by_width[_width(condition)].remove(crowd)
        for value in condition.values or ():
            self._by_value[value].remove(crowd)
            if not self._by_value[value]:
                del self._by_value[value]

    def candidates(self, key: Key) -> Iterator[Crowd]:
        yield from self._by_value.get(key, ())
        if key is NULL:
            return
        for width, crowds in self._by_width.items():
            if width is None:
                yield from crowds.irange_key(min_key=(key,))
            else:
                yield from crowds.irange_key(None if width == inf else (key - 2 * width,), (key, inf))


def _width(condition: Condition) -> float | None:
    low, high = condition.low, condition.high
    if low is None:
        return None
    if not (isinstance(low, int | float) and isinstance(high, int | float) and abs(low) + abs(high) < 2**52):
        return inf
    return 2.0 ** max(0, frexp(high - low)[1]) if isfinite(high - low) else inf


class Waitlist:
    """A few crowds are simply tested. Filing them is put off until there are more."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.crowds: dict[Line, Crowd] = {}
        self._unfiled: set[Crowd] = set()
        self._unkeyed: set[Crowd] = set()
        self._finders: dict[str, _Finder] = {}

    def add(self, crowd: Crowd, schema: Schema) -> None:
        self.crowds[crowd.line] = crowd
        self._unfiled.add(crowd)
        while len(self.crowds) > FEW_CROWDS and self._unfiled:
            self._file(self._unfiled.pop(), schema)

    def remove(self, line: Line) -> None:
        crowd = self.crowds.pop(line)
        if crowd.condition is None:
            self._unfiled.discard(crowd)
            self._unkeyed.discard(crowd)
            return
        finder = self._finders[crowd.path]
        finder.remove(crowd, crowd.condition)
        if not finder.size:
            del self._finders[crowd.path]

    def _file(self, crowd: Crowd, schema: Schema) -> None:
        sharpest = max(crowd.bound.conditions.items(), key=_sharpness, default=None)
        if sharpest is None or not _sharpness(sharpest):
            self._unkeyed.add(crowd)
            return
        path, condition = crowd.path, crowd.condition = sharpest
        if path not in self._finders:
            self._finders[path] = _Finder(Column(schema, path))
        self._finders[path].add(crowd, condition)

    def offer(self, records: list[Record]) -> None:
        """Wake the crowds that want any of these."""
        woken = self._core.woken
        few = len(self.crowds) <= FEW_CROWDS
        for crowd in self.crowds.values() if few else self._unkeyed:
            if crowd.line not in woken and (crowd.matches is None or any(map(crowd.matches, records))):
                woken.add(crowd.line)
        if few:
            return
        for finder in self._finders.values():
            column = finder.column
            for record in records:
                for key in column.key(record) if column.many else (column.key(record),):
                    for crowd in finder.candidates(key):
                        if crowd.line not in woken and (crowd.matches is None or crowd.matches(record)):
                            woken.add(crowd.line)
