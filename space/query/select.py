"""Prepares and binds a SELECT: which records it wants, in what order, and how they become rows."""

from collections.abc import Callable, Sequence
from operator import itemgetter

from msgspec import Struct, structs

from space.query import syntax
from space.query.accumulators import Accumulator, Grouping, GroupPlan, OpenProjection, Projection, Window
from space.query.aggregates import Fold, fold_of
from space.query.binder import Binder, Parameters, value_of
from space.query.bound import Bound, Prepared, Scope
from space.query.coercion import show
from space.query.columns import Reader, catalog_of
from space.query.faults import Fault, shorten
from space.query.keys import Getter, plain
from space.query.ordering import explicit_order, joined, sort_key
from space.query.parser import select_tree
from space.query.paths import NULL_LIST
from space.query.syntax import Aggregate, Constant, Operand, Path, Reference, Steps, spell
from space.wire.limits import INT_MAX
from space.wire.schema import Schema

_MSGPACK_KINDS = frozenset({"bool", "int", "float", "str", "bytes"})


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


_Starter = Callable[[Parameters, list[str], int, int | None], Callable[[], Accumulator]]
"""From the parameters, columns, offset and limit to `BoundSelect.start`."""


class PreparedSelect(Struct, frozen=True, eq=False):
    tree: syntax.Select
    where: Prepared
    columns: list[str]
    fields: frozenset[str] | None
    starter: _Starter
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
            raise fault.shown_in(self.where.text) from None
        needed = min(limit + offset, INT_MAX) if limit is not None and self.row_per_record else None
        counts_only = self.only_a_count and limit is None and not offset
        return BoundSelect(where, columns, needed, counts_only, self.fields, self.plain, start)


class Statement:
    def __init__(self, sql: str, tree: syntax.Select) -> None:
        self._sql = sql
        self._tree = tree
        self.type_name = tree.type_name

    def prepare(self, schema: Schema) -> PreparedSelect:
        try:
            return _Preparer(self._sql, self._tree, schema).prepared()
        except Fault as fault:
            raise fault.shown_in(self._sql) from None


def parse_select(sql: str) -> Statement:
    try:
        return Statement(sql, select_tree(sql))
    except Fault as fault:
        raise fault.shown_in(sql) from None


class _Preparer:
    def __init__(self, sql: str, tree: syntax.Select, schema: Schema) -> None:
        self._sql = sql
        self._tree = tree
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
        where = self._filtered.prepared(self._sql, tree.where, tree.parameters, order, imply=True)
        outputs, open_star = list(map(_output, readers)), self._open_star
        identity = self._identity([OpenProjection.identity] if open_star else [reader.identity for reader in readers])

        def starter(_: Parameters, columns: list[str], offset: int, limit: int | None) -> Callable[[], Accumulator]:
            if open_star:
                return lambda: OpenProjection(columns, Window(identity, offset, limit))
            return lambda: Projection(outputs, Window(identity, offset, limit))

        plain = not open_star and all(reader.kind.name in _MSGPACK_KINDS for reader in readers)
        return PreparedSelect(tree, where, self._columns, self._fields(), starter, not tree.distinct, plain=plain)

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
        where = self._filtered.prepared(self._sql, tree.where, tree.parameters, [], imply=False)
        having = None if tree.having is None else Binder(self._tested).build(tree.having)
        order = explicit_order([(self._slot(self._named(term.by)), term) for term in tree.order])
        plan = GroupPlan(
            joined([reader.identity for reader in grouped]) if grouped else None,
            [reader.value for reader in grouped],
            self._folds,
            None,
            sort_key(order),
            list(map(_output, readers)),
        )
        identity = self._identity([reader.identity for reader in readers])

        def starter(parameters: Parameters, _: list[str], offset: int, limit: int | None) -> Callable[[], Accumulator]:
            tested = plan if having is None else structs.replace(plan, having=having(parameters).matches)
            return lambda: Grouping(tested, Window(identity, offset, limit))

        only_a_count = having is None and len(readers) == 1 and list(self._slots) == ["count(*)"]
        return PreparedSelect(tree, where, self._columns, self._fields(), starter, only_a_count=only_a_count)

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
            fold = fold_of(node, None if node.argument is None else self._selected.resolve(node.argument))
            self._folds.append(fold)
            self._slots[text] = Reader(text, "", fold.kind, itemgetter(len(self._slots)))
        return self._slots[text]

    def _identity(self, of_columns: list[Getter]) -> Getter | None:
        return joined(of_columns) if self._tree.distinct else None

    def _fields(self) -> frozenset[str] | None:
        return None if self._tree.items is None else frozenset(self._filtered.fields | self._selected.fields)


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
