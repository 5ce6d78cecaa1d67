"""Makes a single backup file from all the partitions. `cluster/restore.py` reads it.

Seqs are unique in the whole space, so the partitions' records, one partition after another, replay as one. No partition
stores a forwarded write from the start of a backup to its end. So each is in the file exactly once: stored at its
target, or still in its origin's outbox.
"""

from space.cluster.router.asking import answer_of, broadcast
from space.cluster.router.sessions.client import ClientSession
from space.journal.backup import END, ENVELOPE, HEADER, BackupWriter
from space.wire.commands import Backup
from space.wire.errors import Lagged
from space.wire.peers import BlockForwarded
from space.wire.results import Data

BLOCK_SECONDS = 10.0
"""A client that takes longer than this over one piece of its backup no longer holds up forwarded writes."""


class JoinedBackup:
    """A backup that one client is reading piece by piece, from one partition after another."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._writer = BackupWriter()
        self._pieces = self._partition = self._partition_pieces = 0
        self._header_left = HEADER.size

    async def piece(self, client: ClientSession, position: int) -> Data | None:
        if self._partition > self._partitions:
            return None
        last = self._partition == self._partitions
        block = BlockForwarded(0, 0.0 if last else BLOCK_SECONDS)
        unbroken = all(await broadcast(client, range(self._partitions), block))
        if position != self._pieces or (position and not unbroken):
            raise Lagged("the backup was interrupted, or was read too slowly; start it again")
        self._pieces += 1
        if last:
            self._partition += 1
            return Data(self._writer.end())
        answer = await answer_of(client.ask(self._partition, Backup(0, self._partition_pieces)))
        if answer is None:
            self._partition, self._partition_pieces, self._header_left = self._partition + 1, 0, HEADER.size
            return Data(b"")
        self._partition_pieces += 1
        return Data(b"".join(map(self._writer.piece, self._records_in(answer.packed))))

    def _records_in(self, piece: bytes) -> list[bytes]:
        records, start = [], 0
        if piece:
            start, self._header_left = self._header_left, 0
        while start < len(piece) and (length := ENVELOPE.unpack_from(piece, start)[0]) != END:
            start += ENVELOPE.size + length
            records.append(piece[start - length : start])
        return records
