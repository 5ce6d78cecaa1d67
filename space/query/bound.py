"""A query's text or template, prepared once for a type, and then bound to each call's parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, structs

from space.query import syntax
from space.query.binder import Binder, Build, Parameters, miscounted
from space.query.clauses import ALWAYS
from space.query.coercion import show
from space.query.columns import Catalog, Reader, catalog_of
from space.query.conditions import Condition
from space.query.faults import NOWHERE, Fault
from space.query.keys import Getter, Predicate
from space.query.ordering import Order, explicit_order, implied_order, sort_key
from space.query.parser import query_tree
from space.query.paths import path_steps
from space.query.times import TimeMismatch, time_mismatches
from space.wire.schema import Schema


class Bound(Struct, frozen=True, eq=False):
    matches: Predicate | None
    """None: everything matches."""
    conditions: dict[str, Condition]
    """By canonical path, in the keys of that path's `Column`. Every match meets them all."""
    exact: bool
    """Whatever meets all the conditions is a match."""
    order: tuple[tuple[str, bool], ...]
    """Paths, each with whether it descends. Empty: write order."""
    sort_key: Getter | None
    """Ascends in the query's order. Ties are the caller's to break."""
    fields: frozenset[str]
    """The top-level fields that `matches` and `sort_key` read."""
    order_is_implied: bool
    time_mismatches: tuple[TimeMismatch, ...]

    @property
    def order_in_words(self) -> str:
        if not self.order:
            return "write order"
        terms = ", then ".join(
            f"{path} {'descending' if descending else 'ascending'}" for path, descending in self.order
        )
        reason = " (implied by the range on this ordered field)" if self.order_is_implied else ""
        return f"{terms}{reason}, ties in write order"


class Prepared(Struct, frozen=True, eq=False):
    """All of a `Bound` that does not depend on the parameters' values."""

    text: str
    parameters: Sequence[syntax.Parameter]
    build: Build
    order: tuple[tuple[str, bool], ...]
    sort_key: Getter | None
    fields: frozenset[str]
    order_is_implied: bool
    has_condition: bool
    null_tested: tuple[str, ...]
    """The untyped paths that pass a test by being null, as a misspelt one would."""
    untyped_values: Sequence[tuple[str, syntax.Value]]
    has_order_by: bool = False
    """Its text has one, whether or not `order` follows it."""

    def bind(self, parameters: Parameters, partial: bool = False) -> Bound:
        """`partial` only checks the query, and lets parameters be missing."""
        try:
            if len(parameters) != len(self.parameters):
                missing = len(self.parameters) - len(parameters)
                if missing < 0 or not partial:
                    raise miscounted(self.parameters, parameters)
                parameters = [*parameters, *[None] * missing]  # null fits every place
            clause = self.build(parameters)
        except Fault as fault:
            raise fault.shown_in(self.text) from None
        matches = None if clause is ALWAYS else clause.matches
        return Bound(
            matches,
            clause.conditions,
            clause.exact,
            self.order,
            self.sort_key,
            self.fields,
            self.order_is_implied,
            time_mismatches(self.untyped_values, parameters, self.text) if self.untyped_values else (),
        )


Outline = str | tuple[tuple[Any, bool], ...] | None
"""A query without its values: its text, or a template's keys, each with whether it asks for null."""


def split_template(template: Mapping[str, Any], parameters: Parameters) -> tuple[Outline, Parameters]:
    """Its outline, and the values to bind that to."""
    if parameters:
        raise miscounted((), parameters).shown_in("")
    outline, values = [], []
    for name, value in template.items():
        outline.append((name, value is None))
        if value is not None:
            values.append(value)
    return tuple(outline), values


def prepare(schema: Schema, outline: Outline, *, ordered: bool = True) -> Prepared:
    """A call that has no use for an order, such as a count, turns `ordered` off, and may range over any fields."""
    text = outline if isinstance(outline, str) else ""
    try:
        tree = query_tree(outline) if isinstance(outline, str) else _template_tree(schema, outline or ())
        scope = Scope(catalog_of(schema))
        order = explicit_order([(scope.resolve(term.by), term) for term in tree.order])
        prepared = scope.prepared(text, tree.where, tree.parameters, order if ordered else [], imply=ordered)
        return structs.replace(prepared, has_order_by=bool(order))
    except Fault as fault:
        raise fault.shown_in(text) from None


class Scope:
    """Finds the fields that a query names, and remembers which they were."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.fields: set[str] = set()

    def resolve(self, node: syntax.Operand) -> Reader:
        if isinstance(node, syntax.Aggregate):
            raise Fault(f"{node.function}() cannot be used here; a SELECT can test it in HAVING", node.at)
        if not isinstance(node, syntax.Path):
            raise Fault("expected a field, but found a value", node.at)
        reader = self._catalog.reader(node)
        self.fields.add(reader.field)
        return reader

    def prepared(
        self,
        text: str,
        where: syntax.Expression | None,
        parameters: Sequence[syntax.Parameter],
        order: Order,
        imply: bool,
    ) -> Prepared:
        binder = Binder(self.resolve)
        build = (lambda _: ALWAYS) if where is None else binder.build(where)
        implied = False
        if imply and not order and where is not None and self._catalog.ordered:
            order = implied_order(self._catalog, where)
            implied = bool(order)
        paths = tuple((reader.path, descending) for reader, descending in order)
        return Prepared(
            text,
            parameters,
            build,
            paths,
            sort_key(order),
            frozenset(self.fields),
            implied,
            where is not None,
            tuple(binder.null_tested),
            binder.untyped_values,
        )


def _template_tree(schema: Schema, keys: tuple[tuple[Any, bool], ...]) -> syntax.Query:
    tests: list[syntax.Expression] = []
    parameters: list[syntax.Parameter] = []
    for name, is_null in keys:
        if not isinstance(name, str):
            raise Fault(f"a template's keys are fields or paths, not {show(name)}")
        path = syntax.Path(NOWHERE, path_steps(name, schema))
        if is_null:
            tests.append(syntax.IsNull(NOWHERE, path, False))
        else:
            parameters.append(syntax.Parameter(NOWHERE, len(parameters)))
            tests.append(syntax.Comparison(NOWHERE, path, "=", parameters[-1]))
    return syntax.Query(syntax.And(NOWHERE, tuple(tests)) if tests else None, (), tuple(parameters))
