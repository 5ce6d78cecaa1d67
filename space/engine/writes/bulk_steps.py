"""How the slices of each kind of bulk change (`bulk.py`) are cut, checked and applied."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from typing import Any

from msgspec import structs

from space.engine.lifecycle import Lifecycle
from space.engine.planning.edits import split_edits
from space.engine.planning.queries import Queries
from space.engine.planning.selection import unpack_as
from space.engine.runtime.budget import DECODING, STEP_MICROS, slice_length
from space.engine.runtime.core import SLICE_ENTRIES
from space.engine.storage.table import DEAD, Table
from space.engine.writes.bulk import Decision, Plan, Slice
from space.engine.writes.replacing import has_siblings
from space.engine.writes.write_set import WriteSet
from space.query.cost import Cost
from space.wire import limits
from space.wire.codec.rows import commit_too_large, total_bytes
from space.wire.commands import Batch
from space.wire.errors import Conflict

BULK_MICROS = 2 * STEP_MICROS
"""A call that would take longer than this is done in slices."""
EDITING = Cost(5.0, 0.004)
MOVING = Cost(0.5, 0.002)
GROUPING = Cost(4.0)

Matches = list[tuple[Table, list[int]]]
Versions = list[tuple[Table, list[int], list[bytes]]]
"""Entries by the type and row that writers address, which for a held entry may be its successor's."""


def cost_of(table: Table, editing: bool = False) -> Cost:
    """Of storing, moving or removing one entry."""
    cost = DECODING.plus(MOVING).plus(table.ready.upkeep_cost()).plus(Cost(2.0 * len(table.watchers)))
    if table.groups is not None or table.schema.version:
        cost = cost.plus(GROUPING)
    return cost.plus(EDITING) if editing else cost


def is_bulk(matches: Iterable[tuple[Table, Sized]], editing: bool = False, growth: int = 0) -> bool:
    """`growth` is how many bytes an edit may add to each row."""
    micros = count = 0.0
    for table, seqs in matches:
        count += len(seqs)
        micros += cost_of(table, editing).of(len(seqs), len(seqs) * (table.average_row_bytes() + growth))
    return count > 1 and micros > BULK_MICROS


