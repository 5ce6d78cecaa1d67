"""Finds comparisons of an untyped field with the wrong kind of time, such as a date where datetimes are stored.

Such a comparison is unknown for every entry, so the query would find nothing and say nothing. Whether it is a mistake
depends on what is stored, so each comes with the queries that find out.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from typing import Any

from msgspec import Struct

from space.query.coercion import coerce, readings
from space.query.keys import RANKS
from space.query.parsing.faults import Fault
from space.query.parsing.syntax import Parameters, Value, value_of
from space.wire.codec.schema import Kind, KindName
from space.wire.errors import QueryError

Probe = tuple[str, tuple[Any, ...]]
"""A query's text and parameters."""

_EARLIEST: dict[type, date] = {date: date.min, datetime: datetime.min.replace(tzinfo=UTC)}
_KIND_NAMES: dict[type, KindName] = {date: "date", datetime: "datetime", str: "str"}
_looks_like_a_time = re.compile(r"[0-9]{4}[-/][0-9]{1,2}(?:$|[-/][0-9]{1,2}(?:$|[T ]))").match


class TimeMismatch(Struct, frozen=True):
    """A time in a query that cannot be compared with the `stored` type, which an untyped field may hold."""

    path: str
    value: Any
    stored: type
    text: str
    at: int

    @property
    def evidence(self) -> Probe:
        """The query for entries that hold the `stored` type, which would show the mistake."""
        if self.stored is str:
            return f"{self.path} LIKE '____-__-__%'", ()
        return f"{self.path} >= ?", (_EARLIEST[self.stored],)

    @property
    def excuse(self) -> Probe | None:
        """The query for entries that hold the value's own type. None for text, whose meaning is only a guess."""
        return None if type(self.value) is str else (f"{self.path} >= ?", (_EARLIEST[type(self.value)],))

    def error(self) -> QueryError:
        """The error that a typed field would give for this comparison."""
        try:
            coerce(Kind(_KIND_NAMES[self.stored]), self.value, self.path, self.at, equality=False)
        except Fault as fault:
            return fault.shown_in(self.text)
        raise AssertionError(f"{self.value!r} is a {self.stored.__name__} after all")


def time_mismatches(
    compared: Sequence[tuple[str, Value]], parameters: Parameters, text: str
) -> tuple[TimeMismatch, ...]:
    """The possible mismatches, one for each path and pair of types. A list is judged by its first member."""
    found: dict[tuple[str, type, type], TimeMismatch] = {}
    for path, node in compared:
        value = value_of(node, parameters)
        if type(value) is list and value:
            value = value[0]
        if type(value) in _KIND_NAMES:
            for stored in _unfitting_kinds(value):
                found.setdefault((path, type(value), stored), TimeMismatch(path, value, stored, text, node.at))
    return tuple(found.values())


def _unfitting_kinds(value: Any) -> Iterator[type]:
    if type(value) is not str:
        yield from (kind for kind in _KIND_NAMES if kind is not type(value))
    elif len(value) <= 64 and _looks_like_a_time(value):
        spelt = readings(value)
        yield from (kind for kind in (datetime, date) if RANKS[kind] not in spelt)
