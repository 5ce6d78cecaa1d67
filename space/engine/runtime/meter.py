"""The counters behind the totals and rates in `stats`."""

from collections import deque

WINDOW_SECONDS = 10


class Meter:
    """A running total and its recent rate."""

    __slots__ = ("_second", "_totals", "total")

    def __init__(self) -> None:
        self.total = 0
        self._second = 0
        self._totals: deque[tuple[int, int]] = deque(maxlen=WINDOW_SECONDS)  # as each busy second began

    def add(self, now: float, count: int) -> None:
        if now >= self._second + 1:
            self._second = int(now)
            self._totals.append((self._second, self.total))
        self.total += count

    def per_second(self, now: float) -> float:
        start = int(now) - WINDOW_SECONDS + 1
        before = next((total for second, total in self._totals if second >= start), self.total)
        return (self.total - before) / (now - start)
