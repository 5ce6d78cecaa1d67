"""Checks a condition's tree against the fields' kinds, once, and gives what builds its clause from any parameters.

NOT is pushed down on the way: "is false" of a test is "is true" of its opposite, in three-valued logic too.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

from space.query import clauses, syntax
from space.query.clauses import ALWAYS, NEVER, Clause
from space.query.coercion import ANY, NUMBER_KINDS, coerce, coerce_whole, describe, show
from space.query.columns import Reader, itself
from space.query.faults import Fault, shorten
from space.query.keys import CONTAINERS
from space.query.like import Pattern
from space.query.syntax import Aggregate, Constant, Operand, Parameter, Path, Value

REFERENCES = (Path, Aggregate)

Parameters = Sequence[Any]
Build = Callable[[Parameters], Clause]
_Given = Callable[[Parameters], Any]

_OPPOSITE = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_A_VALUE = Reader("the value", "", ANY, itself)


def miscounted(wanted: Sequence[Parameter], given: Parameters) -> Fault:
    counts = f"the query has {len(wanted)} ? but got {len(given)} parameter{'' if len(given) == 1 else 's'}"
    if len(given) > len(wanted):
        return Fault(f"{counts}; if {show(given[len(wanted)])} is a timeout or a limit, pass it as timeout= or limit=")
    return Fault(f"{counts}; this one has no value", wanted[len(given)].at)


def value_of(node: Value, parameters: Parameters) -> Any:
    return node.value if isinstance(node, Constant) else parameters[node.index]


class Binder:
    def __init__(self, resolve: Callable[[syntax.Reference], Reader]) -> None:
        self._find_reader = resolve
        self._readers: dict[str, Reader] = {}
        self._parameters_met = 0

    def build(self, node: syntax.Expression, negated: bool = False) -> Build:
        """A part without parameters is built here and now."""
        met = self._parameters_met
        if isinstance(node, syntax.Comparison):
            build = self._comparison(node.left, node.operator, node.right, negated)
        elif isinstance(node, syntax.Not):
            return self.build(node.part, not negated)
        elif isinstance(node, (syntax.And, syntax.Or)):
            parts = []
            for part in self._gathered(node.parts) if isinstance(node, syntax.Or) else node.parts:
                parts.append(self.build(part, negated))  # a comprehension would double the depth of the stack
            build = self._joined(parts, isinstance(node, syntax.And) != negated)
        else:
            build = self._other_test(node, negated)
        if self._parameters_met > met:
            return build
        clause = build(())
        return lambda _: clause

    def _gathered(self, alternatives: Sequence[syntax.Expression]) -> Iterator[syntax.Expression]:
        """A run of `field = constant` becomes one IN, which needs no clause for each."""
        for steps, run in groupby(alternatives, _equated_path):
            tests: list[Any] = list(run)
            if steps is not None and len(tests) > 1 and self._resolve(tests[0].left).scalar:
                yield syntax.In(tests[0].at, tests[0].left, tuple(map(attrgetter("right"), tests)), False)
            else:
                yield from tests

    def _joined(self, parts: list[Build], conjunction: bool) -> Build:
        if len(parts) == 1:
            return parts[0]
        join, readers = clauses.all_of if conjunction else clauses.any_of, self._readers

        def build(parameters: Parameters) -> Clause:
            built = []
            for part in parts:
                built.append(part(parameters))
            return join(built, readers)

        return build

    def _resolve(self, node: syntax.Reference) -> Reader:
        reader = self._find_reader(node)
        self._readers[reader.path] = reader
        return reader

    def _given(self, node: Operand, reader: Reader = _A_VALUE) -> _Given:
        if isinstance(node, Parameter):
            self._parameters_met += 1
            return itemgetter(node.index)
        assert isinstance(node, Constant)
        value = node.digits if node.digits and reader.kind.name == "decimal" else node.value
        return lambda _: value

    def _about(self, subject: Operand, negated: bool, test_of: Callable[[Reader], Build]) -> Build:
        """Applies a test of one value to its subject: a field, each element of a list, or a value that is given."""
        if isinstance(subject, REFERENCES):
            reader = self._resolve(subject)
            if not reader.many:
                return test_of(reader)
            of_element = test_of(reader.element)
            return lambda parameters: clauses.over_elements(reader, of_element(parameters), every=negated)
        given, test = self._given(subject), test_of(_A_VALUE)

        def build(parameters: Parameters) -> Clause:
            value = given(parameters)
            coerce_whole(ANY, value, "a parameter", subject.at)
            return ALWAYS if test(parameters).matches(value) else NEVER

        return build

    def _comparison(self, left: Operand, symbol: str, right: Operand, negated: bool) -> Build:
        if isinstance(right, REFERENCES) and not isinstance(left, REFERENCES):
            left, symbol, right = right, _MIRRORED[symbol], left
        if negated:
            symbol = _OPPOSITE[symbol]
        if isinstance(right, REFERENCES):
            assert isinstance(left, REFERENCES)
            clause = self._two_fields(left, symbol, right, negated)
            return lambda _: clause
        return self._about(left, negated, lambda reader: self._compare(reader, symbol, right))

    def _compare(self, reader: Reader, symbol: str, other: Operand) -> Build:
        given, equality = self._given(other, reader), symbol in ("=", "!=")

        def build(parameters: Parameters) -> Clause:
            value = given(parameters)
            if type(value) not in reader.unchanged_types:
                is_whole = isinstance(value, CONTAINERS) or (value is None and not reader.scalar)
                if is_whole and equality and (reader.dynamic or not reader.scalar):
                    whole = coerce_whole(reader.kind, value, reader.path, other.at)
                    return clauses.compare_whole(reader, whole, symbol == "!=")
                reader.require_scalar(other.at)
                value = coerce(reader.kind, value, reader.path, other.at, equality=equality)
            return clauses.compare(reader, symbol, value)

        return build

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

    def _other_test(self, node: syntax.In | syntax.Between | syntax.Like | syntax.IsNull, negated: bool) -> Build:
        if isinstance(node, syntax.In):
            others = () if isinstance(node.items, Parameter) else node.items
        else:
            others = (node.low, node.high) if isinstance(node, syntax.Between) else ()
        opposite = negated != node.negated
        if set(map(type, others)).isdisjoint(REFERENCES):
            return self._about(node.left, negated, lambda reader: self._test(reader, node, opposite))
        # With fields among its values, IN or BETWEEN becomes the comparisons that it stands for.
        if isinstance(node.left, REFERENCES) and self._resolve(node.left).many:
            raise Fault("after a path with [*], IN and BETWEEN take values, not fields", node.at)
        symbols = (">=", "<=") if isinstance(node, syntax.Between) else ("=",) * len(others)
        parts = [self._comparison(node.left, symbol, other, opposite) for symbol, other in zip(symbols, others)]
        return self._joined(parts, isinstance(node, syntax.Between) != opposite)

    def _test(
        self, reader: Reader, node: syntax.In | syntax.Between | syntax.Like | syntax.IsNull, negated: bool
    ) -> Build:
        if isinstance(node, syntax.IsNull):
            return lambda _: clauses.is_null(reader, negated)
        reader.require_scalar(node.left.at)
        if isinstance(node, syntax.In):
            among = clauses.not_among if negated else clauses.among
            items = node.items
            members = self._collection(reader, items) if isinstance(items, Parameter) else self._listed(reader, items)
            return lambda parameters: among(reader, members(parameters))
        if isinstance(node, syntax.Like):
            return self._like(reader, node, negated)
        above, below = ("<", ">") if negated else (">=", "<=")
        ends = [self._compare(reader, above, node.low), self._compare(reader, below, node.high)]
        join, readers = clauses.any_of if negated else clauses.all_of, {reader.path: reader}
        return lambda parameters: join([end(parameters) for end in ends], readers)

    def _collection(self, reader: Reader, node: Parameter) -> _Given:
        given = self._given(node)

        def members(parameters: Parameters) -> Any:
            collection = given(parameters)
            if collection is None:
                return [None]
            if not isinstance(collection, (list, tuple, set, frozenset)):
                raise Fault(f"IN ? takes a list, tuple or set, not {show(collection)}", node.at)
            if reader.unchanged_types.issuperset(map(type, collection)):
                return collection
            return [coerce(reader.kind, member, reader.path, node.at, equality=True) for member in collection]

        return members

    def _listed(self, reader: Reader, items: Sequence[Any]) -> _Given:
        """The items are constants and parameters."""
        self._parameters_met += Parameter in map(type, items)
        unchanged, by_digits = reader.unchanged_types, reader.kind.name == "decimal"

        def members(parameters: Parameters) -> list[Any]:
            found = []
            for item in items:
                is_constant = type(item) is Constant
                value = item.value if is_constant else parameters[item.index]
                if type(value) not in unchanged:
                    if len(items) == 1 and isinstance(value, (list, tuple)):
                        raise Fault("to pass a collection, write IN ? without brackets", item.at)
                    if by_digits and is_constant and item.digits:
                        value = item.digits
                    value = coerce(reader.kind, value, reader.path, item.at, equality=True)
                found.append(value)
            return found

        return members

    def _like(self, reader: Reader, node: syntax.Like, negated: bool) -> Build:
        if reader.kind.name not in ("str", "any"):
            raise Fault(f"LIKE needs text, and {shorten(reader.path)} is {describe(reader.kind)}", node.left.at)
        self._parameters_met += isinstance(node.pattern, Parameter) or isinstance(node.escape, Parameter)

        def build(parameters: Parameters) -> Clause:
            pattern = _text(node.pattern, parameters, "a pattern")
            escape = None if node.escape is None else _text(node.escape, parameters, "ESCAPE")
            if node.escape is not None and escape is not None and len(escape) != 1:
                raise Fault(f"ESCAPE takes one character, not {show(escape)}", node.escape.at)
            if pattern is None or (node.escape is not None and escape is None):
                return clauses.impossible(reader)
            return clauses.like(reader, Pattern(pattern, escape, node.ignore_case, node.pattern.at), negated)

        return build


def _equated_path(node: syntax.Expression) -> syntax.Steps | None:
    if type(node) is syntax.Comparison and node.operator == "=" and type(node.right) is Constant:
        return node.left.steps if type(node.left) is Path else None
    return None


def _text(node: Value, parameters: Parameters, what: str) -> str | None:
    value = value_of(node, parameters)
    if value is not None and type(value) is not str:
        raise Fault(f"{what} must be text, not {show(value)}", node.at)
    return value
