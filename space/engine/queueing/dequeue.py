"""Choosing what a take or claim gets: the query's first matches, as far as groups, rules and fair shares allow."""

import heapq
from collections.abc import Callable, Iterator
from itertools import accumulate, takewhile
from math import inf
from typing import Any

from space.engine.planning.selection import Part, Piece, Selection, as_pieces
from space.engine.queueing.fair_queue import Dealer
from space.engine.queueing.throttle_cursor import Frontier, Head, Lane
from space.engine.runtime.core import Line
from space.engine.storage.limiter import Regulator
from space.engine.storage.state_store import Record, Shelf, View
from space.engine.storage.table import READY, Table
from space.engine.writes.transactions import Transaction
from space.index.keyed import Key
from space.query import Column
from space.wire import limits
from space.wire.errors import QueryError


class Handout:
    """Iterate to get pieces, and take each off its shelf before asking for the next. Only the first step can `Wait`."""

    def __init__(
        self, selection: Selection, limit: int | None, to_hold: bool, tx: Transaction | None, one_caller: bool
    ) -> None:
        if selection.states != [READY]:
            raise QueryError("only ready entries can be taken or claimed")
        self.selection = selection
        self.limit = limit
        self.to_hold = to_hold
        self.tx = tx
        self.with_followers = one_caller or not to_hold
        """The batch may have several entries of a group, as no two callers will hold them at once."""
        self.spends = True
        """False for a look at what it would give, which uses up no rate."""
        self.refused: dict[Regulator, Key] = {}
        self._held_back: list[tuple[Frontier, list[Regulator]]] = []

    def __iter__(self) -> Iterator[Piece]:
        selection, limit = self.selection, self.limit
        regulators = selection.regulators
        if (regulators or selection.query.fair_by) and goes_by_lanes(selection):
            return self._deal()
        for regulator in regulators:
            allowed = regulator.allowance(None, self.to_hold)
            if allowed < (inf if limit is None else limit):
                limit = int(allowed)
                self.refused[regulator] = None
        if limit == 0:
            return iter(())
        parts = selection.readable
        if len(parts) == 1 and self.tx is None:
            shelf = parts[0].table.offered
            seqs = parts[0].plan(shelf).find(limit)
            pieces = [(shelf, seqs)] if seqs else []
        else:
            pieces = selection.find(selection.shelves(parts, offered=True), limit, self.tx)
        if limit != 1 and self.with_followers and self.tx is None and any(shelf.table.groups for shelf, _ in pieces):
            pieces = self._with_followers(pieces, limit)
        if limit != 1 and _may_be_large(pieces):
            pieces = within_reply_limit(pieces, limits.HANDOUT_BYTES)
        for regulator in regulators:
            if self.spends:
                regulator.spend(None, sum(len(seqs) for _, seqs in pieces))
        return iter(pieces)

    def line(self, purpose: object) -> Line:
        """Where to wait, after finding nothing."""
        line = self.selection.line(purpose)
        for regulator, key in self.refused.items():
            regulator.wake_when_free(key, line)
        for frontier, regulators in self._held_back:
            if frontier.next_time < inf:
                self.selection.catalog.core.wake_at(frontier.next_time, line)
            for regulator in regulators:
                regulator.wake_when_a_hold_ends(line)
        return line

    def _with_followers(self, heads: list[Piece], limit: int | None) -> list[Piece]:
        """As if taken one by one: once a head is chosen, the next of its group competes."""
        parts = {part.table: part for part in self.selection.readable}
        sort_key = self.selection.bound.sort_key or (lambda _: 0)
        heap: list[tuple[Key, int, Table, Iterator[tuple[Table, int]]]] = []
        for shelf, seqs in heads:
            table = shelf.table
            for run in table.runs(seqs):
                for seq, record, key in zip(
                    run.seqs, run.records, table.groups.keys(table, run) if table.groups else seqs
                ):
                    rest = table.groups.members(key) if table.groups else iter(())
                    next(rest, None)
                    heap.append((sort_key(record), seq, table, rest))
        heapq.heapify(heap)
        chosen: list[tuple[Shelf, int]] = []
        while heap and len(chosen) != limit:
            _, seq, table, rest = heapq.heappop(heap)
            chosen.append((table.ready, seq))
            table, seq = next(rest, (table, 0))
            if seq and table in parts and table.marks_of(seq).state is READY:
                (row,), (record,) = table.ready.load([seq])
                if parts[table].wants(seq, row, record):
                    heapq.heappush(heap, (sort_key(record), seq, table, rest))
        return as_pieces(chosen)

    def dealers(self) -> dict[Table, Dealer]:
        return self.stores()

    def stores(self) -> dict[Table, Any]:
        """Of each table's view. They are all begun before one is waited for."""
        views = [(part, self._view(part)) for part in self.selection.readable]
        return {part.table: part.plan(part.table.offered).use(view, lasting=True).store for part, view in views}

    def _deal(self) -> Iterator[Piece]:
        core, fair = self.selection.catalog.core, self.selection.query.fair_by is not None
        dealers = self.dealers()
        count = size = 0
        while count != self.limit and size <= limits.HANDOUT_BYTES - limits.ENTRY_BYTES:
            heads = [(head, table) for table, dealer in dealers.items() if (head := self._allowed(table, dealer))]
            if not heads:
                return
            (_, _, seq, (value, keys)), table = min(heads, key=lambda pair: pair[0][0 if fair else 1 : 3])
            for regulator, key in zip(table.regulators, keys):  # type: ignore[call-overload]
                if self.spends:
                    regulator.spend(key, 1)
            count += 1
            size += len(table.offered.rows.get(seq) or b"")
            yield table.offered, [seq]
            if fair or count != self.limit:
                core.settle()
            if fair:
                core.turns += 1
                for dealer in dealers.values():
                    dealer.served(value, core.turns)

    def _allowed(self, table: Table, dealer: Dealer) -> Head | None:
        if not (regulators := table.regulators):
            return next(dealer.heads(), None)
        frontier = dealer.frontier(self.to_hold, regulators)
        while head := frontier.first(table.core.now):
            keyed = zip(regulators, head[3][1])  # type: ignore[call-overload]
            refusing = [(regulator, key) for regulator, key in keyed if not regulator.allowance(key, self.to_hold)]
            if not refusing:
                return head
            if of_all := [(one, key) for one, key in refusing if one.rules.paused or not one.columns]:
                self.refused.update(of_all)
                return None
            regulator, key = refusing[0]
            regulator.tell_when_free(key, frontier, head[3])
            frontier.pass_first(head)
        self._held_back.append((frontier, regulators))
        return None

    def _view(self, part: Part) -> View:
        shelf, key = part.table.offered, ("dealer", part.key)
        if key in shelf.views:
            return shelf.views[key]
        core, fair = shelf.core, self.selection.query.fair_by is not None
        view = View(Dealer(lambda: core.turns if fair else 0), self._lanes_of(part), part.test)
        part.plan(shelf).start(key, view)
        return view

    def _lanes_of(self, part: Part) -> Callable[[list[Record]], list[tuple[Lane, Key]]]:
        """What gives records their keys in a `Dealer`."""
        table, fair_by = part.table, self.selection.query.fair_by
        value_of: Callable[[Record], Key] = Column(table.schema, fair_by).key if fair_by else lambda _: 0
        sort_key = part.bound.sort_key or (lambda _: 0)
        regulators = table.regulators
        return lambda records: [
            ((value_of(record), tuple(one.key_of(table, record) for one in regulators)), sort_key(record))
            for record in records
        ]


def goes_by_lanes(selection: Selection) -> bool:
    """Its takes cannot just go down the query's order until one count is used up."""
    regulators = selection.regulators
    return bool(
        selection.query.fair_by
        or (regulators and (len(selection.parts) > 1 or any(regulator.columns for regulator in regulators)))
    )


def _may_be_large(pieces: list[Piece]) -> bool:
    """Averages decide, which spares ordinary batches a pass over their rows, unless a reply could be too large."""
    expected = sum(len(seqs) * shelf.table.average_row_bytes() for shelf, seqs in pieces)
    return expected > limits.MIB or any(shelf.core.stored_bytes > limits.COMMIT_BYTES for shelf, _ in pieces)


def within_reply_limit(pieces: list[Piece], room: int = limits.COMMIT_BYTES) -> list[Piece]:
    kept = []
    for shelf, seqs in pieces:
        totals = list(takewhile(room.__ge__, accumulate(map(len, shelf.rows.get_many(seqs)))))
        if totals:
            kept.append((shelf, seqs[: len(totals)]))
        if len(totals) < len(seqs):
            break
        room -= totals[-1]
    return kept
