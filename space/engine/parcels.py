"""Writes that one partition commits and another stores, exactly once.

The origin notes a parcel in the same commit as the call that made it, and keeps it until told that it has arrived.
Parcels between two partitions are numbered, and the target notes the last that it stored, so one that comes twice is
ignored. Their rows carry the seqs that the origin gave them, which keeps the order of a write across partitions.
"""

import logging
from collections.abc import Hashable, Iterator, Set

from msgspec import msgpack, structs

from space.engine.catalog import Catalog, Writer
from space.engine.core import Core
from space.engine.draft import Draft, Options, Pending
from space.engine.shelf import Record
from space.engine.table import READY, Table
from space.wire.commands import Batch
from space.wire.errors import SchemaError
from space.wire.peers import Parcel

log = logging.getLogger("space.engine")

OUTBOX_TOPIC = "outbox"
POSTED_TOPIC = "posted"
STORED_TOPIC = "stored"
TALLY_TOPIC = "tally"
OVERFULL_TOPIC = "overfull"
"""The capacities that a write has passed, until a router has evicted."""
TALLIES_KEPT = 4096

decode_parcel = msgpack.Decoder(Parcel).decode


class PlacedDraft(Draft):
    """A draft whose new entries get the seqs that they were promised."""

    def __init__(self, catalog: Catalog, leaving: Set[int] = frozenset(), parent: Draft | None = None) -> None:
        super().__init__(catalog, leaving, parent)
        self._promised: Iterator[int] = iter(())
        self._seq = 0

    def write_at(self, batches: list[Batch], seqs: list[int]) -> int:
        self._promised = iter(seqs)
        stored = self.write(batches)
        if self._fresh is not None:
            self._fresh[1].seqs = list(seqs)
        return stored

    def put_at(self, batches: list[Batch], seqs: list[int]) -> int:
        """For rows in the stored form."""
        promised = iter(seqs)
        for batch in batches:
            table, options = self.catalog.table(batch.target), Options(batch.ttl, batch.delay)
            for row, record in zip(batch.rows, table.codec.decode(batch.rows)):
                self._seq = next(promised)
                self.put(table, row, record, options)
        return len(seqs)

    def _write_one(
        self, writer: Writer, key: Hashable, row: bytes, record: Record, options: Options, if_exists: str
    ) -> bool:
        self._seq = next(self._promised)
        return super()._write_one(writer, key, row, record, options, if_exists)

    def _put(
        self, table: Table, key: Hashable, row: bytes, record: Record, options: Options, current: Pending | None
    ) -> Pending:
        last_seq = self.core.last_seq
        pending = super()._put(table, key, row, record, options, current)
        if pending.seq > last_seq:
            del self.pending[pending.seq]
            pending.seq = self._seq
            self.pending[pending.seq] = pending
        elif pending.place > last_seq:
            pending.place = self._seq
        return pending


def counter(core: Core, topic: str, origin: int, target: int) -> int:
    note = core.notes[topic].get(f"{origin} {target}")
    return 0 if note is None else int(msgpack.decode(note))


def post(core: Core, parcel: Parcel) -> None:
    """Number a parcel, and keep it."""
    parcel.number = counter(core, POSTED_TOPIC, parcel.origin, parcel.target) + 1
    core.note(POSTED_TOPIC, f"{parcel.origin} {parcel.target}", parcel.number)
    core.note(OUTBOX_TOPIC, f"{parcel.origin} {parcel.target} {parcel.number}", parcel)


def kept(core: Core) -> list[tuple[int, int, str]]:
    """The number, target and key of each parcel in the outbox, oldest first."""
    return sorted((int(key.split()[2]), int(key.split()[1]), key) for key in core.notes[OUTBOX_TOPIC])


def store(catalog: Catalog, parcel: Parcel) -> None:
    """Nothing is refused: the origin has checked the rows, and its commit cannot be undone."""
    core = catalog.core
    if parcel.number != counter(core, STORED_TOPIC, parcel.origin, parcel.target) + 1:
        return
    overtaken = parcel.seqs[0] <= core.last_seq
    core.last_seq = max(core.last_seq, parcel.seqs[-1])
    stored = start = 0
    for batch in parcel.batches:
        seqs = parcel.seqs[start : start + len(batch.rows)]
        start += len(seqs)
        draft = PlacedDraft(catalog)
        try:
            stored += (draft.put_at if parcel.stored else draft.write_at)([batch], seqs)
        except SchemaError as error:
            log.warning("%d entries were on their way here when their type was dropped: %s", len(seqs), error)
            continue
        draft.apply()
        if overtaken:
            _join_groups_at_the_end(catalog.table(batch.target), seqs)
    core.note(STORED_TOPIC, f"{parcel.origin} {parcel.target}", parcel.number)
    if parcel.ticket:
        core.note(TALLY_TOPIC, str(parcel.ticket), stored)
        if len(core.notes[TALLY_TOPIC]) > TALLIES_KEPT:
            core.note(TALLY_TOPIC, min(core.notes[TALLY_TOPIC]), None)


def _join_groups_at_the_end(table: Table, seqs: list[int]) -> None:
    """A later entry of the group may be held or backing off already, and must stay its head."""
    for seq in seqs if table.groups is not None else ():
        if table.row_of(seq) and (marks := table.marks_of(seq)).state is READY:
            table.mark(table.runs([seq])[0], structs.replace(marks, place=table.core.new_seq()))


def store_all(catalog: Catalog) -> None:
    """For the backups of all partitions read as one: finish what was on its way, and forget the layout."""
    core = catalog.core
    for _, _, key in kept(core):
        store(catalog, decode_parcel(core.notes[OUTBOX_TOPIC][key]))
    for name in core.notes[OVERFULL_TOPIC].keys() & catalog.tables.keys():
        for regulator in catalog.tables[name].regulators:
            regulator.evict()
    for topic in (OUTBOX_TOPIC, POSTED_TOPIC, STORED_TOPIC, TALLY_TOPIC, OVERFULL_TOPIC):
        core.notes[topic].clear()
    core.settle()
