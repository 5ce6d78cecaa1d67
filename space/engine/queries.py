"""From a call's encoded query to its selection, doing again as little as can be.

A text is prepared once, and a call only binds its parameters. The same bytes sent twice have their selection kept, so
parameters that never recur take no room and push nothing out.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from space.engine import edits
from space.engine.catalog import Catalog
from space.engine.coverage import Coverage, schema_for
from space.engine.selection import Selection, selection_of, unpack_as
from space.engine.session import Session
from space.query import BoundSelect, Outline, PreparedSelect, parse_select, split_template
from space.wire import limits
from space.wire.commands import Query, StateName
from space.wire.errors import QueryError, SchemaError, TooLarge
from space.wire.frames import decode_query
from space.wire.schema import Schema

SELECTIONS_KEPT = 4096
SHORT_QUERY_BYTES = 4096
LONG_SELECTIONS_KEPT = 16
SIGHTINGS_KEPT = 4096
PREPARED_KEPT = 2048
"""A text counts once more for each `PREPARED_UNIT_BYTES` of its length."""
PREPARED_UNIT_BYTES = 1024


def outline_of(query: Query) -> tuple[Outline, Sequence[Any]]:
    """What to prepare, and the values to bind it to."""
    parameters = () if query.params is None else unpack_as(list, query.params, "the parameters")
    if query.template is None:
        return query.where, parameters
    return split_template(unpack_as(dict, query.template, "the template"), parameters)


class Queries:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._prepared: dict[Hashable, Any] = {}
        self._prepared_units = 0
        self._sighted: set[int] = set()
        self._long_selections = 0
        self._latest: tuple[bytes, bool, dict[bytes, Selection], Selection] | None = None
        """One call may ask more than once, which is no sign that its query recurs."""
        catalog.on_change[self._forget_prepared] = None

    def select(self, session: Session, key: bytes, encoded: bytes, ordered: bool) -> Selection:
        latest = self._latest
        if latest is not None and latest[0] is encoded and latest[1] == ordered and latest[2] is session.selections:
            return latest[3]
        if len(encoded) > limits.QUERY_BYTES + limits.ENTRY_BYTES:
            raise TooLarge(f"a query's parameters hold at most {limits.ENTRY_BYTES // limits.MIB} MiB")
        query = decode_query(encoded)
        outline, parameters = outline_of(query)
        name: Hashable = (outline, query.target, query.subclasses, query.state, query.fair_by, query.pattern, ordered)
        if own_shapes := session.own_shapes:
            name = name, *(own_shapes.get(shape) for shape in (query.target, *query.subclasses))
        if (coverage := self._prepared.get(name)) is None:
            coverage = Coverage(self._catalog, own_shapes, query, outline, ordered)
            values = len(query.params or b"") + len(query.template or b"")
            keys = sum(len(key) for key, _ in outline) if isinstance(outline, tuple) else 0
            self._keep_prepared(name, coverage, len(encoded) - values + keys)
        selection = selection_of(coverage, session, key, query, coverage.where.bind(parameters), parameters)
        self._latest = encoded, ordered, session.selections, selection
        if (sighting := hash(key)) in self._sighted or key in session.selections:
            self._keep(session.selections, key, selection)
        else:
            if len(self._sighted) >= SIGHTINGS_KEPT:
                self._sighted.clear()
            self._sighted.add(sighting)
        return selection

    def statement(
        self, session: Session, sql: str, params: bytes | None, state: StateName
    ) -> tuple[BoundSelect, Selection]:
        if (prepared := self._prepared.get((sql, state))) is None:
            prepared = self._prepare_statement(sql, state)
            self._keep_prepared((sql, state), prepared, len(sql))
        statement, coverage, query = prepared
        bound = statement.bind(unpack_as(list, params, "the parameters"))
        return bound, selection_of(coverage, session, (sql, params), query, bound.where, ())

    def editor(self, schema: Schema, outline: edits.Outline) -> edits.Editor:
        name = id(schema), outline  # an editor keeps its schema alive
        if (editor := self._prepared.get(name)) is None:
            editor = edits.Editor(schema, outline)
            self._keep_prepared(name, editor, sum(len(verb) + len(path) for verb, path in outline))
        return editor

    def _prepare_statement(self, sql: str, state: StateName) -> tuple[PreparedSelect, Coverage, Query]:
        parsed = parse_select(sql)
        try:
            self._catalog.table(parsed.type_name)
        except SchemaError as error:
            raise QueryError(str(error)) from None
        statement = parsed.prepare(schema_for(self._catalog, parsed.type_name))
        query = Query(parsed.type_name, state=state)
        return statement, Coverage(self._catalog, {}, query, statement.where), query

    def _keep_prepared(self, name: Hashable, prepared: object, size: int) -> None:
        units = 1 + size // PREPARED_UNIT_BYTES
        if self._prepared_units + units > PREPARED_KEPT:
            self._forget_prepared()
        self._prepared[name] = prepared
        self._prepared_units += units

    def _forget_prepared(self) -> None:
        self._prepared.clear()
        self._prepared_units = 0
        self._latest = None

    def _keep(self, selections: dict[bytes, Selection], key: bytes, selection: Selection) -> None:
        self._long_selections += len(key) > SHORT_QUERY_BYTES
        if len(selections) >= SELECTIONS_KEPT:
            selections.clear()
        elif self._long_selections > LONG_SELECTIONS_KEPT:
            self._long_selections = 0
            for long in [kept for kept in selections if len(kept) > SHORT_QUERY_BYTES]:
                del selections[long]
        selections[key] = selection
