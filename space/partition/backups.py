"""Backups of a live space. A backup is a checkpoint that is sent to a client, and not to the journal."""

from collections import deque
from collections.abc import Callable, Iterator

from space.engine.runtime.effects import Effect
from space.journal.backup import BackupWriter
from space.wire import limits
from space.wire.errors import Lagged
from space.wire.results import Data

BACKLOG_BYTES = 2 * limits.COMMIT_BYTES


class Backup:
    """A backup that is being sent. Its file holds the space as it is when the last slice is made."""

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

    def dump_more(self) -> None:
        """Add a slice. Call it only between commits, so that the slice follows all the effects that it includes."""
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
