"""One engine and one journal. Everything that arrived together shares a commit, and no reply goes out before it."""

import gc
import logging
import time
from functools import partial
from math import inf
from typing import Protocol

from space.cluster.participant.guard import Guard
from space.cluster.participant.handlers.candidates import peek
from space.cluster.participant.participant import take_place
from space.cluster.participant.shared_memory import SharedMemory, share_seqs
from space.cluster.participant.version_counters import VersionCounters
from space.cluster.placement import Place
from space.engine.dump import dump_state
from space.engine.engine import Engine
from space.engine.runtime.core import WALL_CLOCK_TOLERANCE_SECONDS
from space.engine.runtime.effects import Effect, Image
from space.engine.session import Session
from space.engine.state import Space
from space.engine.undo import can_undo, dismantle, undo
from space.journal import InDoubt, Journal
from space.partition.backups import Backup
from space.partition.ceiling import default_ceiling
from space.partition.checkpoints import FLOOR_BYTES, Checkpoints
from space.partition.link import Link
from space.partition.records import FORMAT_VERSION, Record, Replay, cost_of, encode_record
from space.wire import commands, limits
from space.wire.coordination import Peek
from space.wire.errors import Lagged, SpaceError, StorageError, Unavailable
from space.wire.frames import Frame, Hello
from space.wire.results import Data, Failure, Welcome

log = logging.getLogger("space.partition")

RETRY_STORAGE_SECONDS = 1.0
STALL_SECONDS = 0.5
"""An alarm that is later than this shows that the server has not been listening."""


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def time(self) -> float: ...


