"""Keeps the journal short. Once it costs twice what the live entries would, they are appended again, and all that came
before is dropped.

That goes a slice at a time. While calls keep coming, slices come only as often as they must to outrun the journal.
"""

import logging
from collections.abc import Callable, Iterator
from math import inf

from space.engine.engine import Engine
from space.engine.runtime.effects import Effect
from space.journal import Journal
from space.partition.records import cost_of
from space.wire import limits
from space.wire.errors import StorageError

log = logging.getLogger("space.partition")

FLOOR_BYTES = 8 * limits.MIB
ENTRY_RECORD_BYTES = 16
RETRY_SECONDS = 1.0
QUIET_SECONDS = 0.002
"""With no call for this long, slices follow one another at once."""
LONGEST_PAUSE_SECONDS = 0.02
SPEED = 4
"""How many bytes a checkpoint dumps for each that the calls append meanwhile, if one slice in each step can do that. If
not, it holds the calls up for as long as it takes to stay level.
"""
EXTRAS_SECONDS = 60.0
"""For this long, what a checkpoint dumped beyond the entries is taken to be live still."""


class Checkpoints:
    """Decides when to checkpoint one engine, and paces the slices."""

    def __init__(self, engine: Engine, journal: Journal, clock: Callable[[], float], cost: int) -> None:
        self.cost = cost
        """The cost of replaying the journal, in bytes, without the extras."""
        self.running: Iterator[list[Effect]] | None = None
        self._engine = engine
        self._journal = journal
        self._clock = clock
        self._patched_bytes = 0
        self._first_number = self._cost_before = self._live_before = self._dumped = self._slice_at_cost = 0
        self._extras = 0
        """The bytes of results, transactions, outcomes and the like in the last checkpoint."""
        self._retry_at = self._quiet_at = self._slice_at = self._extras_until = -inf

    def appended(self, record: bytes) -> None:
        patched = self._engine.core.patched_bytes
        self.cost += cost_of(record, patched - self._patched_bytes)
        self._patched_bytes = patched

    def advance(self, floor: int, last_number: int, was_called: bool, append: Callable[[list[Effect]], None]) -> float:
        """Begin a checkpoint or go on with it, if that is due. Gives the seconds until it may be due again."""
        if self.running is None:
            if not self._is_wanted(floor):
                return inf
            self.running = self._engine.checkpoint()
            self._first_number, self._cost_before, self._live_before = last_number + 1, self.cost, self._live_cost()
            self._dumped = self._slice_at_cost = 0
        now = self._clock()
        if was_called:
            self._quiet_at = now + QUIET_SECONDS
        is_due = self.cost >= self._slice_at_cost or now >= min(self._quiet_at, self._slice_at)
        try:
            while is_due and self.running is not None:
                self._dump_a_slice(self.running, append)
                appended = self.cost - self._cost_before - self._dumped
                is_due = appended > self._dumped + floor
        except StorageError as error:
            log.warning("giving up a checkpoint: %s", error)
            self.running, self._retry_at = None, self._engine.core.now + RETRY_SECONDS
        return inf if self.running is None else max(0.0, min(self._quiet_at, self._slice_at) - self._clock())

    def _is_wanted(self, floor: int) -> bool:
        core, live = self._engine.core, self._live_cost()
        if self.cost < 2 * live + floor or core.now < self._retry_at:
            return False
        if core.disk_full:  # entries that were taken stay in a checkpoint until their takers confirm receipt
            unconfirmed = sum(session.unconfirmed_bytes() for session in self._engine.space.sessions.values())
            return live + unconfirmed <= limits.DISK_RESERVE_BYTES // 4
        return self.cost >= 2 * live + floor + self._extras or core.now >= self._extras_until

    def _dump_a_slice(self, slices: Iterator[list[Effect]], append: Callable[[list[Effect]], None]) -> None:
        if (effects := next(slices, None)) is None:
            self._journal.trim(self._first_number)
            self.running = None
            self._extras = max(0, self._dumped - self._live_before)
            self._extras_until = self._engine.core.now + EXTRAS_SECONDS
            self.cost -= self._cost_before + self._extras
            return
        before = self.cost
        append(effects)
        self._dumped += self.cost - before
        self._slice_at_cost = self.cost + (self.cost - before) // SPEED
        self._slice_at = self._clock() + LONGEST_PAUSE_SECONDS

    def _live_cost(self) -> int:
        core = self._engine.core
        return core.stored_bytes + ENTRY_RECORD_BYTES * core.stored_entries
