"""A query's text or template, with its parameters, made ready to run against one type."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from space.query import syntax
from space.query.binder import Binder, checked_parameters
from space.query.clauses import ALWAYS
from space.query.coercion import show
from space.query.columns import Catalog, Reader, catalog_of
from space.query.conditions import Condition
from space.query.faults import NOWHERE, Fault
from space.query.keys import Getter, Predicate
from space.query.ordering import Order, explicit_order, implied_order, sort_key
from space.query.parser import query_tree
from space.query.paths import path_steps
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

    @property
    def order_in_words(self) -> str:
        if not self.order:
            return "write order"
        terms = ", then ".join(
            f"{path} {'descending' if descending else 'ascending'}" for path, descending in self.order
        )
        reason = " (implied by the range on this ordered field)" if self.order_is_implied else ""
        return f"{terms}{reason}, ties in write order"


def bind(
    schema: Schema,
    where: str | Mapping[str, Any] | None,
    params: Sequence[Any] = (),
    *,
    partial: bool = False,
    imply_order: bool = True,
) -> Bound:
    """`partial` only checks the query, and lets parameters be missing.

    A call that has no use for an order, such as a count, turns `imply_order` off, and may then range over two ordered
    fields.
    """
    try:
        tree = query_tree(where) if isinstance(where, str) else _template_tree(schema, where)
        scope = Scope(catalog_of(schema))
        order = explicit_order([(scope.resolve(term.by), term) for term in tree.order]) if tree.order else []
        return scope.bound(tree.where, checked_parameters(tree.parameters, params, partial), order, imply_order)
    except Fault as fault:
        raise fault.shown_in(where if isinstance(where, str) else "") from None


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

    def bound(self, where: syntax.Expression | None, parameters: Sequence[Any], order: Order, imply: bool) -> Bound:
        clause = ALWAYS if where is None else Binder(self.resolve, parameters).clause(where)
        implied = False
        if imply and not order and where is not None and self._catalog.ordered:
            order = implied_order(self._catalog, where)
            implied = bool(order)
        return Bound(
            None if clause is ALWAYS else clause.matches,
            {reader.path: condition for reader, condition in clause.demands},
            clause.exact,
            tuple([(reader.path, descending) for reader, descending in order]),
            sort_key(order),
            frozenset(self.fields),
            implied,
        )


def _template_tree(schema: Schema, template: Mapping[str, Any] | None) -> syntax.Query:
    if template is None:
        return syntax.Query(None, (), ())
    if not isinstance(template, Mapping):
        raise Fault(f"a query is text, or a dict of fields that must be equal, not {show(template)}")
    tests: list[syntax.Expression] = []
    for name, value in template.items():
        if not isinstance(name, str):
            raise Fault(f"a template's keys are fields or paths, not {show(name)}")
        path = syntax.Path(NOWHERE, path_steps(name, schema))
        if value is None:
            tests.append(syntax.IsNull(NOWHERE, path, False))
        else:
            tests.append(syntax.Comparison(NOWHERE, path, "=", syntax.Constant(NOWHERE, value)))
    return syntax.Query(syntax.And(NOWHERE, tuple(tests)), (), ())
