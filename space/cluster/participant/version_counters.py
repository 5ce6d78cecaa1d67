"""Words of shared memory by which a router sees, without asking, that a partition's last offer still stands.

A counter follows the ready entries of some types. It rises by one for each that leaves, and leaps at any other change.
It is set before the replies of that change go out, so a take that follows them finds it changed.
"""

from collections.abc import MutableSequence
from itertools import cycle
from math import inf

from space.engine.planning.selection import Selection
from space.engine.state import Space
from space.engine.storage.table import Table
from space.wire.coordination import Version

COUNTERS = 16
"""How many counters each partition has."""
LEAP = 2**32
"""A leap is more than a take queue takes from one offer."""
WRAP = 2**63


class VersionCounters:
    """A partition's counters, and the types that each follows."""

    def __init__(self, space: Space, words: MutableSequence[int]) -> None:
        self._core, self._catalog = space.core, space.catalog
        self._words = words
        self._next = cycle(range(COUNTERS))
        self._followed: dict[tuple[Table, ...], tuple[int, int, int]] = {}
        """For some types: their counter, and the counts of changes and of ready entries that it stands for."""
        for counter in range(COUNTERS):  # whatever this partition showed before it started again
            self._move(counter, LEAP)

    def version_of(self, selection: Selection) -> Version:
        self.update()
        tables = tuple(part.table for part in selection.parts)
        if tables not in self._followed:
            taken = {counter: others for others, (counter, _, _) in self._followed.items()}
            counter = next(counter for counter in self._next if counter not in taken or len(taken) == COUNTERS)
            if counter in taken:
                del self._followed[taken[counter]]
                self._move(counter, LEAP)
            self._followed[tables] = counter, *self._counts(tables)
        counter, timer = self._followed[tables][0], min((table.next_timer() for table in tables), default=inf)
        return Version(counter, self._words[counter], timer - self._core.now)

    def update(self) -> None:
        """Move the counters. After a leap a counter follows nothing, so types that nobody asks about cost nothing."""
        for tables, (counter, changes, ready) in list(self._followed.items()):
            changes_now, ready_now = self._counts(tables)
            if changes_now != changes:
                del self._followed[tables]
                self._move(counter, LEAP)
            elif ready_now != ready:
                self._followed[tables] = counter, changes, ready_now
                self._move(counter, ready - ready_now)

    def _counts(self, tables: tuple[Table, ...]) -> tuple[int, int]:
        changes, ready = self._catalog.revision, 0
        for table in tables:
            changes += table.arrivals
            ready += table.ready.rows.size
        return changes, ready

    def _move(self, counter: int, step: int) -> None:
        self._words[counter] = (self._words[counter] + step) % WRAP
