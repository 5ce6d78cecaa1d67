"""The journal of a space that keeps nothing."""

from collections.abc import Iterator


class NoJournal:
    durable = False

    def __init__(self) -> None:
        self._last = 0

    def replay(self) -> Iterator[tuple[int, bytes]]:
        return iter(())

    def append(self, record: bytes) -> int:
        self._last += 1
        return self._last

    def trim(self, first: int) -> None:
        pass

    def may_have_lost(self, since: float) -> bool:
        return False

    def has_room(self) -> bool:
        return True

    def maintain(self) -> float | None:
        return None

    def close(self) -> None:
        pass
