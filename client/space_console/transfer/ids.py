"""Finds the rows that have one id, as the space would tell them: by value, however it is spelled."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

from space.wire.codec.values import clip
from space.wire.limits import INT_MAX, INT_MIN
from space_console.transfer.lines import BadLine
from space_console.transfer.mapping import CheckedChunk

_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)


@dataclass
class RowCounts:
    """How many rows a file has, and how many of them repeat an earlier row's id."""

    rows: int = 0
    repeats: int = 0
    repeats_through: dict[int, int] = field(default_factory=dict)
    """For the last line of each chunk, the repeats so far."""


def identity(value: Any) -> int | str | bytes:
    """A key that SQLite can store, and that is the same for equal values such as 1, 1.0 and Decimal("1.00")."""
    if type(value) is str:
        return value
    if type(value) in (int, float, Decimal):
        number = Decimal(value)
        if number.is_finite() and INT_MIN <= number <= INT_MAX and number == int(number):
            return int(number)
        value = number.normalize(_EXACT)
    elif isinstance(value, list | tuple):
        value = list(map(identity, value))
    elif isinstance(value, dict):
        value = {"items": sorted(map(identity, value.items()))}
    elif isinstance(value, datetime):
        value = value.astimezone(UTC)
    return repr(value).encode()


def _are_plain(ids: Sequence[Any]) -> bool:
    classes = set(map(type, ids))
    return classes == {str} or (classes == {int} and min(ids) >= INT_MIN and max(ids) <= INT_MAX)


def count_rows(chunks: Iterator[CheckedChunk], may_repeat: bool, unit: str) -> RowCounts:
    """Count the rows and the repeated ids. The ids are kept on disk, since they may be very many."""
    counts = RowCounts()
    insert = f"INSERT {'OR IGNORE' if may_repeat else ''} INTO ids VALUES (?, ?)"
    with closing(chunks), closing(sqlite3.connect("")) as seen:  # type: ignore[type-var]
        seen.execute("CREATE TABLE ids (id PRIMARY KEY, line) WITHOUT ROWID")
        for lines, keys in chunks:
            counts.rows += len(lines)
            if not keys or not lines:
                continue
            if None in keys[0]:
                raise BadLine(lines[keys[0].index(None)], "this row has no value for the id")
            ids = keys[0] if len(keys) == 1 else list(zip(*keys))
            if not _are_plain(ids):
                ids = list(map(identity, ids))
            before = seen.total_changes
            try:
                seen.executemany(insert, zip(ids, lines))
            except sqlite3.IntegrityError:
                at = seen.total_changes - before
                [(first,)] = seen.execute("SELECT line FROM ids WHERE id = ?", [ids[at]])
                raise BadLine(
                    lines[at],
                    f"{unit} {first} has the id {clip(str(keys[0][at]))} too; "
                    "--if-exists replace keeps the last such row, and --if-exists skip the first",
                ) from None
            counts.repeats = counts.repeats_through[lines[-1]] = counts.rows - seen.total_changes
    return counts
