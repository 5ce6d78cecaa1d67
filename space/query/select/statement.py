"""Prepares and binds a SELECT: which records it wants, in what order, and how they become rows."""

from collections.abc import Callable, Sequence
from operator import itemgetter

from msgspec import Struct, structs

from space.query.binder import Binder, Parameters, value_of
from space.query.bound import Bound, Prepared, prepared
from space.query.coercion import show
from space.query.columns import Reader, catalog_of
from space.query.cost import Cost, finish
from space.query.keys import Getter, plain
from space.query.ordering import explicit_order, joined, sort_key
from space.query.parsed import Parsed, Scope
from space.query.parsing import syntax
from space.query.parsing.faults import Fault, shorten
from space.query.parsing.syntax import Aggregate, Constant, Operand, Path, Reference, Steps, spell
from space.query.paths import NULL_LIST
from space.query.select.accumulators import Accumulator, Grouping, GroupPlan, OpenProjection, Projection, Window
from space.query.select.aggregates import Fold, fold_of
from space.wire.codec.schema import Schema
from space.wire.errors import TooLarge
from space.wire.limits import INT_MAX, QUERY_COLUMNS

_MSGPACK_KINDS = frozenset({"bool", "int", "float", "str", "bytes"})
_COLUMN_MICROS = 0.7
_ELEMENT_MICROS = 0.1


class BoundSelect(Struct, frozen=True, eq=False):
    where: Bound
    """The records to feed to an accumulator, and their order."""
    columns: list[str]
    """For `SELECT *` on an open type, filled in as the accumulator finishes."""
    needed: int | None
    """No more records than this are needed."""
    counts_only: bool
    """The whole result is the number of matches."""
    fields: frozenset[str] | None
    """Every top-level field that is read. None for `*`."""
    plain: bool
    """Its rows hold only stored values of msgpack's own types."""
    start: Callable[[], Accumulator]
    cost: Cost
    """Of feeding it a record, and of the row that may come of that."""


_Starter = Callable[[Parameters, list[str], int, int | None], Callable[[], Accumulator]]
"""From the parameters, columns, offset and limit to `BoundSelect.start`."""


class PreparedSelect(Struct, frozen=True, eq=False):
    tree: syntax.Select
    where: Prepared
    columns: list[str]
    fields: frozenset[str] | None
    starter: _Starter
    cost: Cost
    row_per_record: bool = False
    only_a_count: bool = False
    plain: bool = False

    def bind(self, parameters: Parameters) -> BoundSelect:
        tree, where, columns = self.tree, self.where.bind(parameters), self.columns[:]
        try:
            limit = None if tree.limit is None else _count(tree.limit, parameters, "LIMIT")
            offset = 0 if tree.offset is None else _count(tree.offset, parameters, "OFFSET") or 0
            start = self.starter(parameters, columns, offset, limit)
        except Fault as fault:
            raise fault.shown_in(self.where.parsed.text) from None
        needed = min(limit + offset, INT_MAX) if limit is not None and self.row_per_record else None
        counts_only = self.only_a_count and limit is None and not offset
        return BoundSelect(where, columns, needed, counts_only, self.fields, self.plain, start, self.cost)


def prepare_select(schema: Schema, sql: str | Parsed) -> PreparedSelect:
    parsed = finish(Parsed.of(sql, is_select=True)) if isinstance(sql, str) else sql
    try:
        return _Preparer(parsed, schema).prepared()
    except Fault as fault:
        raise fault.shown_in(parsed.text) from None


