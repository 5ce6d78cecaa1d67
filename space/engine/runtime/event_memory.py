"""The memory of the events that watchers have not read. Together they keep to a share of the ceiling."""

from collections.abc import Iterable
from typing import Protocol

from space.engine.runtime.memory import Memory
from space.wire.errors import Lagged, SpaceError

CEILING_SHARE = 1 / 8
EVENT_BYTES = 90
_PIN_BYTES = 70
_ROW_BYTES = 70
"""What a row takes besides its contents: the object, and its seq."""


class Reader(Protocol):
    """A watcher, as far as its memory is concerned."""

    @property
    def backlog_bytes(self) -> int: ...

    def close(self, error: SpaceError) -> None: ...


def fell_behind() -> Lagged:
    return Lagged("this watcher fell too far behind; read the current entries, and watch again")


class EventMemory:
    """Events share rows with each other and with the tables, so a row counts once, after it has left its table."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.readers: dict[Reader, None] = {}
        self.bytes = 0
        self._pins: dict[int, int] = {}  # by the id of a row: how many events have it
        self._left: set[int] = set()  # the ids of the rows that no table has

    def grow(self, size: int) -> None:
        self.bytes += size
        self._memory.add_cached(size)

    def hold(self, row: bytes, is_stored: bool) -> None:
        count = self._pins[id(row)] = self._pins.get(id(row), 0) + 1
        self.grow(EVENT_BYTES if count > 1 else EVENT_BYTES + _PIN_BYTES)
        if not is_stored:
            self.note_leaving((row,))

    def release(self, rows: Iterable[bytes]) -> None:
        size = 0
        for row in rows:
            size += EVENT_BYTES
            if count := self._pins.pop(id(row)) - 1:
                self._pins[id(row)] = count
                continue
            size += _PIN_BYTES
            if id(row) in self._left:
                self._left.remove(id(row))
                size += len(row) + _ROW_BYTES
        self.grow(-size)

    def note_leaving(self, rows: Iterable[bytes]) -> None:
        """Count these rows, which have left their table, if events still refer to them."""
        for row in rows if self._pins else ():
            if id(row) in self._pins and id(row) not in self._left:
                self._left.add(id(row))
                self.grow(len(row) + _ROW_BYTES)

    def trim(self) -> None:
        """Close the watchers that are furthest behind, until the rest fit."""
        share = self._memory.ceiling * CEILING_SHARE
        if self.bytes > share:
            for reader in sorted(self.readers, key=lambda reader: -reader.backlog_bytes):
                if self.bytes <= share * 0.75:  # with room to spare, so that the next write need not sort them again
                    return
                reader.close(fell_behind())
