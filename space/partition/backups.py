"""Backups of a live space, and restoring them. A backup is a checkpoint, sent to the client and not the journal."""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from space.engine.effects import Effect
from space.engine.engine import Engine
from space.engine.restate import restate
from space.journal import Journal
from space.journal.backup import BackupWriter, read_backup
from space.partition.records import FORMAT_VERSION, Record, Replay, encode_record
from space.wire import limits
from space.wire.errors import Conflict, Lagged
from space.wire.results import Data

BACKLOG_BYTES = 2 * limits.COMMIT_BYTES


class Backup:
    """Holds the space as it is when the last slice is made."""

    def __init__(self, slices: Iterator[list[Effect]], to_record: Callable[[list[Effect]], bytes]) -> None:
        self._slices: Iterator[list[Effect]] | None = slices
        self._to_record = to_record
        self._writer = BackupWriter()
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._pieces = 0
        self._ended = False

    def committed(self, record: bytes) -> None:
        if self._slices is not None and self._backlog_bytes <= BACKLOG_BYTES:
            self._backlog.append(record)
            self._backlog_bytes += len(record)

    def restate_more(self) -> None:
        """Only between commits, so that the slice follows all the effects that it includes."""
        if self._slices is None or self._backlog_bytes > limits.UNREAD_REPLY_BYTES:
            return
        effects = next(self._slices, None)
        if effects is None:
            self._slices = None
        else:
            self.committed(self._to_record(effects))

    def piece(self, position: int) -> Data | None:
        if position != self._pieces or self._backlog_bytes > BACKLOG_BYTES:
            raise Lagged("the backup was interrupted, or fell too far behind the writes; start it again")
        if self._ended:
            return None
        self._pieces += 1
        parts, size = [], 0
        while self._backlog and size < limits.UNREAD_REPLY_BYTES:
            record = self._backlog.popleft()
            size += len(record)
            parts.append(self._writer.piece(record))
        self._backlog_bytes -= size
        if self._slices is None and not self._backlog:
            self._ended = True
            parts.append(self._writer.end())
        return Data(b"".join(parts))


def restore(path: Path, journal: Journal, wall: float) -> int:
    """Fill an empty journal from a backup file, and give the number of entries. What was held is ready again."""
    if next(journal.replay(), None) is not None:
        raise Conflict("the data folder already holds a space; restore into an empty one")
    replay = Replay(enumerate(read_backup(path), 1))
    now = replay.time_at(wall)
    engine = Engine(replay.image, now, replay.last.last_seq if replay.last else 0, 0.0)
    for session in list(engine.space.sessions.values()):
        engine.clients.forget(session, "release")
    for effects in restate(engine.space):
        journal.append(encode_record(Record(FORMAT_VERSION, now, wall, engine.core.last_seq, effects)))
    return sum(table.size for table in engine.space.catalog.tables.values())