class Partition:
    """A `Service`."""

    def __init__(
        self,
        journal: Journal,
        *,
        clock: Clock | None = None,
        restart_grace: float = limits.RESTART_GRACE_SECONDS,
        memory_ceiling: int | None = None,
        place: Place | None = None,
        shared_memory: SharedMemory | None = None,
        taken_over: Replay | None = None,
    ) -> None:
        """`taken_over` is a standby's replay of a shared journal that it has just claimed. Another node may claim it in
        turn, so every reply then waits for an append, and a failed append ends the partition: `step` raises."""
        self._shared = taken_over is not None
        self._journal = journal
        self._place = place
        self._shared_memory = shared_memory
        self._counters: VersionCounters | None = None
        self._clock: Clock = clock or time
        self._restart_grace = restart_grace
        self._memory_ceiling = memory_ceiling or default_ceiling()
        self.checkpoint_floor = FLOOR_BYTES
        self._sessions: dict[Link, Session] = {}
        self._links: dict[Session, Link] = {}
        self._busy: dict[Link, Session] = {}
        self._dismissed: list[tuple[Link, SpaceError | None]] = []
        self._failures = 0
        self._may_thaw = False
        self._committing: tuple[int, bytes] | None = None
        """This turn's record, with the last number known before it."""
        self._doubt: StorageError | None = None
        """From a failed append whose record may come back, until one succeeds."""
        self._has_garbage = False
        """An engine has been replaced, entries and all. Only a full collection frees it, and those are rare."""
        self._keeps_real_time = clock is None
        replay = taken_over or Replay(journal.replay())
        self._origin = replay.time_at(self._clock.time()) - self._clock.monotonic()
        self._start_from(replay)

    def attach(self, link: Link, hello: Hello, read_only: bool) -> None:
        engine = self.engine
        earlier = engine.space.sessions.get(hello.client)
        if earlier is not None and 0 < hello.attempt < earlier.attempt:
            self._dismissed.append((link, Unavailable("this client has connected again since that greeting")))
            return
        if earlier is not None and earlier.read_only == read_only and (stale := self._links.get(earlier)):
            self.detach(stale)
            self._dismissed.append((stale, None))
        try:
            session = self._sessions[link] = engine.connect(hello, read_only)
        except SpaceError as error:
            self._dismissed.append((link, error))
        else:
            self._links[session] = link
            session.guarded = self._guard.handlers if getattr(link, "direct", False) else None

    def submit(self, link: Link, frame: Frame) -> None:
        if (session := self._sessions.get(link)) is not None:
            if frame.confirmed:  # first, since the calls may need the memory that this frees
                session.inbox.append(frame.confirmed)
            session.inbox.extend(frame.calls)
            self._busy[link] = session

    def backlogged(self, link: Link) -> bool:
        return link in self._busy

    def detach(self, link: Link) -> None:
        if (session := self._sessions.pop(link, None)) is not None:
            del self._links[session]
            self._busy.pop(link, None)
            self._backups.pop(session, None)
            self.engine.core.now = self._now()  # its grace starts now, not at the last step
            grace = self._restart_grace if getattr(link, "interrupted", False) else 0.0
            self.engine.disconnect(session, max(grace, limits.RECONNECT_GRACE_SECONDS))

    def step(self) -> float | None:
        engine = self.engine
        core = engine.core
        now = self._origin + self._clock.monotonic()
        if now - core.next_alarm > STALL_SECONDS and self._keeps_real_time:
            # Time in which the server did not listen counts against nobody: clients get a chance to be heard.
            core.reprieve_until = now + min(now - core.next_alarm, limits.RECONNECT_GRACE_SECONDS)
        if self._has_garbage:
            self._has_garbage = False
            gc.collect()
        try:
            self._turn(now)
        except BaseException as error:
            return self._fail(error)
        self._committing = None
        was_called = bool(engine.replying or core.tasks)  # a long call's slices count as calls
        self._deliver()
        delay, checkpoints = inf, self._checkpoints
        try:  # The rest is done while the clients are busy with their replies.
            if core.lag is not None:
                core.flush_indexes()
            if (checkpoints.cost > self.checkpoint_floor or checkpoints.running) and not engine.frozen:
                delay = checkpoints.advance(self.checkpoint_floor, self._last_number, was_called, self._append_dump)
        except BaseException as error:
            return self._fail(error)
        if core.tasks or engine.to_serve or (self._busy and not all(link.congested for link in self._busy)):
            delay = 0.0
        elif core.next_alarm - now < delay:
            delay = core.next_alarm - now
        if core.wall_timed or core.on_wall_step:  # a timer does not run while the machine sleeps
            delay = min(delay, WALL_CLOCK_TOLERANCE_SECONDS)
        try:
            upkeep = self._journal.maintain()
        except StorageError as error:
            log.error("%s", error)
            upkeep = RETRY_STORAGE_SECONDS
        if upkeep is not None and upkeep < delay:
            delay = upkeep
        if engine.frozen:
            delay = min(delay, RETRY_STORAGE_SECONDS)
        return None if delay == inf else delay if delay > 0 else 0.0

    def close(self) -> None:
        self._journal.close()

    def _now(self) -> float:
        return self._origin + self._clock.monotonic()

    def _start_from(self, replay: Replay) -> None:
        last_seq = replay.last.last_seq if replay.last else 0
        self._start(Engine(replay.image, self._now(), last_seq, self._restart_grace), replay.cost)
        self._must_end_holds = bool(replay.last and self._journal.may_have_lost(replay.last.wall))
        if self._must_end_holds:
            self.engine.clients.end_all_holds()  # or a transaction could commit without its lost steps
        self._last_number = replay.last_number

    def _start(self, engine: Engine, journal_cost: int) -> None:
        self.engine = engine
        self.engine.core.memory.ceiling = self._memory_ceiling
        self.engine.handlers[commands.Backup] = self._backup_piece
        if self._place is not None:
            self.engine.handlers.update(take_place(self.engine.space, self._place))
            if self._shared_memory is not None:
                share_seqs(self.engine, self._place, self._shared_memory)
                self._guard = Guard(self.engine.space, self._place, self._shared_memory, self.engine.handlers)
                self._counters = VersionCounters(self.engine.space, self._shared_memory.counters)
                self.engine.handlers[Peek] = partial(peek, counters=self._counters)
        self._checkpoints = Checkpoints(self.engine, self._journal, self._clock.monotonic, journal_cost)
        self._backups: dict[Session, Backup] = {}
        self._wall = self._clock.time()

    def _turn(self, now: float) -> None:
        engine = self.engine
        core = engine.core
        self._wall = wall = self._clock.time()
        core.disk_full = not self._journal.has_room()
        if engine.frozen:
            if self._may_thaw:  # not at once: a call that is too large for the disk would fail again, for ever
                self._try_to_thaw()
            self._may_thaw = True
        engine.advance(now, wall)
        busy = self._busy.copy()
        for link, session in busy.items():
            if not link.congested:
                engine.run(session, len(busy))
                if not session.inbox:
                    del self._busy[link]
        if core.tasks or core.woken or core.unsettled or core.notices or engine.to_serve:
            engine.work()
        if self._counters is not None:
            self._counters.update()
        if engine.frozen:
            return  # only the passing of time has effects now, and they wait for the thaw
        if core.effects:
            self._commit(core.effects)
        else:
            core.undo_log.clear()  # a cancellation with no effects stands, whatever becomes of the next commit
            if self._shared and engine.replying:
                self._append(self._record([]))  # Only the journal knows whether this is still the owner.
        if self._backups:
            for backup in self._backups.values():
                backup.dump_more()
        self._failures = 0

    def _record(self, effects: list[Effect]) -> bytes:
        core = self.engine.core
        return encode_record(Record(FORMAT_VERSION, core.now, self._wall, core.last_seq, effects))

    def _commit(self, effects: list[Effect]) -> None:
        engine = self.engine
        engine.clients.add_confirmations(effects)
        if self._journal.durable or self._backups:
            record = self._record(effects)
            self._committing = self._last_number, record
            self._append(record)
            if self._backups:
                for backup in self._backups.values():
                    backup.committed(record)
        engine.core.effects, engine.core.undo_log = [], []
        self._must_end_holds = False

    def _append_dump(self, effects: list[Effect]) -> None:
        self._append(self._record(effects))

    def _append(self, record: bytes) -> None:
        if self._journal.durable:
            self._last_number = self._journal.append(record)
            self._doubt = None
            core = self.engine.core
            self._checkpoints.cost += cost_of(record, core.patched_bytes)
            core.patched_bytes = 0

    def _deliver(self) -> None:
        replying = self.engine.replying
        if replying:
            self.engine.replying = {}
            for session in reversed(replying):  # a woken taker before the writer that woke it
                replies = session.replies
                session.replies, session.answered, session.reply_bytes = [], [], 0
                if replies and (link := self._links.get(session)):
                    link.deliver(replies)
        while self._dismissed:
            link, error = self._dismissed.pop()
            if error is not None:
                link.deliver([(0, Failure.of(error))])
            link.close()

    def _fail(self, error: BaseException) -> float:
        try:
            if self._shared and isinstance(error, StorageError):
                raise error
            self._recover(error)
        finally:
            self._committing = None
        if not isinstance(error, Exception):
            raise error
        return 0.0

    def _recover(self, error: BaseException) -> None:
        """A failed turn leaves no trace: take it back, and run its calls anew."""
        self._failures += 1
        if isinstance(error, StorageError):
            log.error("a commit failed: %s", str(error))
        else:
            log.error("a turn failed", exc_info=error)
        if not self._journal.durable:
            self.engine.core.effects, self.engine.core.undo_log = [], []
            for link in list(self._sessions):
                self.detach(link)
                self._dismissed.append((link, None))
            return
        old = dict(self._sessions)
        failed, current = self.engine, self.engine.running
        if isinstance(error, InDoubt) and self._doubt is None:
            self._doubt = StorageError(str(error))
        committed = self._take_back(error)
        self._sessions, self._links, self._busy = {}, {}, {}
        for link, was in old.items():
            self._reattach(link, was, committed)
            if current is not None and current[0] is was and not isinstance(error, StorageError):
                failure = Failure.of(SpaceError(f"internal error, with nothing changed: {error!r:.500}"))
                self._sessions[link].replies += [(command.number, failure) for command in current[1]]
                self.engine.replying[self._sessions[link]] = None
        if isinstance(error, StorageError) and self._failures > 1:
            self.engine.frozen, self._may_thaw = self._doubt or StorageError(str(error)), False
        dismantle(failed, old.values())
        self._deliver()  # these replies stand, and another failed turn would drop them

    def _take_back(self, error: BaseException) -> bool:
        """Start a new engine on what is stored, and say whether that includes the failed turn."""
        space = self.engine.space
        if isinstance(error, StorageError) and self._committing is not None and can_undo(space):
            undo(space)
            self._start(Engine(Image(), self._now(), 0, self._restart_grace, space), self._checkpoints.cost)
            if self._must_end_holds:  # their end was part of the failed commit
                self.engine.clients.end_all_holds()
            return False
        replay = Replay(self._journal.replay())  # anything else may have stopped halfway through a change
        committed = self._was_committed(replay)
        self._start_from(replay)
        self._has_garbage = True
        return committed

    def _was_committed(self, replay: Replay) -> bool:
        """An append that failed may be stored all the same, so a new record is not always this turn's."""
        if self._committing is None:
            return False
        before, record = self._committing
        return self._last_number > before or (replay.last_number > before and replay.last_data == record)

    def _reattach(self, link: Link, was: Session, committed: bool) -> None:
        again = [] if committed else was.answered
        cancelled = [command.call for command in again if isinstance(command, commands.Cancel)]
        client = was.left_as if any(isinstance(command, commands.Bye) for command in again) else was.client
        unconfirmed = [*was.outcomes, *cancelled, *(command.number for command in again)]
        hello = Hello(client=client, unconfirmed=unconfirmed, retry_for=was.retry_for)
        self.attach(link, hello, was.read_only)
        session = self._sessions[link]
        if not any(isinstance(answer, Welcome) for _, answer in was.replies):
            session.replies.clear()
        if committed:
            session.replies = was.replies
        if was.own_shapes or was.unreadable:
            session.own_shapes, session.unreadable, session.selections = was.own_shapes, was.unreadable, {}
        calls = {command.number: command for command in (*again, *(call.command for call in was.waiting.values()))}
        order = sorted(calls, key=lambda number: (number < 0, abs(number)))  # a router's own may ask about the others
        session.inbox.extend([*map(calls.__getitem__, order), *was.inbox])
        self._busy[link] = session

    def _try_to_thaw(self) -> None:
        engine = self.engine
        try:
            self._commit(engine.core.effects[:])
        except StorageError:
            return
        finally:
            self._committing = None
        engine.thaw()

    def _backup_piece(self, space: Space, session: Session, command: commands.Backup) -> Data | None:
        if command.piece == 0:
            if self.engine.frozen:
                raise self.engine.frozen
            self._backups[session] = Backup(dump_state(space), self._record)
        if session not in self._backups:
            raise Lagged("the backup was interrupted; start it again")
        piece = self._backups[session].piece(command.piece)
        if piece is None:
            del self._backups[session]
        return piece
