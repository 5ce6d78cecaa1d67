"""The journal of a space that keeps nothing."""

from collections.abc import Iterator

from space.journal import Journal


class NoJournal(Journal):
    """Numbers records and throws them away, so it needs no room or upkeep."""

    durable = False
    _last = 0

    def replay(self) -> Iterator[tuple[int, bytes]]:
        return iter(())

    def append(self, record: bytes) -> int:
        self._last += 1
        return self._last
