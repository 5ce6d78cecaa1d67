"""The engine's timers. The engine has no clock, so its host asks for the next time and calls back then."""

from collections.abc import Callable, Iterator
from math import inf

from sortedcontainers import SortedList

Alarm = tuple[float, int, Callable[[], None]]
"""A time, a tie-break and an action."""


class Alarms:
    """Actions to run at given times, earliest first."""

    __slots__ = ("_armed", "_count", "next_time")

    def __init__(self) -> None:
        self.next_time = inf
        self._armed: SortedList[Alarm] = SortedList()
        self._count = 0

    def arm(self, time: float, action: Callable[[], None]) -> Alarm:
        self._count += 1
        alarm = (time, self._count, action)
        self._armed.add(alarm)
        self.next_time = min(self.next_time, time)
        return alarm

    def disarm(self, alarm: Alarm | None) -> None:
        if alarm is not None:
            self._armed.discard(alarm)
            self.next_time = self._armed[0][0] if self._armed else inf

    def pop_due(self, now: float) -> Iterator[Callable[[], None]]:
        """An alarm that one of these actions arms for now waits for the next step, so long work can go in slices."""
        for alarm in list(self._armed.irange(maximum=(now, inf))):  # type: ignore[arg-type]
            if alarm in self._armed:
                self.disarm(alarm)
                yield alarm[2]
