"""A commit that is too long for one turn, made as a bulk change (`bulk.py`).

Its reads are checked and its types locked in one step. The transaction has its rows in the journal already, so it stays
open until the last slice, and a slice only names some of its entries or writes.
"""

from itertools import groupby

from msgspec import msgpack

from space.engine.lifecycle import Lifecycle
from space.engine.runtime.budget import slice_length
from space.engine.runtime.core import SLICE_ENTRIES
from space.engine.writes.bulk import DECISION_TOPIC, Decision, Plan, Slice, types_to_lock
from space.engine.writes.bulk_steps import cost_of, is_bulk
from space.engine.writes.replacing import has_siblings
from space.engine.writes.transaction_state import redo
from space.engine.writes.transactions import STEP_TOPIC, TOPIC, USE_TOPIC, Transaction, Transactions
from space.engine.writes.write_set import WriteSet


class LongCommits:
    """Cuts a commit into slices, and applies them. One with a type finishes taken entries, and one without writes."""

    def __init__(self, lifecycle: Lifecycle, transactions: Transactions) -> None:
        self._lifecycle, self._tables, self._transactions = lifecycle, lifecycle.catalog.tables, transactions

    def decision_for(self, tx: Transaction) -> Decision | None:
        """None if the commit is short, or if one of its writes could be refused because of another."""
        if (count := len(tx.write_set.pending) + len(tx.taken)) < 2:
            return None
        tables = [self._tables[name] for name in sorted({*tx.types_written, *tx.taken.values()})]
        if not any(is_bulk([(table, range(count))], growth=tx.write_set.bytes // count) for table in tables):
            return None
        for table in map(self._tables.__getitem__, tx.types_written):
            if table.uniques or has_siblings(table) or any(one.rules.capacity for one in table.limiters):
                return None
        return Decision("commit", types_to_lock(tables), transaction=tx.number)

    def plan(self, tx: Transaction) -> Plan:
        taken, writes = tx.taken.copy(), list(tx.write_set.pending.values())
        for name, some in groupby(taken, taken.__getitem__):
            seqs, size = list(some), self._tables[name].ready.slice_size()
            for start in range(0, len(seqs), size):
                yield Slice.of(self._tables[name], seqs[start : start + size]), 0, None
        start = 0
        while piece := writes[start : start + SLICE_ENTRIES]:
            piece = piece[: slice_length(cost_of(piece[0].table, editing=True), [pending.row for pending in piece])]
            start += len(piece)
            yield Slice.of(None, [pending.seq for pending in piece]), 0, None

    def apply(self, decision: Decision, piece: Slice, prepared: object) -> None:
        """A client's death does not wait for the lock, so an entry may have been given back, and have lapsed."""
        if piece.type:
            table = self._tables[piece.type]
            self._lifecycle.done(table, table.runs(list(filter(table.row_of, piece.seqs()))), {})
            return
        tx, write_set = self._transactions.open[decision.transaction], WriteSet(self._lifecycle.catalog)
        for pending in map(tx.write_set.pending.__getitem__, piece.seqs()):
            if not pending.options.edited or any(relative.row_of(pending.seq) for relative in pending.table.id_family):
                redo(pending, write_set)
        write_set.apply(self._lifecycle)

    def finish(self, decision: Decision) -> None:
        self._transactions.release(self._transactions.open[decision.transaction], committed=True)


def forget_undecided(notes: dict[str, dict[str, bytes]]) -> None:
    """For a backup: drop the notes of every open transaction but those whose long commit is under way."""
    decided = {str(msgpack.decode(note, type=Decision).transaction) for note in notes[DECISION_TOPIC].values()}
    for topic in (TOPIC, STEP_TOPIC, USE_TOPIC):
        notes[topic] = {key: note for key, note in notes[topic].items() if key.split()[0] in decided}
