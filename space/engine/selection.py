"""A query bound to the tables that it covers: a type and its subclasses, or the types that fit a pattern."""

from collections.abc import Callable, Hashable, Iterable
from copy import copy
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from msgspec import structs

from space.engine.catalog import Catalog
from space.engine.core import Line, Wait
from space.engine.planner import Plan
from space.engine.session import Session
from space.engine.shelf import Record, Shelf, Test
from space.engine.table import Table
from space.engine.waitlist import Crowd
from space.query import Bound, Column, bind
from space.wire.commands import Query
from space.wire.errors import QueryError
from space.wire.evolution import reads_all
from space.wire.results import State
from space.wire.rows import RowCodec
from space.wire.schema import Schema
from space.wire.values import unpack

if TYPE_CHECKING:
    from space.engine.transactions import Transaction

Piece = tuple[Shelf, list[int]]
"""Consecutive matches that lie on one shelf."""


def unpack_as(kind: type, data: bytes | None, what: str) -> Any:
    value = kind() if data is None else unpack(data, what)
    if not isinstance(value, kind):
        raise QueryError(f"{what} must be a {kind.__name__}")
    return value


def schema_for(catalog: Catalog, name: str, version: Schema | None = None) -> Schema:
    """The stored fields, with the declarations that imply an order for this caller. An unknown type is just empty."""
    if name not in catalog.tables:
        return version or Schema(name)
    return catalog.query_schema(name, catalog.types[name].first_ordered if version is None else version.ordered)


def bind_query(schema: Schema, query: Query, ordered: bool = True, partial: bool = False) -> Bound:
    where = query.where if query.template is None else unpack_as(dict, query.template, "the template")
    if query.fair_by is not None and Column(schema, query.fair_by).many:
        raise QueryError(f"fair_by={query.fair_by!r} must name one value, not a collection's elements")
    params = unpack_as(list, query.params, "the parameters")
    bound = bind(schema, where, params, partial=partial, imply_order=ordered)
    return structs.replace(bound, order=(), sort_key=None) if bound.order and not ordered else bound


class Part:
    """One table's share of a selection."""

    def __init__(self, table: Table, bound: Bound, key: Hashable, can_read: Test | None = None) -> None:
        self.table = table
        self.bound = bound
        self.key = key
        self.plain = can_read is None
        self.test = can_read
        self._plans: dict[Shelf, Plan] = {}
        if can_read is None and (matches := bound.matches) is not None:
            self.test = lambda _seqs, _rows, records: list(map(matches, records))

    def plan(self, shelf: Shelf) -> Plan:
        if (plan := self._plans.get(shelf)) is None:
            plan = self._plans[shelf] = Plan(shelf, self.bound, self.key, self.test, self.plain)
        return plan

    def wants(self, seq: int, row: bytes, record: Record) -> bool:
        return self.test is None or self.test([seq], [row], [record])[0]


