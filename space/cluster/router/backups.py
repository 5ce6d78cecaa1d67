"""One backup file from all the partitions, and restoring a backup from any layout into several.

Seqs are unique in the whole space, so the partitions' records, one partition after another, replay as one. No partition
stores a forwarded write from the start of a backup to its end. So each is in the file exactly once: stored at its
target, or still in its origin's outbox.
"""

from pathlib import Path

from space.cluster.placement import Placement
from space.cluster.restore import load, require_empty
from space.cluster.router.asking import answer_of, broadcast
from space.cluster.router.sessions.client import ClientSession
from space.engine.dump import dump_state
from space.engine.queueing.collections import LIFETIME_TOPIC
from space.engine.runtime.effects import Effect, Put, SetSystemRow
from space.journal import Journal
from space.journal.backup import END, ENVELOPE, HEADER, BackupWriter
from space.partition.records import FORMAT_VERSION, Record, encode_record
from space.wire.collections import VALUES_TYPE, decode_labels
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


def restore(path: Path, journals: list[Journal], wall: float) -> int:
    """Fill the empty journals of a space's partitions from a backup file, and give the number of entries."""
    for journal in journals:
        require_empty(journal)
    space = load(path, wall)
    placement = Placement(space.catalog, len(journals))
    placement.check()
    for effects in dump_state(space):
        shares: list[list[Effect]] = [[] for _ in journals]
        for effect in effects:
            for partition, share in _divided(placement, effect).items():
                shares[partition].append(share)
        for journal, some in zip(journals, shares):
            if some:
                journal.append(encode_record(Record(FORMAT_VERSION, space.core.now, wall, space.core.last_seq, some)))
    return sum(table.size for table in space.catalog.tables.values())


def _divided(placement: Placement, effect: Effect) -> dict[int, Effect]:
    if isinstance(effect, SetSystemRow) and effect.topic == LIFETIME_TOPIC:
        return {placement.of_key(effect.key): effect}
    if not isinstance(effect, Put):
        return dict.fromkeys(placement.everywhere, effect)
    if effect.type == VALUES_TYPE:
        homes = [placement.of_key(label.name) for label in decode_labels(effect.rows)]
    else:
        table = placement.catalog.tables[effect.type]
        homes = placement.of_records(table, table.codec.decode(effect.rows))
    puts = {home: Put(effect.type, [], [], effect.meta) for home in homes}
    for home, seq, row in zip(homes, effect.seqs, effect.rows):
        puts[home].seqs.append(seq)
        puts[home].rows.append(row)
    return dict(puts)
