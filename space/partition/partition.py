"""One engine and one journal. Everything that arrived together shares a commit, and no reply goes out before it."""

import gc
import logging
import time
from math import inf
from typing import Protocol

from space.engine.dump import dump_state
from space.engine.engine import Engine, EngineSettings, Extension, Outgoing
from space.engine.runtime.effects import Effect
from space.engine.session import Session
from space.engine.state import Space
from space.journal import InDoubt, Journal
from space.partition.backups import Backup
from space.partition.ceiling import default_ceiling
from space.partition.checkpoints import FLOOR_BYTES, Checkpoints
from space.partition.link import Link
from space.partition.records import FORMAT_VERSION, Record, Replay, encode_record
from space.wire import commands, limits
from space.wire.errors import Lagged, StorageError
from space.wire.frames import Frame, Hello
from space.wire.results import Data

log = logging.getLogger("space.partition")

RETRY_STORAGE_SECONDS = 1.0


class Clock(Protocol):
    """The two clocks of the `time` module, which tests replace."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...


class Partition:
    """A `Service` that hosts an engine: it gives it the time, journals its effects and sends its replies."""

    def __init__(
        self,
        journal: Journal,
        *,
        clock: Clock | None = None,
        restart_grace: float = limits.RESTART_GRACE_SECONDS,
        memory_ceiling: int | None = None,
        extension: Extension | None = None,
        taken_over: Replay | None = None,
    ) -> None:
        """`taken_over` is a standby's replay of a shared journal that it has just claimed. Another node may claim it in
        turn, so every reply then waits for an append, and a failed append ends the partition: `step` raises."""
        self._is_shared = taken_over is not None
        self._journal = journal
        self._clock: Clock = clock or time
        ceiling = memory_ceiling or default_ceiling()
        self._settings = EngineSettings(
            restart_grace, ceiling, clock is None, {commands.Backup: self._backup_piece}, extension
        )
        self.checkpoint_floor = FLOOR_BYTES
        self._backups: dict[Link, Backup] = {}
        self._failures = 0
        self._may_thaw = False
        self._committing: tuple[int, bytes] | None = None
        """This step's record, with the last record number that was known before it."""
        self._doubt: StorageError | None = None
        """The error of a failed append whose record may come back, until another append succeeds."""
        self._has_garbage = False
        """True once an engine has been replaced, entries and all. Only a full collection frees it."""
        replay = taken_over or Replay(journal.replay())
        self._origin = replay.time_at(self._clock.time()) - self._clock.monotonic()
        self._start_from(replay)

    def set_memory_ceiling(self, size: int) -> None:
        self.engine.set_memory_ceiling(size)

    def attach(self, link: Link, hello: Hello, read_only: bool) -> None:
        self.engine.connect(link, hello, read_only, self._now())

    def submit(self, link: Link, frame: Frame) -> None:
        self.engine.submit(link, frame)

    def backlogged(self, link: Link) -> bool:
        return link in self.engine.backlog

    def detach(self, link: Link) -> None:
        self._backups.pop(link, None)
        self.engine.disconnect(link, self._now())

    def step(self) -> float | None:
        engine, checkpoints = self.engine, self._checkpoints
        if self._has_garbage:
            self._has_garbage = False
            gc.collect()
        try:
            if self._failures and engine.frozen:
                self._try_to_thaw()
            now, wall = self._origin + self._clock.monotonic(), self._clock.time()
            effects = engine.step(now, wall, not self._journal.has_room())
            if effects:
                self._store(effects)
            elif self._is_shared and engine.has_replies():
                self._append([])  # only the journal knows whether this node is still the owner
            if self._backups and not engine.frozen:
                for backup in self._backups.values():
                    backup.dump_more()
        except BaseException as error:
            return self._fail(error)
        self._committing = None
        if outgoing := engine.committed():
            self._send(outgoing)
        if self._failures and not engine.frozen:
            self._failures = 0
        try:  # The rest is done while the clients are busy with their replies.
            delay = engine.idle()
            if self._failures:
                delay = min(delay, RETRY_STORAGE_SECONDS)
            elif checkpoints.cost > self.checkpoint_floor or checkpoints.running:
                is_busy = bool(outgoing or engine.core.tasks)  # a long call's slices count as calls
                delay = min(delay, checkpoints.advance(self.checkpoint_floor, self._last_number, is_busy, self._append))
        except BaseException as error:
            return self._fail(error)
        try:
            upkeep = self._journal.maintain()
        except StorageError as error:
            log.error("%s", error)
            upkeep = RETRY_STORAGE_SECONDS
        if upkeep is not None and upkeep < delay:
            delay = upkeep
        return None if delay == inf else delay if delay > 0 else 0.0

    def close(self) -> None:
        self._journal.close()

    def _now(self) -> float:
        return self._origin + self._clock.monotonic()

    def _start_from(self, replay: Replay) -> None:
        last_seq = replay.last.last_seq if replay.last else 0
        # After lost commits a transaction could commit without its lost steps, so every hold ends.
        self._must_end_holds = bool(replay.last and self._journal.may_have_lost(replay.last.wall))
        self._last_number = replay.last_number
        self._start(Engine(replay.image, self._now(), last_seq, self._settings), replay.cost)

    def _start(self, engine: Engine, journal_cost: int) -> None:
        self.engine = engine
        self._checkpoints = Checkpoints(engine, self._journal, self._clock.monotonic, journal_cost)
        self._backups.clear()
        if self._must_end_holds:
            engine.end_all_holds()

    def _record(self, effects: list[Effect]) -> bytes:
        core = self.engine.core
        return encode_record(Record(FORMAT_VERSION, core.now, core.wall, core.last_seq, effects))

    def _store(self, effects: list[Effect]) -> None:
        if self._journal.durable or self._backups:
            record = self._record(effects)
            self._committing = self._last_number, record
            self._append(record)
            for backup in self._backups.values():
                backup.committed(record)
        self._must_end_holds = False

    def _append(self, record: bytes | list[Effect]) -> None:
        if self._journal.durable:
            data = record if isinstance(record, bytes) else self._record(record)
            self._last_number = self._journal.append(data)
            self._doubt = None
            self._checkpoints.appended(data)

    def _send(self, outgoing: Outgoing) -> None:
        for link, replies in outgoing:
            if replies is None:
                self._backups.pop(link, None)
                link.close()
            else:
                link.deliver(replies)

    def _fail(self, error: BaseException) -> float:
        try:
            if self._is_shared and isinstance(error, StorageError):
                raise error
            self._recover(error)
        finally:
            self._committing = None
        if not isinstance(error, Exception):
            raise error
        return 0.0

    def _recover(self, error: BaseException) -> None:
        """A failed step leaves no trace: take it back, and run its calls anew."""
        self._failures += 1
        failed, is_storage = self.engine, isinstance(error, StorageError)
        if is_storage:
            log.error("a commit failed: %s", str(error))
        else:
            log.error("a step failed", exc_info=error)
        if not self._journal.durable:
            for link in list(failed.sessions):
                failed.dismiss(link, self._now())
            self._send(failed.committed())
            return
        if isinstance(error, InDoubt) and self._doubt is None:
            self._doubt = StorageError(str(error))
        committed = False
        if is_storage and self._committing is not None and (undone := failed.undone(self._now())):
            self._start(undone, self._checkpoints.cost)
        else:  # anything but an append may have stopped halfway through a change
            replay = Replay(self._journal.replay())
            committed, self._has_garbage = self._was_committed(replay), True
            self._start_from(replay)
        self.engine.take_over(failed, committed, None if is_storage else error)
        if is_storage and self._failures > 1:
            self.engine.freeze(self._doubt or StorageError(str(error)))
            self._may_thaw = False
        self._send(self.engine.take_replies())  # these replies stand, and another failed step would drop them

    def _was_committed(self, replay: Replay) -> bool:
        """An append that failed may be stored all the same, so a new record is not always this step's."""
        if self._committing is None:
            return False
        before, record = self._committing
        return self._last_number > before or (replay.last_number > before and replay.last_data == record)

    def _try_to_thaw(self) -> None:
        """Not in the first step after freezing: a call that is too large for the disk would fail again, for ever."""
        if not self._may_thaw:
            self._may_thaw = True
            return
        try:
            self._store(self.engine.held_back_effects())
        except StorageError:
            return
        finally:
            self._committing = None
        self.engine.thaw()

    def _backup_piece(self, space: Space, session: Session, command: commands.Backup) -> Data | None:
        link = session.connection
        if command.piece == 0:
            if self.engine.frozen:
                raise self.engine.frozen
            self._backups[link] = Backup(dump_state(space), self._record)
        if link not in self._backups:
            raise Lagged("the backup was interrupted; start it again")
        piece = self._backups[link].piece(command.piece)
        if piece is None:
            del self._backups[link]
        return piece
