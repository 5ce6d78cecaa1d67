"""Checks a condition's tree against the fields' kinds and the parameters, and turns it into one clause.

NOT is pushed down on the way: "is false" of a test is "is true" of its opposite, in three-valued logic too.
"""

from collections.abc import Callable, Sequence
from typing import Any

from space.query import clauses, syntax
from space.query.clauses import ALWAYS, NEVER, Clause
from space.query.coercion import ANY, NUMBER_KINDS, coerce, coerce_whole, describe, show
from space.query.columns import Reader
from space.query.faults import Fault, shorten
from space.query.keys import CONTAINERS
from space.query.like import Pattern
from space.query.syntax import Aggregate, Constant, Operand, Parameter, Path, Value

REFERENCES = (Path, Aggregate)

_OPPOSITE = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def checked_parameters(wanted: Sequence[Parameter], given: Sequence[Any], partial: bool) -> Sequence[Any]:
    """One value for each `?`. With `partial`, null stands in for those left out: it fits every place."""
    if len(given) == len(wanted):
        return given
    counts = f"the query has {len(wanted)} ? but got {len(given)} parameter{'' if len(given) == 1 else 's'}"
    if len(given) > len(wanted):
        raise Fault(f"{counts}; if {show(given[len(wanted)])} is a timeout or a limit, pass it as timeout= or limit=")
    if not partial:
        raise Fault(f"{counts}; this one has no value", wanted[len(given)].at)
    return [*given, *[None] * (len(wanted) - len(given))]


def value_of(node: Value, parameters: Sequence[Any]) -> Any:
    return node.value if isinstance(node, Constant) else parameters[node.index]


