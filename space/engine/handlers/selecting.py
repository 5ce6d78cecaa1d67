"""`select`: the matches are fixed at one moment, then fed to the statement in slices."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any

from space.engine.core import SLICE_ENTRIES
from space.engine.handlers.reading import count_matches
from space.engine.mistakes import check_times
from space.engine.searches import Search, Statement
from space.engine.selection import Piece, Selection
from space.engine.session import Session
from space.engine.shelf import Record
from space.engine.state import Space, Task, handles
from space.engine.transactions import Transaction
from space.query import BoundSelect
from space.wire import limits
from space.wire.commands import Select
from space.wire.errors import TooLarge
from space.wire.peers import Gather
from space.wire.results import Selected
from space.wire.values import encode_packable, pack

_Slices = Iterator[tuple[list[int], list[Record]]]


def statement_of(space: Space, session: Session, command: Select | Gather) -> tuple[BoundSelect, Selection]:
    bound, selection = space.queries.statement(session, command.sql, command.params, command.state)
    if space.core.overdue:
        space.await_timers(selection)
    if bound.where.time_mismatches:
        check_times(space, session, selection)
    return bound, selection


@handles(Select)
def select(space: Space, session: Session, command: Select) -> Selected | Task:
    bound, selection = statement_of(space, session, command)
    tx = space.transaction(session, command.transaction)
    statement = command.sql, command.params, command.state
    if bound.counts_only:
        return Selected(bound.columns, [pack([[count_matches(selection, tx, statement)]])])
    task = run(bound, _batches(bound, selection, tx, statement))
    try:
        next(task)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    return task


def _batches(
    bound: BoundSelect, selection: Selection, tx: Transaction | None, statement: Statement
) -> Iterable[list[Record]]:
    """The matches' records in order, as they are now."""
    shelves = selection.shelves(selection.parts)
    if tx is None and len(shelves) == 1 and bound.needed is None:
        part, shelf = shelves[0]
        if (records := part.plan(shelf).few_records(bound.fields)) is not None:
            return [records]
    pieces = (selection.gather if tx is None or bound.needed is None else selection.find)(shelves, bound.needed, tx)
    if tx is not None:
        tx.searched(Search("select", statement), selection, pieces, bound.needed)
        for shelf, seqs in pieces:
            tx.saw(shelf.table, seqs, shelf.rows.get_many(seqs))
    sources = [_frozen(piece, bound) for piece in pieces]
    return map(itemgetter(1), sources[0]) if len(sources) == 1 else _merged(sources, bound)


def _frozen(piece: Piece, bound: BoundSelect) -> _Slices:
    shelf, seqs = piece
    codec, size = shelf.table.codec, shelf.slice_size()
    decode = codec.decode if bound.fields is None else codec.decoder(bound.fields)
    if len(seqs) <= size:
        return iter([(seqs, decode(shelf.rows.get_many(seqs)))])
    rows = shelf.rows.snapshot()
    return ((some, decode(rows.get_many(some))) for some in (seqs[at : at + size] for at in range(0, len(seqs), size)))


def _merged(sources: list[_Slices], bound: BoundSelect) -> Iterator[list[Record]]:
    sort_key = bound.where.sort_key

    def ranked(source: _Slices) -> Iterator[tuple[Any, int, Record]]:
        return chain.from_iterable(
            zip(map(sort_key, records) if sort_key else repeat(0), seqs, records) for seqs, records in source
        )

    merged = heapq.merge(*map(ranked, sources))
    while records := [record for _, _, record in islice(merged, SLICE_ENTRIES)]:
        yield records


def run(bound: BoundSelect, batches: Iterable[list[Record]]) -> Task:
    accumulator = bound.start()
    for position, records in enumerate(batches):
        if position:
            yield
        if not accumulator.add(records):
            break
    parts, size = [], 0
    for position, rows in enumerate(accumulator.finish()):
        if position:
            yield
        if rows:
            parts.append(encode_packable(rows) if bound.plain else pack(rows, what="the result"))
            if (size := size + len(parts[-1])) > limits.COMMIT_BYTES:
                raise TooLarge(f"the result is more than {limits.COMMIT_BYTES // limits.MIB} MiB; add a LIMIT")
    return Selected(bound.columns, parts)