class _Preparer:
    def __init__(self, parsed: Parsed, schema: Schema) -> None:
        assert isinstance(parsed.tree, syntax.Select)
        self._parsed = parsed
        self._tree = tree = parsed.tree
        self._open_star = tree.items is None and schema.fields is None
        self._filtered = Scope(catalog_of(schema))
        self._selected = Scope(catalog_of(schema))
        items = tree.items or [syntax.Item(Path(tree.at, (field.name,)), None) for field in schema.fields or ()]
        self._sources = [item.source for item in items]
        self._aliases: dict[Steps, Reference] = {(i.alias,): i.source for i in items if i.alias is not None}
        self._columns = _column_names(items)
        self._slots: dict[str, Reader] = {}
        """What a finished group holds, by its canonical text."""
        self._folds: list[Fold] = []
        self._folded: list[Reader] = []

    def prepared(self) -> PreparedSelect:
        tree = self._tree
        terms = [*self._sources, *(term.by for term in tree.order)]
        if tree.group or tree.having is not None or any(isinstance(term, Aggregate) for term in terms):
            return self._grouped()
        return self._projected()

    def _projected(self) -> PreparedSelect:
        tree = self._tree
        readers = [self._selected.resolve(source) for source in self._sources]
        order = explicit_order([(self._filtered.resolve(self._named(term.by)), term) for term in tree.order])
        where = prepared(self._parsed, self._filtered, order, imply=True)
        outputs, open_star = list(map(_output, readers)), self._open_star
        identity = self._identity([OpenProjection.identity] if open_star else [reader.identity for reader in readers])

        def starter(_: Parameters, columns: list[str], offset: int, limit: int | None) -> Callable[[], Accumulator]:
            if open_star:
                return lambda: OpenProjection(columns, Window(identity, offset, limit))
            return lambda: Projection(outputs, Window(identity, offset, limit))

        plain = not open_star and all(reader.kind.name in _MSGPACK_KINDS for reader in readers)
        return PreparedSelect(
            tree, where, self._columns, self._fields(), starter, _cost(readers), not tree.distinct, plain=plain
        )

    def _grouped(self) -> PreparedSelect:
        tree = self._tree
        if tree.items is None:
            raise Fault("* cannot be grouped; name the grouped fields and the aggregates", tree.at)
        grouped = []
        for term in tree.group:
            source = self._named(term)
            reader = self._selected.resolve(
                term if isinstance(term, Path) and isinstance(source, Aggregate) else source
            )
            reader.require_single("GROUP BY", term.at)
            if reader.path not in self._slots:
                self._slots[reader.path] = Reader(reader.path, "", reader.kind, itemgetter(len(self._slots)))
                grouped.append(reader)
        readers = [self._slot(source) for source in self._sources]
        where = prepared(self._parsed, self._filtered, [], imply=False)
        binder = Binder(self._tested)
        having = None if tree.having is None else finish(binder.build(tree.having))
        if binder.size > QUERY_COLUMNS:
            raise TooLarge(f"HAVING has at most {QUERY_COLUMNS:,} tests")
        order = explicit_order([(self._slot(self._named(term.by)), term) for term in tree.order])
        cost = _cost([*grouped, *self._folded, *readers]).plus(Cost(_COLUMN_MICROS * (binder.size + len(order))))
        plan = GroupPlan(
            joined([reader.identity for reader in grouped]) if grouped else None,
            [reader.value for reader in grouped],
            self._folds,
            None,
            sort_key(order),
            list(map(_output, readers)),
            cost.per_entry,
        )
        identity = self._identity([reader.identity for reader in readers])

        def starter(parameters: Parameters, _: list[str], offset: int, limit: int | None) -> Callable[[], Accumulator]:
            tested = plan if having is None else structs.replace(plan, having=having(parameters).matches)
            return lambda: Grouping(tested, Window(identity, offset, limit))

        only_a_count = having is None and len(readers) == 1 and list(self._slots) == ["count(*)"]
        return PreparedSelect(tree, where, self._columns, self._fields(), starter, cost, only_a_count=only_a_count)

    def _named(self, term: Operand) -> Reference:
        """What a term of GROUP BY or ORDER BY stands for: it may be a column's alias or position."""
        if isinstance(term, Path):
            return self._aliases.get(term.steps, term)
        if isinstance(term, Aggregate):
            return term
        if not isinstance(term, Constant) or type(term.value) is not int or self._open_star:
            raise Fault("expected a field, but found a value", term.at)
        if not 1 <= term.value <= len(self._sources):
            raise Fault(f"there is no column {term.value}; positions go from 1 to {len(self._sources)}", term.at)
        return self._sources[term.value - 1]

    def _tested(self, node: Reference) -> Reader:
        """In HAVING, a grouped field wins over an alias of the same name."""
        return self._slots.get(_spelled(node)) or self._slot(self._named(node))

    def _slot(self, node: Reference) -> Reader:
        text = _spelled(node)
        if text not in self._slots:
            if isinstance(node, Path):
                self._selected.resolve(node)
                raise Fault(f"{shorten(text)} must be in GROUP BY, or inside an aggregate such as max()", node.at)
            argument = None if node.argument is None else self._selected.resolve(node.argument)
            self._folded += [argument] if argument else []
            fold = fold_of(node, argument)
            self._folds.append(fold)
            self._slots[text] = Reader(text, "", fold.kind, itemgetter(len(self._slots)))
        return self._slots[text]

    def _identity(self, of_columns: list[Getter]) -> Getter | None:
        return joined(of_columns) if self._tree.distinct else None

    def _fields(self) -> frozenset[str] | None:
        return None if self._tree.items is None else frozenset(self._filtered.fields | self._selected.fields)


def _cost(readers: Sequence[Reader]) -> Cost:
    """Lists and dicts are copied, element by element. Any untyped field may be one, but they share the row's bytes."""
    lists = sum(reader.many or not reader.scalar for reader in readers)
    untyped = not readers or any(reader.dynamic for reader in readers)
    return Cost(_COLUMN_MICROS * (1 + len(readers)), _ELEMENT_MICROS * (lists + untyped / 4))


def _count(node: syntax.Value, parameters: Parameters, clause: str) -> int | None:
    value = value_of(node, parameters)
    if value is not None and (type(value) is not int or value < 0):
        raise Fault(f"{clause} takes a whole number, 0 or more, not {show(value)}", node.at)
    return value


def _spelled(node: Reference) -> str:
    if isinstance(node, Path):
        return spell(node.steps)
    argument = "*" if node.argument is None else spell(node.argument.steps)
    return f"{node.function}({'DISTINCT ' if node.distinct else ''}{argument})"


def _column_names(items: Sequence[syntax.Item]) -> list[str]:
    names: dict[str, None] = {}
    for item in items:
        source, name = item.source, item.alias
        if name is None:
            name = str(source.steps[0]) if isinstance(source, Path) and len(source.steps) == 1 else _spelled(source)
        if name in names:
            raise Fault(f"two columns are called {shorten(name)!r}; rename one with AS", source.at)
        names[name] = None
    return list(names)


def _output(reader: Reader) -> Getter:
    get = reader.value
    if reader.many:
        return lambda record: None if reader.raw(record) is NULL_LIST else list(map(plain, get(record)))
    return get if reader.scalar and not reader.dynamic else lambda record: plain(get(record))