class Binder:
    def __init__(self, resolve: Callable[[syntax.Reference], Reader], parameters: Sequence[Any]) -> None:
        self._resolve = resolve
        self._parameters = parameters

    def clause(self, node: syntax.Expression, negated: bool = False) -> Clause:
        if isinstance(node, syntax.Comparison):
            return self._comparison(node.left, node.operator, node.right, negated)
        if isinstance(node, syntax.Not):
            return self.clause(node.part, not negated)
        if isinstance(node, (syntax.And, syntax.Or)):
            parts = []
            for part in node.parts:  # a comprehension would double the depth of the stack
                parts.append(self.clause(part, negated))
            return clauses.all_of(parts) if isinstance(node, syntax.And) != negated else clauses.any_of(parts)
        if isinstance(node, syntax.In):
            others = () if isinstance(node.items, Parameter) else node.items
        else:
            others = (node.low, node.high) if isinstance(node, syntax.Between) else ()
        if any(isinstance(other, REFERENCES) for other in others):
            assert isinstance(node, (syntax.In, syntax.Between))
            return self._spelled_out(node, others, negated != node.negated)
        return self._about(node.left, negated, lambda reader: self._test(reader, node, negated != node.negated))

    def _about(self, subject: Operand, negated: bool, build: Callable[[Reader], Clause]) -> Clause:
        """Applies a test of one value to its subject: a field, each element of a list, or a value known now."""
        if not isinstance(subject, REFERENCES):
            value = value_of(subject, self._parameters)
            coerce_whole(ANY, value, "a parameter", subject.at)
            return ALWAYS if build(Reader("the value", "", ANY, lambda _: value)).matches(None) else NEVER
        reader = self._resolve(subject)
        if reader.many:
            return clauses.over_elements(reader, build(reader.element), every=negated)
        return build(reader)

    def _comparison(self, left: Operand, symbol: str, right: Operand, negated: bool) -> Clause:
        if isinstance(right, REFERENCES) and not isinstance(left, REFERENCES):
            left, symbol, right = right, _MIRRORED[symbol], left
        if negated:
            symbol = _OPPOSITE[symbol]
        if isinstance(right, REFERENCES):
            assert isinstance(left, REFERENCES)
            return self._two_fields(left, symbol, right, negated)
        other = right
        return self._about(left, negated, lambda reader: self._compare(reader, symbol, other))

    def _compare(self, reader: Reader, symbol: str, other: Value) -> Clause:
        equality = symbol in ("=", "!=")
        if equality and (reader.dynamic or not reader.scalar):
            value = value_of(other, self._parameters)
            if isinstance(value, CONTAINERS) or (value is None and not reader.scalar):
                whole = coerce_whole(reader.kind, value, reader.path, other.at)
                return clauses.compare_whole(reader, whole, symbol == "!=")
        return clauses.compare(reader, symbol, self._coerced(reader, other, equality))

    def _coerced(self, reader: Reader, node: Operand, equality: bool) -> Any:
        assert not isinstance(node, REFERENCES)
        reader.require_scalar(node.at)
        value = value_of(node, self._parameters)
        if reader.kind.name == "decimal" and isinstance(node, Constant) and node.digits:
            value = node.digits
        return coerce(reader.kind, value, reader.path, node.at, equality=equality)

    def _two_fields(self, first: syntax.Reference, symbol: str, second: syntax.Reference, negated: bool) -> Clause:
        left, right = self._resolve(first), self._resolve(second)
        left.require_scalar(first.at)
        right.require_scalar(second.at)
        names = {left.kind.name, right.kind.name}
        if len(names) == 2 and "any" not in names and not names <= NUMBER_KINDS:
            raise Fault(
                f"{shorten(left.path)} is {describe(left.kind)} and cannot be compared with "
                f"{shorten(right.path)}, which is {describe(right.kind)}",
                second.at,
            )
        if right.many:
            if left.many:
                raise Fault("only one side of a comparison may have [*]", second.at)
            left, symbol, right = right, _MIRRORED[symbol], left
        return clauses.compare_fields(left, symbol, right, every=negated)

    def _spelled_out(self, node: syntax.In | syntax.Between, others: Sequence[Operand], negated: bool) -> Clause:
        """IN or BETWEEN with fields among its values, as the comparisons that it stands for."""
        if isinstance(node.left, REFERENCES) and self._resolve(node.left).many:
            raise Fault("after a path with [*], IN and BETWEEN take values, not fields", node.at)
        symbols = (">=", "<=") if isinstance(node, syntax.Between) else ("=",) * len(others)
        parts = [self._comparison(node.left, symbol, other, negated) for symbol, other in zip(symbols, others)]
        return clauses.all_of(parts) if isinstance(node, syntax.Between) != negated else clauses.any_of(parts)

    def _test(
        self, reader: Reader, node: syntax.In | syntax.Between | syntax.Like | syntax.IsNull, negated: bool
    ) -> Clause:
        if isinstance(node, syntax.IsNull):
            return clauses.is_null(reader, negated)
        reader.require_scalar(node.left.at)
        if isinstance(node, syntax.In):
            return (clauses.not_among if negated else clauses.among)(reader, self._members(reader, node.items))
        if isinstance(node, syntax.Like):
            return self._like(reader, node, negated)
        low, high = self._coerced(reader, node.low, False), self._coerced(reader, node.high, False)
        if negated:
            return clauses.any_of([clauses.compare(reader, "<", low), clauses.compare(reader, ">", high)])
        return clauses.all_of([clauses.compare(reader, ">=", low), clauses.compare(reader, "<=", high)])

    def _members(self, reader: Reader, items: tuple[Operand, ...] | Parameter) -> list[Any]:
        if not isinstance(items, Parameter):
            if len(items) == 1 and isinstance(items[0], Parameter):
                value = value_of(items[0], self._parameters)
                if isinstance(value, (list, tuple)):
                    raise Fault("to pass a collection, write IN ? without brackets", items[0].at)
            return [self._coerced(reader, item, True) for item in items]
        collection = value_of(items, self._parameters)
        if collection is None:
            return [None]
        if not isinstance(collection, (list, tuple, set, frozenset)):
            raise Fault(f"IN ? takes a list, tuple or set, not {show(collection)}", items.at)
        return [coerce(reader.kind, member, reader.path, items.at, equality=True) for member in collection]

    def _like(self, reader: Reader, node: syntax.Like, negated: bool) -> Clause:
        if reader.kind.name not in ("str", "any"):
            raise Fault(f"LIKE needs text, and {shorten(reader.path)} is {describe(reader.kind)}", node.left.at)
        pattern = self._text(node.pattern, "a pattern")
        escape = None if node.escape is None else self._text(node.escape, "ESCAPE")
        if node.escape is not None and escape is not None and len(escape) != 1:
            raise Fault(f"ESCAPE takes one character, not {show(escape)}", node.escape.at)
        if pattern is None or (node.escape is not None and escape is None):
            return clauses.impossible(reader)
        return clauses.like(reader, Pattern(pattern, escape, node.ignore_case, node.pattern.at), negated)

    def _text(self, node: Value, what: str) -> str | None:
        value = value_of(node, self._parameters)
        if value is not None and type(value) is not str:
            raise Fault(f"{what} must be text, not {show(value)}", node.at)
        return value
