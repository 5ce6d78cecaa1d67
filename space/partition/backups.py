"""Backups of a live space. A backup is a checkpoint that is sent to a client, and not to the journal."""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from space.cluster.participant import outbox
from space.cluster.participant.handlers.catalog_changes import CHANGE_TOPIC
from space.engine.dump import dump_state
from space.engine.queueing import broker
from space.engine.runtime.effects import CLIENT_TOPIC, Effect
from space.engine.state import Space
from space.engine.writes import long_commits
from space.journal import Journal
from space.journal.backup import BackupWriter, read_backup
from space.partition.records import FORMAT_VERSION, Record, Replay, encode_record
from space.wire import limits
from space.wire.errors import Conflict, Lagged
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


def restore(path: Path, journal: Journal, wall: float) -> int:
    """Fill an empty journal from a backup file, and count its entries and collections' values. Holds are given back."""
    require_empty(journal)
    space = load(path, wall)
    for effects in dump_state(space):
        journal.append(encode_record(Record(FORMAT_VERSION, space.core.now, wall, space.core.last_seq, effects)))
    values = sum(len(collection.order) for collection in space.collections.named.values())
    return values + sum(table.size for table in space.catalog.tables.values())


def require_empty(journal: Journal) -> None:
    if next(journal.replay(), None) is not None:
        raise Conflict("the data folder already holds a space; restore into an empty one")


def load(path: Path, wall: float) -> Space:
    """The space in a backup from any layout, without its clients. Several partitions follow one another in the file."""
    replay, now, last_seq = Replay(), 0.0, 0
    for number, data in enumerate(read_backup(path), 1):
        replay.add(number, data)
        assert replay.last is not None
        now, last_seq = max(now, replay.time_at(wall)), max(last_seq, replay.last.last_seq)
    for topic in (CLIENT_TOPIC, broker.TOPIC, CHANGE_TOPIC):
        replay.image.system_rows.pop(topic, None)
    long_commits.forget_undecided(replay.image.system_rows)
    space = Space(replay.image, now or wall, last_seq)
    while space.core.tasks:  # bulk changes that were under way
        deque(space.core.tasks.popleft(), maxlen=0)
    while holds := next(iter(space.storage.holds.values()), None):
        table = next(iter(holds.values()))
        space.lifecycle.give_back(table, [seq for seq, owner in holds.items() if owner is table], "release")
    outbox.store_all(space)
    return space
