"""Prepares a query's text or template once for a type, and binds it to each call's parameters."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from space.query.bound import Bound
from space.query.clauses import ALWAYS
from space.query.coercion import show
from space.query.columns import reader_of
from space.query.cost import finish
from space.query.ordering import Order, explicit_order, implied_order, sort_key
from space.query.parsed import Parsed
from space.query.parsing import syntax
from space.query.parsing.faults import NOWHERE, Fault
from space.query.parsing.lexer import too_many_values
from space.query.parsing.syntax import Parameters
from space.query.paths import path_steps
from space.query.times import time_mismatches
from space.wire.codec.schema import Schema
from space.wire.errors import TooLarge
from space.wire.limits import PATTERN_CHARS, QUERY_COLUMNS, QUERY_VALUES

_TEST_BYTES = 1000
_VALUE_BYTES = 115
_UNTYPED_SIZE_FACTOR = 1.8
_CONTAINERS = frozenset({list, tuple, dict})


class Prepared:
    """A query that was checked against a type: all of a `Bound` that does not depend on the parameters' values."""

    def __init__(self, parsed: Parsed, schema: Schema, order: Order, imply: bool) -> None:
        """With `imply`, and no `order`, a range on an ordered field sets the order."""
        tree, binder = parsed.tree, finish(parsed.check(schema))
        if imply and not order and tree.where is not None and schema.ordered:
            order = implied_order(schema, tree.where)
        self.parsed = parsed
        self.parameters = tree.parameters
        self.has_condition = tree.where is not None
        self.has_order_by = bool(tree.order)
        self.order = tuple((reader.path, descending) for reader, descending in order)
        self.sort_key = sort_key(order)
        tested = binder.readers.values()
        self.fields = frozenset([reader.field for reader in tested] + [reader.field for reader, _ in order])
        self.null_tested = tuple(binder.null_tested)
        """The untyped paths that pass a test by being null, as a misspelt one would."""
        self._binder = binder
        self._order_is_implied = bool(order) and not tree.order
        self._size_factor = _UNTYPED_SIZE_FACTOR if any(reader.dynamic for reader in tested) else 1.0
        self.bytes = len(parsed.text) + int(self._size_factor * _TEST_BYTES * (binder.size + len(order)))

    def bind(self, parameters: Parameters, partial: bool = False) -> Bound:
        """`partial` only checks the query, and lets parameters be missing."""
        binder = self._binder
        try:
            if len(parameters) != len(self.parameters):
                missing = len(self.parameters) - len(parameters)
                if missing < 0 or not partial:
                    raise _miscounted(self.parameters, parameters)
                parameters = [*parameters, *[None] * missing]  # null fits every place
            is_flat = _CONTAINERS.isdisjoint(map(type, parameters))
            values = len(parameters) if is_flat else _count_values(parameters)
            if not is_flat and values > QUERY_VALUES:
                raise too_many_values()
            if binder.patterns and sum(len(str(parameters[at])) for at in binder.patterns) > PATTERN_CHARS:
                raise TooLarge(f"a query's LIKE patterns are limited to {PATTERN_CHARS:,} characters in all")
            clause = binder.build(parameters)
        except Fault as fault:
            raise fault.shown_in(self.parsed.text) from None
        return Bound(
            None if clause is ALWAYS else clause.matches,
            clause.conditions,
            clause.exact,
            self.order,
            self.sort_key,
            self.fields,
            self._order_is_implied,
            time_mismatches(binder.untyped_values, parameters, self.parsed.text) if binder.untyped_values else (),
            clause,
            int(self._size_factor * (_TEST_BYTES * len(parameters) + _VALUE_BYTES * values)),
        )


Outline = str | tuple[tuple[Any, bool], ...] | None
"""A query without its values: its text, or a template's keys, each with whether it asks for null."""


def split_template(template: Mapping[str, Any], parameters: Parameters) -> tuple[Outline, Parameters]:
    """A template's outline, and the values to bind the outline to."""
    if parameters:
        raise _miscounted((), parameters)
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
    if not isinstance(parsed, Parsed):
        parsed = Parsed("", _template_tree(schema, parsed or ()))
    try:
        order = explicit_order([(reader_of(schema, term.by), term) for term in parsed.tree.order])
        return Prepared(parsed, schema, order if ordered else [], imply=ordered)
    except Fault as fault:
        raise fault.shown_in(parsed.text) from None


def _miscounted(wanted: Sequence[syntax.Parameter], given: Parameters) -> Fault:
    counts = f"the query has {len(wanted)} ? but got {len(given)} parameter{'' if len(given) == 1 else 's'}"
    if len(given) > len(wanted):
        return Fault(f"{counts}; if {show(given[len(wanted)])} is a timeout or a limit, pass it as timeout= or limit=")
    return Fault(f"{counts}; this one has no value", wanted[len(given)].at)


def _count_values(values: Collection[Any]) -> int:
    """Count values, with those inside lists and dicts. Stops soon after `QUERY_VALUES`."""
    count, kinds = len(values), set(map(type, values)) if len(values) <= QUERY_VALUES else set()
    for value in () if kinds.isdisjoint(_CONTAINERS) else values:
        if count <= QUERY_VALUES and type(value) in _CONTAINERS:
            count += _count_values(value.values() if type(value) is dict else value) - bool(value)
    return count


def _template_tree(schema: Schema, keys: tuple[tuple[Any, bool], ...]) -> syntax.QueryTree:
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
    return syntax.QueryTree(syntax.And(NOWHERE, tuple(tests)) if tests else None, (), tuple(parameters))
