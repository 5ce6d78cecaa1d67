"""What one process's workers are running, what waits for them, and what is to be reported. No I/O.

Work comes in *lots*: claims that one worker runs in order. A group's entries are always in one lot. Every claim that is
posted leaves as exactly one ending, unless its handler has ended it or its hold is lost. Any thread may call.
Users' code never runs under the lock.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, MutableSequence, Sequence
from dataclasses import dataclass, field
from math import inf
from time import monotonic
from typing import Any

from space.wire.commands import Ending, How
from space.wire.errors import SpaceError
from space_client.boundary import Raised, guarded
from space_client.operations.claims import BaseClaim, Reject, pack_result, reason_text
from space_client.operations.queries import Kind
from space_client.operations.rows import check_size
from space_client.pools.config import PoolConfig

Claim = BaseClaim[Any]
WorkBatch = list[Claim]

AHEAD_SECONDS = 0.01
"""Claim ahead what the workers will start within this long."""
STALE_SECONDS = 0.05
"""Give back what has not started after this long."""
MOST_AHEAD = 2000
TIME_LIMIT_PASSED = "the time limit passed"
UNSTORABLE = "the result cannot be stored"


class Slot:
    """One worker's place on the board."""

    def __init__(self, number: int, wake: Callable[[], object]) -> None:
        self.number = number
        self.wake = wake
        self.running: Sequence[Claim] = ()
        self.started = 0.0
        self.batch: WorkBatch = []
        """What it has yet to start."""
        self.stale_at = inf
        self.untouched = False
        """Its lot was handed to it while it was idle, so the first call is not ahead of anything."""
        self.asleep = True
        self.retired = False
        self.kept: Sequence[Claim] = ()
        """What it was running when it was retired. The space may keep them held until the worker has ended."""


@dataclass
class Report:
    endings: list[Ending] = field(default_factory=list)
    latest: dict[int, Ending] = field(default_factory=dict)
    """The last ending of each hold."""
    kinds: set[Kind] = field(default_factory=set)
    """The classes that the endings write."""
    waiting: list[Slot] = field(default_factory=list)
    """Workers that may go on only when the space has answered."""
    failures: list[tuple[Sequence[Claim], str]] = field(default_factory=list)
    """The claims of each call that failed, and the reason."""
    results: dict[int, Claim] = field(default_factory=dict)
    """By seq, the claims that are done with a result or writes, which the space may refuse."""

    def add(self, ending: Ending) -> None:
        self.endings.append(ending)
        self.latest[ending.hold] = ending


