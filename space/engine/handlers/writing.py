"""Calls that store, edit and remove entries."""

from space.engine.draft import Draft
from space.engine.edits import split_edits
from space.engine.handlers.futures import expect_entry
from space.engine.mistakes import check_modification
from space.engine.searches import Search
from space.engine.selection import Selection, unpack_as
from space.engine.session import Session
from space.engine.state import Space, handles
from space.engine.table import DEAD, HELD, READY, Table
from space.engine.transactions import Transaction
from space.wire.commands import Change, Clear, Revive, Write
from space.wire.errors import Conflict, QueryError
from space.wire.results import Entries


def _finish(draft: Draft, tx: Transaction | None, timeout: float | None = 0.0) -> None:
    if tx is not None:
        tx.absorb(draft)
    else:
        draft.check(timeout)
        draft.apply()


@handles(Write)
def write(space: Space, session: Session, command: Write, one_caller: bool = True) -> Entries | int:
    tx = space.transaction(session, command.transaction)
    if tx is not None and any(batch.awaited for batch in command.batches):
        raise QueryError("a transaction cannot submit; write the entry, and ask for its future after the commit")
    draft = Draft(space.catalog) if tx is None else tx.child()
    try:
        stored = draft.write(command.batches)
    except Conflict:
        if tx is not None:
            tx.refused(draft)
        raise
    if not one_caller and draft.pending and draft.hides_a_step(stored):
        raise Conflict("these writes must be made one by one")
    _finish(draft, tx, command.timeout)
    if not draft.written:
        return stored
    for name, seq in draft.written:
        expect_entry(space.catalog.tables[name], seq)
    return Entries([name for name, _ in draft.written], [seq for _, seq in draft.written], [])


@handles(Change)
def change(space: Space, session: Session, command: Change) -> int:
    selection, tx = space.match(session, command.query), space.transaction(session, command.transaction)
    check_modification(space, session, selection, command)
    given = unpack_as(dict, command.edits, "the edits")
    if command.ttl is None and not any(given.values()):
        raise QueryError("change needs something to do: set=, add=, append=, remove=, unset= or ttl=")
    outline, values = split_edits(given)
    space.queries.editor(selection.schema, outline)  # which refuses bad paths even if nothing matches
    draft = Draft(space.catalog) if tx is None else tx.child()
    changed = 0
    for table, seqs, rows in editable(space, selection, tx, command.query):
        editor = space.queries.editor(table.schema, outline)
        draft.edit(table, seqs, editor.edited(rows, values), command.ttl, editor.fields)
        changed += len(seqs)
    _finish(draft, tx)
    return changed


def editable(
    space: Space, selection: Selection, tx: Transaction | None, query: bytes = b""
) -> list[tuple[Table, list[int], list[bytes]]]:
    """The matches. A successor stands in for its held entry, and counts as ready too, since it is still to be done."""
    space.transactions.await_taken(selection, tx)
    found = []
    for shelf, seqs in selection.gather(selection.shelves(selection.parts), None, tx):
        if shelf.table.successors and not (tx and tx.owns(shelf)):
            seqs = [seq for seq in seqs if seq not in shelf.table.successors]
        if seqs:
            found.append((shelf.table, seqs, shelf.rows.get_many(seqs)))
    for part in selection.parts:
        successors = part.table.successors
        if not successors or not (READY in selection.states or HELD in selection.states):
            continue
        if (plan := part.plan(part.table.ready)).by_id:
            successors = successors.intersection(plan.ids())
        parts = {part.table.name: part for part in selection.parts}
        for seq in successors:
            name, row = part.table.latest(seq)
            if name in parts and not (tx and tx.hides(part.table, seq)):
                table = parts[name].table
                if parts[name].wants(seq, row, table.codec.decode([row])[0]):
                    found.append((table, [seq], [row]))
    if tx is not None and query:
        tx.searched(Search("change", query), selection, [(table.ready, seqs) for table, seqs, _ in found])
    return found


@handles(Clear)
def clear(space: Space, session: Session, command: Clear) -> int:
    selection, tx = space.match(session, command.query), space.transaction(session, command.transaction)
    check_modification(space, session, selection, command)
    if tx is not None and selection.states != [READY]:
        raise QueryError("a transaction can clear only ready entries")
    space.transactions.await_taken(selection, tx)
    pieces = selection.gather(selection.shelves(selection.parts), None, tx)
    if tx is not None:
        tx.searched(Search("clear", command.query), selection, pieces)
    for shelf, seqs in pieces:
        if tx is not None:
            tx.take(space.lifecycle, shelf, seqs)
            continue
        size = shelf.slice_size()
        for start in range(0, len(seqs), size):  # so that only a slice is ever decoded
            for run in shelf.table.runs(seqs[start : start + size]):
                space.lifecycle.remove(shelf.table, run)
    return sum(len(seqs) for _, seqs in pieces)


@handles(Revive)
def revive(space: Space, session: Session, command: Revive) -> int:
    selection = space.match(session, command.query)
    check_modification(space, session, selection, command)
    if selection.states != [DEAD]:
        raise QueryError("only dead entries can be revived")
    pieces = selection.find(selection.shelves(selection.parts), None)
    for shelf, seqs in pieces:
        for run in shelf.table.runs(seqs):
            space.lifecycle.revive(shelf.table, run)
    return sum(len(seqs) for _, seqs in pieces)
