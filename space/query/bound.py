"""A query's text or template, prepared once for a type, and then bound to each call's parameters."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from space.query.binder import Build, Parameters, miscounted
from space.query.clauses import ALWAYS, Clause
from space.query.coercion import show
from space.query.columns import catalog_of
from space.query.conditions import Condition
from space.query.cost import Cost, finish
from space.query.keys import Getter, Predicate
from space.query.ordering import Order, explicit_order, implied_order, sort_key
from space.query.parsed import Parsed, Scope
from space.query.parsing import syntax
from space.query.parsing.faults import NOWHERE, Fault
from space.query.parsing.lexer import too_many_values
from space.query.paths import path_steps
from space.query.times import TimeMismatch, time_mismatches
from space.wire.codec.schema import Schema
from space.wire.errors import TooLarge
from space.wire.limits import PATTERN_CHARS, QUERY_COLUMNS, QUERY_VALUES

_TEST_BYTES = 1000
_VALUE_BYTES = 115
_UNTYPED_SIZE_FACTOR = 1.8
_KEY_MICROS = 1.0
_MOST_ALTERNATIVES = 16
_CONTAINERS = frozenset({list, tuple, dict})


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
    clause: Clause
    bytes: int
    """About the memory that it takes beyond its `Prepared`, apart from the contents of long values."""

    @property
    def alternatives(self) -> list[dict[str, Condition]]:
        """Sets of conditions like `conditions`, one of which every match meets. A set may be empty."""
        conditions, clauses = self.conditions, self.clause.alternatives
        if not 0 < len(clauses) <= _MOST_ALTERNATIVES:
            return [conditions]
        return [clause.conditions | conditions for clause in clauses]

    @property
    def cost(self) -> Cost:
        """Of `matches` and `sort_key`, at its worst."""
        return Cost(self.clause.micros + _KEY_MICROS * len(self.order), self.clause.micros_per_byte)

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

    parsed: Parsed
    parameters: Sequence[syntax.Parameter]
    build: Build
    order: tuple[tuple[str, bool], ...]
    sort_key: Getter | None
    fields: frozenset[str]
    order_is_implied: bool
    has_condition: bool
    has_order_by: bool
    """Its text has one, whether or not `order` follows it."""
    null_tested: tuple[str, ...]
    """The untyped paths that pass a test by being null, as a misspelt one would."""
    untyped_values: Sequence[tuple[str, syntax.Value]]
    patterns: Sequence[int]
    """The positions of the parameters that are LIKE patterns."""
    bytes: int
    """About the memory that it takes."""
    size_factor: float
    """The tests and values of untyped fields take more."""

    def bind(self, parameters: Parameters, partial: bool = False) -> Bound:
        """`partial` only checks the query, and lets parameters be missing."""
        try:
            if len(parameters) != len(self.parameters):
                missing = len(self.parameters) - len(parameters)
                if missing < 0 or not partial:
                    raise miscounted(self.parameters, parameters)
                parameters = [*parameters, *[None] * missing]  # null fits every place
            values = len(parameters)
            if (
                not _CONTAINERS.isdisjoint(map(type, parameters))
                and (values := _count_values(parameters)) > QUERY_VALUES
            ):
                raise too_many_values()
            if self.patterns and sum(len(str(parameters[at])) for at in self.patterns) > PATTERN_CHARS:
                raise TooLarge(f"a query's LIKE patterns are limited to {PATTERN_CHARS:,} characters in all")
            clause = self.build(parameters)
        except Fault as fault:
            raise fault.shown_in(self.parsed.text) from None
        matches = None if clause is ALWAYS else clause.matches
        return Bound(
            matches,
            clause.conditions,
            clause.exact,
            self.order,
            self.sort_key,
            self.fields,
            self.order_is_implied,
            time_mismatches(self.untyped_values, parameters, self.parsed.text) if self.untyped_values else (),
            clause,
            int(self.size_factor * (_TEST_BYTES * len(parameters) + _VALUE_BYTES * values)),
        )


Outline = str | tuple[tuple[Any, bool], ...] | None
"""A query without its values: its text, or a template's keys, each with whether it asks for null."""


def split_template(template: Mapping[str, Any], parameters: Parameters) -> tuple[Outline, Parameters]:
    """Its outline, and the values to bind that to."""
    if parameters:
        raise miscounted((), parameters).shown_in("")
    if len(template) > QUERY_COLUMNS:
        raise TooLarge(f"a template has at most {QUERY_COLUMNS:,} keys")
    outline, values = [], []
    for name, value in template.items():
        outline.append((name, value is None))
        if value is not None:
            values.append(value)
    return tuple(outline), values


def prepare(schema: Schema, outline: Outline | Parsed, *, ordered: bool = True) -> Prepared:
    """A call that has no use for an order, such as a count, turns `ordered` off, and may range over any fields."""
    parsed = finish(Parsed.of(outline)) if isinstance(outline, str) else outline
    try:
        if not isinstance(parsed, Parsed):
            parsed = Parsed("", _template_tree(schema, parsed or ()))
        scope = Scope(catalog_of(schema))
        order = explicit_order([(scope.resolve(term.by), term) for term in parsed.tree.order])
        return prepared(parsed, scope, order if ordered else [], imply=ordered)
    except Fault as fault:
        raise fault.shown_in(parsed.text if isinstance(parsed, Parsed) else "") from None


def prepared(parsed: Parsed, scope: Scope, order: Order, imply: bool) -> Prepared:
    """The condition of a query or a SELECT, in an order whose fields `scope` has found."""
    catalog, where = scope.catalog, parsed.tree.where
    checked = finish(parsed.check(catalog.schema))
    scope.fields |= checked.scope.fields
    size_factor = _UNTYPED_SIZE_FACTOR if checked.binder.has_untyped else 1.0
    implied = False
    if imply and not order and where is not None and catalog.ordered:
        order = implied_order(catalog, where)
        implied = bool(order)
    return Prepared(
        parsed,
        parsed.tree.parameters,
        checked.build,
        tuple((reader.path, descending) for reader, descending in order),
        sort_key(order),
        frozenset(scope.fields),
        implied,
        where is not None,
        bool(parsed.tree.order),
        tuple(checked.binder.null_tested),
        checked.binder.untyped_values,
        checked.binder.patterns,
        len(parsed.text) + int(size_factor * _TEST_BYTES * (checked.binder.size + len(order))),
        size_factor,
    )


def _count_values(values: Collection[Any]) -> int:
    """Through all their lists and dicts."""
    count, kinds = len(values), set(map(type, values)) if len(values) <= QUERY_VALUES else set()
    for value in () if kinds.isdisjoint(_CONTAINERS) else values:
        if count <= QUERY_VALUES and type(value) in _CONTAINERS:
            count += _count_values(value.values() if type(value) is dict else value) - bool(value)
    return count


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
