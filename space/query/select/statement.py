"""Prepares and binds a SELECT: which records it wants, in what order, and how they become rows."""

from collections.abc import Callable, Sequence
from operator import itemgetter

from msgspec import Struct

from space.query.binder import Binder, Build
from space.query.bound import Bound
from space.query.coercion import show
from space.query.columns import PathReader, reader_of
from space.query.cost import ELEMENT_MICROS, Cost, finish
from space.query.keys import Getter, plain
from space.query.ordering import explicit_order, joined, sort_key
from space.query.parsed import Parsed
from space.query.parsing import syntax
from space.query.parsing.faults import Fault, shorten
from space.query.parsing.syntax import Aggregate, Constant, Operand, Parameters, Path, Reference, Steps, spell, value_of
from space.query.paths import NULL_LIST
from space.query.prepared import Prepared
from space.query.select.accumulators import Accumulator, Grouping, GroupPlan, OpenProjection, Window
from space.query.select.aggregates import Fold, fold_of
from space.wire.codec.schema import Schema
from space.wire.errors import TooLarge
from space.wire.limits import INT_MAX, QUERY_COLUMNS

_MSGPACK_KINDS = frozenset({"bool", "int", "float", "str", "bytes"})
_COLUMN_MICROS = 0.7


class BoundSelect(Struct, frozen=True, eq=False):
    """A SELECT with its parameters filled in."""

    where: Bound
    """The records to feed to an accumulator, and their order."""
    columns: list[str]
    """For `SELECT *` on an open type, filled in as the accumulator finishes."""
    needed: int | None
    """The most records that the result can need, if LIMIT bounds them."""
    counts_only: bool
    """Whether the whole result is the number of matches."""
    fields: frozenset[str] | None
    """Every top-level field that is read. None for `*`."""
    plain: bool
    """Whether the rows hold only stored values of msgpack's own types."""
    start: Callable[[], Accumulator]
    cost: Cost
    """The cost of feeding a record to the accumulator, and of the row that may result."""


