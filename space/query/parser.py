"""Text to syntax tree, by recursive descent.

A word is a keyword only where the grammar expects one, so a field may be called `order`, `group` or `count`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from space.query import syntax
from space.query.faults import Fault, shorten
from space.query.lexer import Token, tokenize
from space.query.syntax import EACH, RESERVED, Constant, Expression, Operand, Parameter, Path, Steps, Value
from space.wire.errors import TooLarge
from space.wire.limits import KIB, QUERY_DEPTH

T = TypeVar("T")

_OPERATORS = {"=": "=", "==": "=", "!=": "!=", "<>": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_WORD_CONSTANTS = {"NULL": None, "TRUE": True, "FALSE": False}
_FUNCTIONS = ("COUNT", "SUM", "MIN", "MAX", "AVG")
_AFTER_CONDITION = frozenset({"AND", "OR", ")", ";", "ORDER", "GROUP", "HAVING", "LIMIT", "OFFSET"})
_AFTER_FIELD = frozenset({*_OPERATORS, ".", "[", "IS", "IN", "BETWEEN", "LIKE", "ILIKE", "AND", "OR"})
_INTEGER_DIGITS = 40
"""Longer runs of digits are read as floats: turning them into integers takes quadratic time."""


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = tokenize(text)
        self._index = 0
        self._next = self._tokens[0]
        self._depth = 0
        self._parameters: list[Parameter] = []

    def query(self) -> syntax.Query:
        if self._next.word == "WHERE" and self._peek().kind != "end" and self._peek().word not in _AFTER_FIELD:
            self._advance()
        if self._next.word == "SELECT" and (self._peek().word == "*" or any(t.word == "FROM" for t in self._tokens)):
            raise Fault("only the part after WHERE belongs here; a whole SELECT goes to select()", self._next.at)
        where = None if self._next.kind == "end" or self._at_clause("ORDER") else self._expression()
        order = self._order()
        if self._next.word == "LIMIT":
            raise Fault("LIMIT belongs to select(); pass limit= to this call", self._next.at)
        self._end("a comma or the end of the query" if order else "AND, OR, ORDER BY or the end of the query")
        return syntax.Query(where, order, tuple(self._parameters))

    def select(self) -> syntax.Select:
        self._expect("SELECT")
        distinct = self._peek().word not in (",", "FROM", "AS", ".", "[") and self._accept("DISTINCT")
        at = self._next.at
        items = None if self._accept("*") else self._list(self._item)
        self._expect("FROM")
        names = [self._name("a type's name")]
        while self._accept("."):
            names.append(self._name("a type's name"))
        where = self._expression() if self._accept("WHERE") else None
        group = self._list(self._operand) if self._clause("GROUP") else ()
        having = self._expression() if self._accept("HAVING") else None
        order = self._order()
        limit = self._value("a number or ?") if self._accept("LIMIT") else None
        offset = self._value("a number or ?") if self._accept("OFFSET") else None
        self._end("WHERE, GROUP BY, HAVING, ORDER BY, LIMIT and OFFSET in that order, or the end of the query")
        parameters = tuple(self._parameters)
        return syntax.Select(
            at, distinct, items, ".".join(names), where, group, having, order, limit, offset, parameters
        )

    def lone_path(self) -> Steps:
        path = self._path("a field")
        if self._next.kind != "end":
            raise self._unexpected("the end of the path")
        return path.steps

    def _item(self) -> syntax.Item:
        if self._next.word == "FROM":
            raise self._unexpected("a field, an aggregate or *")
        source = self._reference("a field or an aggregate")
        return syntax.Item(source, self._name("a name") if self._accept("AS") else None)

    def _order(self) -> tuple[syntax.Ordering, ...]:
        return self._list(self._ordering) if self._clause("ORDER") else ()

    def _ordering(self) -> syntax.Ordering:
        by = self._operand()
        descending = not self._accept("ASC") and self._accept("DESC")
        if self._accept("NULLS") and not self._accept("LAST"):
            raise Fault("nulls always sort last", self._next.at)
        return syntax.Ordering(by, descending)

    def _expression(self) -> Expression:
        at = self._next.at
        alternatives = []
        while True:
            parts = [self._factor()]
            while self._accept("AND"):
                parts.append(self._factor())
            alternatives.append(parts[0] if len(parts) == 1 else syntax.And(parts[0].at, tuple(parts)))
            if not self._accept("OR"):
                return alternatives[0] if len(alternatives) == 1 else syntax.Or(at, tuple(alternatives))

    def _factor(self) -> Expression:
        if self._next.word not in ("NOT", "("):
            return self._test()
        opening = self._advance()
        self._depth += 1
        if self._depth > QUERY_DEPTH:
            raise TooLarge(f"a query may nest brackets and NOT at most {QUERY_DEPTH} levels deep")
        inner: Expression
        if opening.word == "NOT":
            inner = syntax.Not(opening.at, self._factor())
        else:
            inner = self._expression()
            self._expect(")", "AND, OR or a closing bracket")
        self._depth -= 1
        return inner

    def _test(self) -> Expression:
        left = self._operand()
        at = self._next.at
        if operator := _OPERATORS.get(self._next.word):
            self._advance()
            return syntax.Comparison(at, left, operator, self._operand())
        if self._accept("IS"):
            negated = self._accept("NOT")
            self._expect("NULL")
            return syntax.IsNull(at, left, negated)
        negated = self._accept("NOT")
        if self._accept("IN"):
            return syntax.In(at, left, self._members(), negated)
        if self._accept("BETWEEN"):
            low = self._operand()
            self._expect("AND")
            return syntax.Between(at, left, low, self._operand(), negated)
        if self._next.word in ("LIKE", "ILIKE"):
            ignore_case = self._advance().word == "ILIKE"
            pattern = self._value("a pattern in single quotes, or ?")
            escape = self._value("a character in single quotes, or ?") if self._accept("ESCAPE") else None
            return syntax.Like(at, left, pattern, escape, ignore_case, negated)
        if negated:
            raise self._unexpected("IN, BETWEEN, LIKE or ILIKE")
        if self._next.kind != "end" and self._next.word not in _AFTER_CONDITION:
            raise self._unexpected("a comparison such as =, <, IN, BETWEEN, LIKE or IS NULL")
        return syntax.Comparison(left.at, left, "=", Constant(left.at, True))

    def _members(self) -> tuple[Operand, ...] | Parameter:
        if self._next.word == "?":
            return self._parameter()
        self._expect("(", "a list in brackets, or ?")
        members = () if self._next.word == ")" else self._list(self._operand)
        self._expect(")", "a comma or a closing bracket")
        return members

    def _operand(self) -> Operand:
        if self._next.kind in ("name", "quoted") and self._next.word not in _WORD_CONSTANTS:
            return self._reference("a field or a value")
        return self._value("a field or a value")

    def _reference(self, expected: str) -> syntax.Reference:
        if self._next.kind != "name" or self._peek().word != "(":
            return self._path(expected)
        name = self._advance()
        if name.word not in _FUNCTIONS:
            raise Fault(f"there is no function {shorten(name.text)}; SELECT has count, sum, min, max and avg", name.at)
        self._advance()
        distinct = self._peek().word not in (")", ".", "[") and self._accept("DISTINCT")
        argument = None if name.word == "COUNT" and not distinct and self._accept("*") else self._path("a field")
        self._expect(")", "a closing bracket")
        return syntax.Aggregate(name.at, name.word.lower(), argument, distinct)

    def _path(self, expected: str) -> Path:
        at = self._next.at
        if self._next.word in RESERVED or self._at_clause("ORDER") or self._at_clause("GROUP"):
            raise self._unexpected(expected)
        steps: list[str | int | syntax.Each] = [self._name(expected)]
        while self._next.word in (".", "["):
            if len(steps) == QUERY_DEPTH:
                raise TooLarge(f"a path may be at most {QUERY_DEPTH} levels deep")
            steps.append(self._name("a field") if self._advance().word == "." else self._subscript())
        return Path(at, tuple(steps))

    def _subscript(self) -> str | int | syntax.Each:
        step: str | int | syntax.Each = EACH
        if not self._accept("*"):
            value = self._value("*, a position or a key")
            if not isinstance(value, Constant) or type(value.value) not in (int, str):
                raise Fault("expected *, a whole number or a key in single quotes", value.at)
            step = value.value
        self._expect("]")
        return step

    def _value(self, expected: str) -> Value:
        token = self._next
        if token.word == "?":
            return self._parameter()
        if token.kind == "text":
            return Constant(token.at, self._advance().text)
        if token.word in _WORD_CONSTANTS:
            return Constant(token.at, _WORD_CONSTANTS[self._advance().word])
        if token.kind == "bytes":
            try:
                return Constant(token.at, bytes.fromhex(self._advance().text))
            except ValueError:
                raise Fault("bytes are written as pairs of hexadecimal digits, as in x'00ff'", token.at) from None
        sign = self._advance().word if token.word in ("-", "+") else ""
        if self._next.kind != "number":
            raise self._unexpected("a number" if sign else expected)
        digits = self._advance().text
        whole = digits.isdigit() and len(digits) <= _INTEGER_DIGITS
        return Constant(token.at, int(sign + digits) if whole else float(sign + digits), sign + digits)

    def _parameter(self) -> Parameter:
        self._parameters.append(Parameter(self._advance().at, len(self._parameters)))
        return self._parameters[-1]

    def _name(self, expected: str) -> str:
        if self._next.kind not in ("name", "quoted"):
            raise self._unexpected(expected)
        return self._advance().text

    def _list(self, element: Callable[[], T]) -> tuple[T, ...]:
        elements = [element()]
        while self._accept(","):
            elements.append(element())
        return tuple(elements)

    def _at_clause(self, word: str) -> bool:
        return self._next.word == word and self._peek().word == "BY"

    def _clause(self, word: str) -> bool:
        found = self._accept(word)
        if found:
            self._expect("BY")
        return found

    def _end(self, expected: str) -> None:
        self._accept(";")
        if self._next.kind != "end":
            raise self._unexpected(expected)

    def _peek(self) -> Token:
        return self._tokens[min(self._index + 1, len(self._tokens) - 1)]

    def _advance(self) -> Token:
        """Never called at the end token."""
        token = self._next
        self._index += 1
        self._next = self._tokens[self._index]
        return token

    def _accept(self, word: str) -> bool:
        found = self._next.word == word
        if found:
            self._advance()
        return found

    def _expect(self, word: str, expected: str = "") -> None:
        if not self._accept(word):
            raise self._unexpected(expected or word)

    def _unexpected(self, expected: str) -> Fault:
        found = "the end of the query" if self._next.kind == "end" else repr(shorten(self._next.text))
        return Fault(f"expected {expected}, but found {found}", self._next.at)


def _cached(rule: Callable[[_Parser], T]) -> Callable[[str], T]:
    """Remembers many short texts and a few long ones, 2 Mi characters in all."""

    def parse(text: str) -> T:
        return rule(_Parser(text))

    short, long = lru_cache(1024)(parse), lru_cache(16)(parse)
    return lambda text: short(text) if len(text) <= KIB else long(text) if len(text) <= 64 * KIB else parse(text)


query_tree = _cached(_Parser.query)
select_tree = _cached(_Parser.select)
path_tree = _cached(_Parser.lone_path)