class WorkQueue:
    """The claims of one process's workers, from their arrival to the report of their endings."""

    def __init__(
        self,
        config: PoolConfig,
        holds: Callable[[int, int], bool],
        notify: Callable[[], object],
        display: MutableSequence[int] | None,
    ) -> None:
        """`holds` says whether a hold still has a seq.

        `display` shows another process, for each slot, when its call began and the seqs in it.
        """
        self._holds = holds
        self._config = config
        self._size = config.batch or 1
        self._notify = notify
        self._display = display
        self._lock = threading.Lock()
        self.slots: dict[int, Slot] = {}
        self._idle: list[Slot] = []
        self._waiting: deque[WorkBatch] = deque()
        self._stale_at = inf
        self._report = Report()
        self._pace = AHEAD_SECONDS
        """Seconds for one call. It rises at once, and falls by steps."""
        self._seconds = 0.0
        self._calls = 0

    # The foreman

    @property
    def busy(self) -> bool:
        return len(self._idle) < len(self.slots)

    def add(self, slot: Slot) -> None:
        with self._lock:
            self.slots[slot.number] = slot
            self._idle.append(slot)
            self._hand_out()

    def appetite(self) -> int:
        """How many entries to claim now."""
        with self._lock:
            if not self._idle:
                return 0
            if self._calls:
                self._pace = max(self._seconds / self._calls, self._pace / 4, 1e-9)
                self._seconds, self._calls = 0.0, 0
            ahead = int(AHEAD_SECONDS / self._pace - 1) * len(self._idle) if self._pace < AHEAD_SECONDS else 0
            return (len(self._idle) + min(ahead, MOST_AHEAD // self._size)) * self._size

    def post(self, batches: Iterable[WorkBatch]) -> None:
        with self._lock:
            self._waiting.extend(batches)
            self._stale_at = monotonic() + STALE_SECONDS
            self._hand_out()

    def give_back(self, claims: Iterable[Claim]) -> None:
        with self._lock:
            self._end(claims, "release")

    def fail(self, claim: Claim, reason: str) -> None:
        """For a claim that was never posted."""
        with self._lock:
            self._fail((claim,), "fail", reason)

    def sweep(self, everything: bool) -> None:
        """Give back what has not started: the stale part of it, or all."""
        now = monotonic()
        with self._lock:
            if everything or now > self._stale_at:
                while self._waiting:
                    self._drop(self._waiting.popleft())
            for slot in self.slots.values():
                if slot.batch and (everything or (now > slot.stale_at and not slot.untouched)):
                    self._drop(slot.batch)

    def retire(self, slot: Slot, how: How, reason: str | None = None, begun_before: float = inf) -> bool:
        """Take a worker off the board, and end what it is running. Whatever it says later is ignored."""
        with self._lock:
            if slot.retired or (begun_before < inf and not (slot.running and slot.started < begun_before)):
                return False
            slot.retired = True
            del self.slots[slot.number]
            if slot in self._idle:
                self._idle.remove(slot)
            self._drop(slot.batch)
            if reason and slot.running:
                self._fail(slot.running, how, reason)
            else:
                self._end(slot.running, how)
            slot.kept, slot.running = slot.running, ()
            for claim in slot.kept:
                if not claim._ended:
                    claim._ended = claim._lost = True
            self._pace = max(self._pace, AHEAD_SECONDS)
        slot.wake()
        return True

    def release_kept(self, slot: Slot) -> None:
        """A retired worker has ended, so others may have its places in groups and under `concurrency`."""
        with self._lock:
            for claim in slot.kept:
                self._report.add(claim._ending("release"))
            if self._display is not None:
                self._display[slot.number * (self._size + 1)] = 0

    def take_report(self) -> Report | None:
        with self._lock:
            report = self._report
            if not (report.endings or report.failures or report.waiting):
                return None
            self._report = Report()
            return report

    def resume(self, slots: list[Slot]) -> None:
        for slot in slots:
            slot.asleep = False
            slot.wake()

    # A worker

    def begin(self, slot: Slot) -> tuple[Any, ...] | None:
        """The arguments for its next call. With None, it must sleep until it is woken."""
        with self._lock:
            if slot.asleep or slot.retired:
                return None
            now = monotonic()
            while True:
                if not slot.batch:
                    if not self._waiting:
                        break
                    slot.batch, slot.stale_at = self._waiting.popleft(), self._stale_at
                batch = slot.batch
                if now > slot.stale_at and not slot.untouched:
                    self._drop(batch)
                    continue
                slot.untouched = False
                if self._size == 1:
                    claim = batch.pop(0)
                    claims = [claim] if self._holds(claim._meta.hold, claim._seq) else []
                else:
                    claims = [claim for claim in batch[: self._size] if not claim.lost]
                    del batch[: self._size]
                if claims:
                    slot.running, slot.started = claims, now
                    if self._display is not None:
                        self._show(slot.number, now, claims)
                    if self._config.batch is None:
                        return (claims[0].entry, claims[0]) if self._config.wants_claim else (claims[0].entry,)
                    entries = [claim.entry for claim in claims]
                    return (entries, claims.copy()) if self._config.wants_claim else (entries,)
            slot.asleep = True
            self._idle.append(slot)
        self._notify()
        return None

    def finish(self, slot: Slot, outcome: Any) -> None:
        """Its call has given this result, or `Raised`."""
        claims = slot.running
        if outcome is None and len(claims) == 1 and not claims[0]._writes:
            with self._lock:
                if not slot.retired:
                    self._end(claims, "done")
                    self._leave_call(slot)
            return
        if type(outcome) is not Raised:
            outcome = [outcome] if self._config.batch is None else guarded(_one_each, outcome, len(claims))
        if type(outcome) is Raised:
            self._raised(slot, outcome.error)
        else:
            self._returned(slot, claims, outcome)

    def _raised(self, slot: Slot, error: BaseException) -> None:
        reason = reason_text(error)
        with self._lock:
            if not slot.retired:
                self._drop(slot.batch)
                self._fail(slot.running, "reject" if issubclass(type(error), Reject) else "fail", reason)
                self._leave_call(slot)

    def _returned(self, slot: Slot, claims: Sequence[Claim], results: list[Any]) -> None:
        outcomes = list(map(_storable, claims, results))
        with self._lock:
            if slot.retired:
                return
            for claim, outcome in zip(claims, outcomes):
                self._report.results[claim._seq] = claim
                if isinstance(outcome, str):
                    self._drop(slot.batch)
                    self._fail((claim,), "reject", outcome)
                elif claim._writes and not claim._ended:
                    ending = claim._ending("done")
                    ending.results, ending.writes = [outcome], claim._writes
                    self._report.add(ending)
                    self._report.kinds.update(claim._kinds)
                    if slot.batch and not slot.asleep:  # Writes can be refused, and then the group must not run on.
                        slot.asleep = True
                        self._report.waiting.append(slot)
                else:
                    self._end((claim,), "done", result=outcome)
            self._leave_call(slot)
        if slot.asleep:
            self._notify()

    # With the lock

    def _hand_out(self) -> None:
        while self._idle and self._waiting:
            slot = self._idle.pop()
            slot.batch, slot.stale_at = self._waiting.popleft(), self._stale_at
            slot.untouched, slot.asleep = True, False
            slot.wake()

    def _leave_call(self, slot: Slot) -> None:
        if slot.running:
            self._seconds += monotonic() - slot.started
            self._calls += 1
            slot.running = ()
            if self._display is not None:
                self._display[slot.number * (self._size + 1)] = 0

    def _show(self, number: int, now: float, claims: WorkBatch) -> None:
        assert self._display is not None
        start, blanks = number * (self._size + 1), [0] * (self._size - len(claims))
        self._display[start : start + self._size + 1] = [int(now * 1e6), *[claim._seq for claim in claims], *blanks]

    def _drop(self, batch: WorkBatch) -> None:
        if batch:
            self._end(batch, "release")
            self._pace = max(self._pace, AHEAD_SECONDS)
            batch.clear()

    def _fail(self, claims: Sequence[Claim], how: How, reason: str) -> None:
        self._report.failures.append((claims, reason))
        self._end(claims, "reject" if self._config.fail_fast else how, reason)

    def _end(self, claims: Iterable[Claim], how: How, reason: str | None = None, result: bytes | None = None) -> None:
        """Alike endings that follow one another in a hold become one. A claim has a hold in each partition."""
        report = self._report
        for claim in claims:
            if claim._ended:
                continue
            last = report.latest.get(claim._meta.hold)
            if (
                last is None
                or last.how != how
                or last.type != claim.type
                or last.reason is not reason
                or last.writes
                or (last.results is None) != (result is None)
            ):
                last = Ending(claim.type, claim._meta.hold, [], how, None if result is None else [], reason=reason)
                report.add(last)
            last.seqs.append(claim._seq)
            if last.results is not None:
                last.results.append(result)


def _one_each(result: Any, count: int) -> list[Any]:
    """From what a batch handler returned."""
    if result is None:
        return [None] * count
    is_list = hasattr(result, "__len__") and not isinstance(result, str | bytes | dict | set)
    if not is_list or len(results := list(result)) != count:
        raise TypeError(f"a batch handler returns None, or a list with one result for each of its {count} entries")
    return results


def _storable(claim: Claim, result: Any) -> bytes | str | None:
    """The packed result, or why the claim cannot be done."""
    outcome: Any = None if claim._ended else guarded(_pack, claim, result)
    return reason_text(f"{UNSTORABLE}: {reason_text(outcome.error)}") if type(outcome) is Raised else outcome


def _pack(claim: Claim, result: Any) -> bytes | str | None:
    try:
        if claim._writes:
            check_size(claim._writes)
        return None if result is None else pack_result(result)
    except SpaceError as error:
        return reason_text(f"{UNSTORABLE}: {error}")