class PreparedSelect:
    """A SELECT that was checked against a type: all of a `BoundSelect` that does not depend on the parameters."""

    def __init__(self, parsed: Parsed, schema: Schema) -> None:
        assert isinstance(parsed.tree, syntax.SelectTree)
        self._tree = tree = parsed.tree
        self._schema = schema
        self._open_star = tree.items is None and schema.fields is None
        items = tree.items or [syntax.SelectItem(Path(tree.at, (field.name,)), None) for field in schema.fields or ()]
        self._sources = [item.source for item in items]
        self._aliases: dict[Steps, Reference] = {(i.alias,): i.source for i in items if i.alias is not None}
        self.columns = _column_names(items)
        self._inputs: list[PathReader] = []  # the paths that are selected, grouped or aggregated
        self._slots: dict[str, PathReader] = {}  # what a finished group holds, by its canonical text
        self._folds: list[Fold] = []
        self._grouping: GroupPlan | None = None
        self._having: Build | None = None
        terms = [*self._sources, *(term.by for term in tree.order)]
        is_grouped = tree.group or tree.having is not None or any(isinstance(term, Aggregate) for term in terms)
        self.where, outputs, self._cost = self._group(parsed) if is_grouped else self._project(parsed)
        self._outputs = list(map(_output, outputs))
        identities = [OpenProjection.identity] if self._open_star else [reader.identity for reader in outputs]
        self._identity = joined(identities) if tree.distinct else None
        self._fields = None if tree.items is None else self.where.fields.union(one.field for one in self._inputs)
        self._row_per_record = not is_grouped and not tree.distinct
        self._only_a_count = tree.having is None and len(outputs) == 1 and list(self._slots) == ["count(*)"]
        self._plain = not (is_grouped or self._open_star) and all(one.kind.name in _MSGPACK_KINDS for one in outputs)

    def bind(self, parameters: Parameters) -> BoundSelect:
        tree, where, columns = self._tree, self.where.bind(parameters), self.columns[:]
        try:
            limit = None if tree.limit is None else _count(tree.limit, parameters, "LIMIT")
            offset = 0 if tree.offset is None else _count(tree.offset, parameters, "OFFSET") or 0
            having = None if self._having is None else self._having(parameters).matches
        except Fault as fault:
            raise fault.shown_in(self.where.parsed.text) from None

        def start() -> Accumulator:
            window = Window(self._identity, offset, limit)
            if self._grouping is not None:
                return Grouping(self._grouping, having, self._outputs, window)
            return OpenProjection(columns, window) if self._open_star else Accumulator(self._outputs, window)

        needed = min(limit + offset, INT_MAX) if limit is not None and self._row_per_record else None
        counts_only = self._only_a_count and limit is None and not offset
        return BoundSelect(where, columns, needed, counts_only, self._fields, self._plain, start, self._cost)

    def _project(self, parsed: Parsed) -> tuple[Prepared, list[PathReader], Cost]:
        """Prepare a SELECT without groups. Returns its condition, the readers of its columns, and its cost."""
        self._inputs = [reader_of(self._schema, source) for source in self._sources]
        order = explicit_order([(reader_of(self._schema, self._named(term.by)), term) for term in self._tree.order])
        return Prepared(parsed, self._schema, order, imply=True), self._inputs, _cost(self._inputs)

    def _group(self, parsed: Parsed) -> tuple[Prepared, list[PathReader], Cost]:
        """Like `_project`, for a SELECT with groups or aggregates. The readers read finished groups."""
        tree = self._tree
        if tree.items is None:
            raise Fault("* cannot be grouped; name the grouped fields and the aggregates", tree.at)
        for term in tree.group:
            source = self._named(term)
            reader = reader_of(self._schema, term if isinstance(source, Aggregate) and type(term) is Path else source)
            reader.require_single("GROUP BY", term.at)
            if reader.path not in self._slots:
                self._slots[reader.path] = PathReader(reader.path, "", reader.kind, itemgetter(len(self._slots)))
                self._inputs.append(reader)
        identity = joined([reader.identity for reader in self._inputs]) if tree.group else None
        grouped = [reader.value for reader in self._inputs]
        outputs = list(map(self._slot, self._sources))
        where = Prepared(parsed, self._schema, [], imply=False)
        binder = Binder(self._tested)
        finish(binder.check(tree.having))
        if binder.size > QUERY_COLUMNS:
            raise TooLarge(f"HAVING has at most {QUERY_COLUMNS:,} tests")
        order = explicit_order([(self._slot(self._named(term.by)), term) for term in tree.order])
        cost = _cost(self._inputs + outputs).plus(Cost(_COLUMN_MICROS * (binder.size + len(order))))
        self._having = None if tree.having is None else binder.build
        self._grouping = GroupPlan(identity, grouped, self._folds, sort_key(order), cost.per_entry)
        return where, outputs, cost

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

    def _tested(self, node: Reference) -> PathReader:
        """In HAVING, a grouped field wins over an alias of the same name."""
        return self._slots.get(_spelled(node)) or self._slot(self._named(node))

    def _slot(self, node: Reference) -> PathReader:
        text = _spelled(node)
        if text not in self._slots:
            if isinstance(node, Path):
                reader_of(self._schema, node)
                raise Fault(f"{shorten(text)} must be in GROUP BY, or inside an aggregate such as max()", node.at)
            argument = None if node.argument is None else reader_of(self._schema, node.argument)
            self._inputs += [argument] if argument else []
            fold = fold_of(node, argument)
            self._folds.append(fold)
            self._slots[text] = PathReader(text, "", fold.kind, itemgetter(len(self._slots)))
        return self._slots[text]


def prepare_select(schema: Schema, sql: str | Parsed) -> PreparedSelect:
    parsed = finish(Parsed.of(sql, is_select=True)) if isinstance(sql, str) else sql
    try:
        return PreparedSelect(parsed, schema)
    except Fault as fault:
        raise fault.shown_in(parsed.text) from None


def _cost(readers: Sequence[PathReader]) -> Cost:
    """Lists and dicts are copied, element by element. Any untyped field may be one, but they share the row's bytes."""
    lists = sum(reader.many or not reader.scalar for reader in readers)
    untyped = not readers or any(reader.dynamic for reader in readers)
    return Cost(_COLUMN_MICROS * (1 + len(readers)), ELEMENT_MICROS * (lists + untyped / 4))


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


def _column_names(items: Sequence[syntax.SelectItem]) -> list[str]:
    names: dict[str, None] = {}
    for item in items:
        source, name = item.source, item.alias
        if name is None:
            name = str(source.steps[0]) if isinstance(source, Path) and len(source.steps) == 1 else _spelled(source)
        if name in names:
            raise Fault(f"two columns are called {shorten(name)!r}; rename one with AS", source.at)
        names[name] = None
    return list(names)


def _output(reader: PathReader) -> Getter:
    get = reader.value
    if reader.many:
        return lambda record: None if reader.raw(record) is NULL_LIST else list(map(plain, get(record)))
    return get if reader.scalar and not reader.dynamic else lambda record: plain(get(record))