class Selection:
    def __init__(
        self,
        catalog: Catalog,
        session: Session,
        key: bytes,
        query: Query,
        ordered: bool = True,
        bound: Bound | None = None,
    ) -> None:
        self.catalog = catalog
        self.revision = catalog.revision
        self.query = query
        self.states = list(State) if query.state == "any" else [State[query.state.upper()]]
        self.warning: str | None = None
        self._unreadable = None if isinstance(query.target, str) else session.unreadable or None
        self._client = session.client
        self._lines: dict[Hashable, Line] = {}
        self._versions: dict[str, Schema] | None = None
        target = query.target
        if not isinstance(target, str):
            versions = [
                session.own_shapes.get(shape) or catalog.version(shape) for shape in (target, *query.subclasses)
            ]
            self._versions = {version.name: version for version in reversed(versions)}
            target = versions[0].name
        self.name = target
        self.schema = schema_for(catalog, target, (self._versions and self._versions[target]) or None)
        self.bound = bound or bind_query(self.schema, query, ordered)
        self.parts = [Part(table, self._bound_on(table), key) for table in catalog.family(target)]
        if query.pattern:
            tables = [table for name, table in catalog.tables.items() if fnmatchcase(name, target)]
            self.parts = [
                Part(table, bind_query(schema_for(catalog, table.name), query, ordered), key) for table in tables
            ]
        self.schemas = None if self._versions else {part.table.name: part.table.encoded_schema for part in self.parts}
        self.regulators = list({one: None for part in self.parts for one in part.table.regulators if one.throttles})

    @cached_property
    def readable(self) -> list[Part]:
        """The parts for calls that return entries: without those that the caller's classes cannot read."""
        parts = []
        for part in self.parts:
            version = part.table.schema if self._versions is None else self._versions.get(part.table.name)
            if version is None:
                continue
            codec = None if reads_all(version, part.table.schema) else RowCodec(version)
            if codec is not None or self._unreadable:
                key = (part.key, self._client if self._unreadable else "")
                part = Part(part.table, part.bound, key, self._reader(part, codec))
            parts.append(part)
        return parts

    def narrowed(self, name: Hashable, wanted: Callable[[Table, int, Record], bool]) -> "Selection":
        """The same, handing out only some of the matches."""

        def test_for(part: Part) -> Test:
            return lambda seqs, rows, records: [
                part.wants(seq, row, record) and wanted(part.table, seq, record)
                for seq, row, record in zip(seqs, rows, records)
            ]

        narrow = copy(self)
        narrow._lines = {}
        narrow.readable = [Part(part.table, part.bound, (part.key, name), test_for(part)) for part in self.readable]
        return narrow

    @property
    def may_pass_over(self) -> bool:
        return self.readable != self.parts

    def report_unreadable(self, session: Session) -> None:
        if len(self.readable) < len(self.parts):
            for table in {part.table for part in self.parts} - {part.table for part in self.readable}:
                if table.ready.rows.size:
                    table.passed_over = max(table.passed_over, table.ready.rows.size)
                    session.warn(f"passing over entries of {table.name}: this process has no such {self.name} subclass")
        if self.warning is not None:
            session.warn(self.warning)

    def shelves(self, parts: list[Part], offered: bool = False) -> list[tuple[Part, Shelf]]:
        if offered:
            return [(part, part.table.offered) for part in parts]
        return [(part, part.table.shelves[state]) for part in parts for state in self.states]

    def gather(
        self, shelves: list[tuple[Part, Shelf]], limit: int | None, tx: "Transaction | None" = None, after: int = 0
    ) -> list[Piece]:
        """Each shelf's first matches, as the transaction sees them."""
        pieces, wait = [], None
        hidden = tx.hidden() if tx else 0
        for part, shelf in shelves:
            try:
                seqs = part.plan(shelf).find(None if limit is None else limit + hidden, after)
            except Wait as raised:
                wait = raised  # go on, so that all the views are built side by side
                continue
            if tx is not None:
                tx.looked_for(part.plan(shelf))
                seqs = list(islice((seq for seq in seqs if not tx.hides(shelf.table, seq)), limit))
                if own := tx.shelf_like(shelf):
                    plan = Plan(own, part.bound, None, part.test, False)
                    pieces.append((own, plan.sift(tx.candidates(plan, after), limit)))
            pieces.append((shelf, seqs))
        if wait is not None:
            raise wait
        return [piece for piece in pieces if piece[1]]

    def find(
        self, shelves: list[tuple[Part, Shelf]], limit: int | None, tx: "Transaction | None" = None, after: int = 0
    ) -> list[Piece]:
        """The first matches of them all, in order."""
        pieces = self.gather(shelves, limit, tx, after)
        if len(pieces) <= 1:
            return pieces
        sort_key = self.bound.sort_key
        ranked = sorted(
            chain.from_iterable(
                zip(repeat(0) if sort_key is None else map(sort_key, shelf.load(seqs)[1]), seqs, repeat(shelf))
                for shelf, seqs in pieces
            )
        )
        return as_pieces((shelf, seq) for _, seq, shelf in ranked[:limit])

    def line(self, purpose: Hashable) -> Line:
        """Where to wait for a match. It is woken by one, and by any change to the types or rules."""
        if purpose in self._lines:
            return self._lines[purpose]
        core = self.catalog.core

        def wake() -> None:
            core.wake(line)

        def disband() -> None:
            del self._lines[purpose], self.catalog.on_change[wake]
            core.disarm(line.alarm)
            for table, crowd in crowds:
                table.waitlist.remove(crowd)
            for regulator in self.regulators:
                regulator.throttled.discard(line)

        line = self._lines[purpose] = Line(alike=True, on_empty=disband)
        # An entry that the caller cannot read wakes it too, so that it is logged and counted.
        crowds = [(part.table, Crowd(line, part.bound, self.in_words())) for part in self.parts]
        for table, crowd in crowds:
            table.waitlist.add(crowd, table.schema)
        self.catalog.on_change[wake] = None
        return line

    def in_words(self) -> str:
        query = self.query
        if query.template is not None:
            return f"{unpack(query.template)!r:.500}"
        params = unpack_as(list, query.params, "the parameters")
        return f"{query.where or '':.500}" + (f" with {params!r:.200}" if params else "")

    def _bound_on(self, table: Table) -> Bound:
        """A subclass that gives a type to an `Any` field has other keys for it, which the conditions do not fit."""
        bound = self.bound
        if table.name == self.name:
            return bound
        fitting = {path: condition for path, condition in bound.conditions.items() if self._same_keys(table, path)}
        return bound if fitting == bound.conditions else structs.replace(bound, conditions=fitting, exact=False)

    def _same_keys(self, table: Table, path: str) -> bool:
        try:
            return Column(table.schema, path).dynamic == Column(self.schema, path).dynamic
        except QueryError:
            return False

    def _reader(self, part: Part, codec: RowCodec | None) -> Test:
        matches, unreadable = part.bound.matches, self._unreadable or {}

        def can_read(seq: int, row: bytes, record: Record) -> bool:
            if matches is not None and not matches(record):
                return False
            why = codec.why_unreadable(row) if codec else None
            if why is not None:
                part.table.passed_over += 1
                self.warning = f"passing over entries of {part.table.name} that this class cannot read: {why}"
            return why is None and (seq not in unreadable or unreadable[seq] != hash(row))

        return lambda seqs, rows, records: list(map(can_read, seqs, rows, records))


def as_pieces(matches: Iterable[tuple[Shelf, int]]) -> list[Piece]:
    return [(shelf, [seq for _, seq in some]) for shelf, some in groupby(matches, itemgetter(0))]
