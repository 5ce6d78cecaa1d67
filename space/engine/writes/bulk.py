"""Bulk changes: a change, clear, revival, write or drop too long for one turn, done in slices and yet atomic.

    lock the types -> check each slice, and note it -> note the decision -> apply each slice -> unlock

Calls on the locked types wait, and all others go on. The decision is stored in one commit with the call's outcome. A
restart before it drops the slices, and one after it applies those that are left before the types are served again.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from operator import sub
from typing import Literal, Protocol

from msgspec import Struct, msgpack

from space.engine.runtime.core import Wait, WaitQueue
from space.engine.session import Session
from space.engine.storage.catalog import Catalog
from space.engine.storage.table import Table
from space.engine.timers import Timers
from space.wire.commands import Batch, Command, Target
from space.wire.errors import SpaceError
from space.wire.results import Answer
from space.wire.traits import types_named

DECISION_TOPIC = "bulk decision"
SLICE_TOPIC = "bulk slice"
REPRIEVE_SECONDS = 0.25

Verb = Literal["change", "clear", "revive", "write", "drop", "commit"]


class Decision(Struct, array_like=True):
    """What a bulk change does to its slices. Once it is stored, the change has happened."""

    verb: Verb
    types: list[str]
    """Those that are locked."""
    edits: bytes = b""
    ttl: float | None = None
    dropped: str = ""
    transaction: int = 0


class Slice(Struct, array_like=True):
    """One turn's share of a bulk change: stored entries of a type, or else a batch to write."""

    type: str = ""
    gaps: list[int] = []
    """The first seq, and how far each lies past the one before. That is short enough to clear a full disk."""
    batch: Batch | None = None

    @classmethod
    def of(cls, table: Table | None, seqs: list[int]) -> "Slice":
        return cls(table.name if table else "", list(map(sub, seqs, chain((0,), seqs))))

    def seqs(self) -> list[int]:
        return list(accumulate(self.gaps))


class Steps(Protocol):
    """What carries out a decision. It refuses nothing."""

    def apply(self, decision: Decision, piece: Slice, prepared: object) -> None:
        """`prepared` is what checking the slice left, or None after a restart."""

    def finish(self, decision: Decision) -> None: ...


Plan = Iterator[tuple[Slice, int, object]]
"""Checks the slices one at a time, and may raise a `SpaceError`. Each comes with how many entries it counts for in the
answer, and whatever helps to apply it."""


class Deferred(Struct):
    """A handler's answer that is final, and is to be sent once its line is woken."""

    answer: Answer
    queue: WaitQueue


class _Job:
    """One bulk change."""

    def __init__(self, number: int, decision: Decision) -> None:
        self.number, self.decision, self.answer = number, decision, 0
        self.queue = WaitQueue()
        self.prepared: dict[str, object] = {}
        """By the key of its note, for each slice that is left."""
        self.is_checked = self.is_decided = False
        self.error: SpaceError | None = None


class BulkChanges:
    """The bulk changes that are under way, and their locks."""

    def __init__(self, catalog: Catalog, timers: Timers, steps: Steps, commits: Steps) -> None:
        self._timers, self._catalog, self._core = timers, catalog, catalog.core
        self._steps, self._commits = steps, commits
        self._undecided: dict[tuple[Session, int], _Job] = {}
        notes = self._core.system_rows
        jobs = {key: _Job(int(key), msgpack.decode(note, type=Decision)) for key, note in notes[DECISION_TOPIC].items()}
        for key in sorted(notes[SLICE_TOPIC]):
            if job := jobs.get(key.split()[0]):
                job.prepared[key] = None
            else:
                self._core.set_system_row(SLICE_TOPIC, key, None)
        for job in jobs.values():
            self._lock(job)
            self._core.tasks.append(self._carry_out(job))

    def begin(self, session: Session, command: Command, decision: Decision, plan: Plan) -> Wait:
        """Gives the wait to raise. When the call is run again, it must ask `resume` first."""
        key = session, command.number
        job = self._undecided[key] = _Job(self._core.new_seq(), decision)

        def abandon() -> None:
            if self._undecided.pop(key, None):
                self._core.tasks.append(self._drop(job))

        job.queue.on_empty = abandon
        self._lock(job)
        self._core.tasks.append(self._check(key, job, plan))
        return Wait(job.queue)

    def resume(self, session: Session, command: Command) -> Deferred | None:
        """Decide the bulk change that this call has begun, if it has."""
        if not self._undecided or (job := self._undecided.get((session, command.number))) is None:
            return None
        if job.error is not None:
            raise job.error
        if not job.is_checked:
            raise Wait(job.queue)
        del self._undecided[session, command.number]
        self._core.set_system_row(DECISION_TOPIC, str(job.number), job.decision)
        self._core.tasks.append(self._carry_out(job))
        return Deferred(job.answer, job.queue)

    def await_locks(self, session: Session, command: Command, written: Iterable[Target | None]) -> None:
        """Make a call wait if it names a locked type. A query waits as it is bound, as it does for overdue timers.

        `written` are the types that its transaction has written, read or taken.
        """
        if (session, command.number) in self._undecided:
            return
        shapes = self._catalog.shapes
        names = {shapes[one].name if one in shapes else one for one in chain(types_named(command), written)}
        if any(table.name in names for table in self._catalog.storage.locked):
            raise Wait(self._catalog.storage.caught_up)

    def _lock(self, job: _Job) -> None:
        tables = set(self._tables(job))
        self._catalog.storage.locked |= tables
        self._catalog.storage.overdue |= tables

    def _unlock(self, job: _Job) -> None:
        """A hold whose time limit has passed meanwhile gets a moment more, since its ending may be waiting."""
        self._core.reprieve_until = max(self._core.reprieve_until, self._core.now + REPRIEVE_SECONDS)
        for table in self._tables(job):
            self._catalog.storage.locked.discard(table)
            self._timers.run(table)  # which lets the calls go on, unless timers are overdue
        self._core.wake(job.queue)

    def _tables(self, job: _Job) -> list[Table]:
        return [table for name in job.decision.types if (table := self._catalog.tables.get(name))]

    def _check(self, key: tuple[Session, int], job: _Job, plan: Plan) -> Iterator[None]:
        try:
            while self._undecided.get(key) is job and (step := next(plan, None)):
                name = f"{job.number} {len(job.prepared):09}"
                piece, count, job.prepared[name] = step
                self._core.set_system_row(SLICE_TOPIC, name, piece)
                job.answer += count
                yield
        except SpaceError as error:
            job.error = error
        job.is_checked = True
        self._core.wake(job.queue)

    def _drop(self, job: _Job) -> Iterator[None]:
        """A task, since a call can leave its line at any point of a turn."""
        yield from ()
        for key in job.prepared:
            self._core.set_system_row(SLICE_TOPIC, key, None)
        self._unlock(job)

    def _carry_out(self, job: _Job) -> Iterator[None]:
        core, steps = self._core, self._commits if job.decision.verb == "commit" else self._steps
        for key in list(job.prepared):
            yield
            piece = msgpack.decode(core.system_rows[SLICE_TOPIC][key], type=Slice)
            steps.apply(job.decision, piece, job.prepared.pop(key))
            core.set_system_row(SLICE_TOPIC, key, None)
        core.set_system_row(DECISION_TOPIC, str(job.number), None)
        core.settle()
        self._unlock(job)
        steps.finish(job.decision)


def types_to_lock(tables: Iterable[Table]) -> list[str]:
    """With those whose ids or unique keys could clash with theirs."""
    return list({one.name: None for table in tables for one in chain(table.id_family, *table.uniques.values())})
