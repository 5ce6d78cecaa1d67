"""The journal of a space that keeps nothing."""

from collections.abc import Iterator

from space.journal import Journal


class NoJournal(Journal):
    """Numbers records and throws them away, so it has nothing to trim, maintain or close."""

    durable = False
    _last = 0

    def replay(self) -> Iterator[tuple[int, bytes]]:
        return iter(())

    def append(self, record: bytes) -> int:
        self._last += 1
        return self._last

    def may_have_lost(self, since: float) -> bool:
        return False

    def has_room(self) -> bool:
        return True
