"""Words of shared memory by which a router sees, without asking, that a partition's heads are still as it showed them.

A gauge follows the ready entries of some types. It rises by one for each that leaves, and leaps at any other change. It
is set before the replies of that change go out, so a take that follows them finds it changed.
"""

from collections.abc import MutableSequence
from itertools import cycle
from math import inf

from space.engine.planning.selection import Selection
from space.engine.state import Space
from space.engine.storage.table import Table
from space.wire.coordination import Stamp

COUNTERS = 16
"""For each partition."""
LEAP = 2**32
"""More than a desk takes from one peek."""
WRAP = 2**63


class VersionCounters:
    def __init__(self, space: Space, words: MutableSequence[int]) -> None:
        self._core, self._catalog = space.core, space.catalog
        self._words = words
        self._next = cycle(range(COUNTERS))
        self._followed: dict[tuple[Table, ...], tuple[int, int, int]] = {}
        """The gauge, and the counts of changes and of ready entries that it stands for."""
        for gauge in range(COUNTERS):  # whatever this partition showed before it started again
            self._move(gauge, LEAP)

    def stamp(self, selection: Selection) -> Stamp:
        self.update()
        tables = tuple(part.table for part in selection.parts)
        if tables not in self._followed:
            taken = {gauge: others for others, (gauge, _, _) in self._followed.items()}
            gauge = next(gauge for gauge in self._next if gauge not in taken or len(taken) == COUNTERS)
            if gauge in taken:
                del self._followed[taken[gauge]]
                self._move(gauge, LEAP)
            self._followed[tables] = gauge, *self._counts(tables)
        gauge, timer = self._followed[tables][0], min((table.next_timer() for table in tables), default=inf)
        return Stamp(gauge, self._words[gauge], timer - self._core.now)

    def update(self) -> None:
        """One that leaps has no more to say, so types that nobody peeks at cost nothing."""
        for tables, (gauge, changes, ready) in list(self._followed.items()):
            changes_now, ready_now = self._counts(tables)
            if changes_now != changes:
                del self._followed[tables]
                self._move(gauge, LEAP)
            elif ready_now != ready:
                self._followed[tables] = gauge, changes, ready_now
                self._move(gauge, ready - ready_now)

    def _counts(self, tables: tuple[Table, ...]) -> tuple[int, int]:
        changes, ready = self._catalog.revision, 0
        for table in tables:
            changes += table.arrivals
            ready += table.ready.rows.size
        return changes, ready

    def _move(self, gauge: int, step: int) -> None:
        self._words[gauge] = (self._words[gauge] + step) % WRAP