class BulkSteps:
    """Does to one slice what a short call does to all its entries."""

    def __init__(self, lifecycle: Lifecycle, queries: Queries, drop_type: Callable[[str], object]) -> None:
        self._lifecycle, self._catalog, self._queries = lifecycle, lifecycle.catalog, queries
        self._drop_type = drop_type

    def is_bulk_write(self, batches: list[Batch]) -> bool:
        """Only if no row's fate depends on another's but by its id, so that its slices can be checked one by one."""
        micros = memory = 0.0
        for batch in batches:
            table = self._catalog.table(batch.target)
            has_capacity = any(one.rules.capacity is not None for one in table.limiters)
            if batch.awaited or has_capacity or has_siblings(table):
                return False
            if table.uniques or table.schema.version:
                return False
            micros += cost_of(table).of(len(batch.rows), size := total_bytes(batch.rows))
            memory += 2 * (size + len(batch.rows) * table.bytes_per_entry())  # in the waiting call, and as noted
        return micros > BULK_MICROS and self._catalog.core.memory.has_room(memory)

    def plan_write(self, batches: list[Batch]) -> Plan:
        row_bytes = memory = 0
        earlier: dict[Table, set[Hashable]] = {}
        for batch in batches:
            table, start = self._catalog.table(batch.target), 0
            cost = cost_of(table).plus(EDITING if batch.if_exists != "replace" else Cost())
            while rows := batch.rows[start : start + SLICE_ENTRIES]:
                piece = structs.replace(batch, rows=rows[: slice_length(cost, rows)])
                start += len(piece.rows)
                write_set = WriteSet(self._catalog)
                stored = write_set.write([piece])
                write_set.check()
                if batch.if_exists != "replace":
                    stored -= self._count_repeats(write_set, batch, earlier.setdefault(table.id_family[0], set()))
                    piece.if_exists = "skip" if batch.if_exists == "skip" else "replace"
                row_bytes, memory = row_bytes + write_set.bytes, memory + write_set.memory_bytes() - write_set.bytes
                self._check_size(row_bytes, memory)  # the rows themselves are counted as they are noted
                yield Slice(batch=piece), stored, None

    def _count_repeats(self, write_set: WriteSet, batch: Batch, earlier: set[Hashable]) -> int:
        """Of the ids that a slice would store, those that an earlier slice has."""
        ids = write_set.ids()
        repeats = len(earlier.intersection(ids))
        if repeats and batch.if_exists == "fail":
            raise Conflict(f"two of these entries of {self._catalog.table(batch.target).name} have the same id")
        earlier.update(ids)
        return repeats

    def plan_moves(self, matches: Matches) -> Plan:
        for table, seqs in self._slices(matches):
            yield Slice.of(table, seqs), len(seqs), None

    def plan_drop(self, tables: list[Table]) -> Plan:
        for table in tables:
            for seqs in table.slices():
                yield from self.plan_moves([(table, seqs)])

    def plan_change(self, decision: Decision, matches: Matches) -> Plan:
        changing: set[int] = set()
        for _, seqs in matches if any(table.uniques for table, _ in matches) else ():
            changing.update(seqs)
        claimed: set[Hashable] = set()
        row_bytes = 0
        for table, seqs in self._slices(matches, editing=True, growth=len(decision.edits)):
            versions = self._versions(table, seqs)
            write_set = self._edit(decision, versions)
            write_set.check_room()
            write_set.check_uniques(claimed, changing)
            row_bytes += write_set.bytes
            self._check_size(row_bytes, row_bytes)
            yield Slice.of(table, seqs), len(seqs), (versions, write_set) if not write_set.pending else None

    def apply(self, decision: Decision, piece: Slice, prepared: Any) -> None:
        """Dying clients and cancelled calls do not wait for a lock, so entries may have moved since the check."""
        if piece.batch is not None:
            write_set = WriteSet(self._catalog)
            write_set.write([piece.batch])
            write_set.apply(self._lifecycle)
            return
        table, seqs = self._catalog.tables[piece.type], piece.seqs()
        if decision.verb == "change":
            versions = self._versions(table, seqs)
            (prepared[1] if prepared and prepared[0] == versions else self._edit(decision, versions)).apply(
                self._lifecycle
            )
            return
        for relative in table.id_family:
            self.move(decision, relative, list(filter(relative.row_of, seqs)))

    def finish(self, decision: Decision) -> None:
        if decision.dropped:
            self._drop_type(decision.dropped)

    def move(self, decision: Decision, table: Table, seqs: list[int]) -> None:
        """Clear or revive these entries."""
        for run in table.runs(seqs):
            if decision.verb != "revive":
                self._lifecycle.remove(table, run)
            elif run.meta.state is DEAD:
                self._lifecycle.revive(table, run)

    def _check_size(self, row_bytes: int, memory: int) -> None:
        if row_bytes > limits.COMMIT_BYTES:
            raise commit_too_large()
        self._catalog.core.memory.check_room(memory)

    def _slices(self, matches: Matches, editing: bool = False, growth: int = 0) -> Iterator[tuple[Table, list[int]]]:
        for table, seqs in matches:
            cost, start = cost_of(table, editing), 0
            cost = cost.plus(Cost(cost.per_byte * growth))
            while some := seqs[start : start + SLICE_ENTRIES]:
                some = some[: slice_length(cost, [table.row_of(seq) or b"" for seq in some])]
                start += len(some)
                yield table, some

    def _versions(self, table: Table, seqs: list[int]) -> Versions:
        versions: Versions = []
        for relative in table.id_family:
            for meta, some in relative.by_meta(list(filter(relative.row_of, seqs))):
                if (successor := meta.successor) is None:
                    versions.append((relative, some, relative.stores[meta.state].rows.get_many(some)))
                else:
                    versions += [(self._catalog.tables[successor.type], [seq], [successor.row]) for seq in some]
        return versions

    def _edit(self, decision: Decision, versions: Versions) -> WriteSet:
        outline, values = split_edits(unpack_as(dict, decision.edits, "the edits"))
        write_set = WriteSet(self._catalog)
        for table, seqs, rows in versions:
            editor = self._queries.editor(table.schema, outline)
            write_set.edit(table, seqs, editor.edited(rows, values), decision.ttl, editor.fields)
        return write_set
