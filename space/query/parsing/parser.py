"""Text to syntax tree, by recursive descent.

A word is a keyword only where the grammar expects one, so a field may be called `order`, `group` or `count`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from space.query.cost import Work
from space.query.parsing import syntax
from space.query.parsing.faults import Fault, shorten
from space.query.parsing.lexer import INTEGER_DIGITS, TokenKind, about_stray, kind_of, members_of, tokenize, unquoted
from space.query.parsing.syntax import EACH, RESERVED, Constant, Expression, Operand, Parameter, Path, Steps, Value
from space.wire.errors import TooLarge
from space.wire.limits import NAME_CHARS, QUERY_COLUMNS, QUERY_DEPTH

T = TypeVar("T")

_OPERATORS = {"=": "=", "==": "=", "!=": "!=", "<>": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_WORD_CONSTANTS = {"NULL": None, "TRUE": True, "FALSE": False}
_FUNCTIONS = ("COUNT", "SUM", "MIN", "MAX", "AVG")
_AFTER_CONDITION = frozenset({"AND", "OR", ")", ";", "ORDER", "GROUP", "HAVING", "LIMIT", "OFFSET"})
_AFTER_FIELD = frozenset({*_OPERATORS, ".", "[", "IS", "IN", "BETWEEN", "LIKE", "ILIKE", "AND", "OR"})
_TOKENS_PER_PAUSE = 1000
_TOKEN_MICROS = 1.0
_MEMBER_MICROS = 0.3


class _Parser:
    def __init__(self, text: str) -> None:
        self._texts, self._words = tokenize(text)
        self._index = self._paused_at = 0
        self._word = self._words[0]
        """The next token, in capitals."""
        self._plain_fields: dict[str, Steps] = {}
        """The names that were already parsed as a field, so that a repeat costs one lookup."""
        self._depth = 0
        self._parameters: list[Parameter] = []

    def query(self) -> Work[syntax.QueryTree]:
        if self._word == "WHERE" and self._texts[1] and self._peek() not in _AFTER_FIELD:
            self._advance()
        if self._word == "SELECT" and (self._peek() == "*" or "FROM" in self._words):
            raise Fault("only the part after WHERE belongs here; a whole SELECT goes to select()", self._index)
        lone_limit = self._word == "LIMIT" and (self._peek().isdigit() or self._peek() == "?")
        has_condition = not (self._kind() == "end" or self._at_clause("ORDER") or lone_limit)
        where = (yield from self._expression()) if has_condition else None
        order = self._by("ORDER", self._ordering)
        if self._word == "LIMIT":
            raise Fault("LIMIT belongs to select(); pass limit= to this call", self._index)
        self._end("a comma or the end of the query" if order else "AND, OR, ORDER BY or the end of the query")
        return syntax.QueryTree(where, order, tuple(self._parameters))

    def select(self) -> Work[syntax.SelectTree]:
        self._expect("SELECT")
        distinct = self._peek() not in (",", "FROM", "AS", ".", "[") and self._accept("DISTINCT")
        at = self._index
        items = None if self._accept("*") else self._list(self._item)
        self._expect("FROM")
        names = [self._name("a type's name")]
        while self._accept("."):
            names.append(self._name("a type's name"))
        where = (yield from self._expression()) if self._accept("WHERE") else None
        group = self._by("GROUP", self._operand)
        having = (yield from self._expression()) if self._accept("HAVING") else None
        order = self._by("ORDER", self._ordering)
        limit = self._value("a number or ?") if self._accept("LIMIT") else None
        offset = self._value("a number or ?") if self._accept("OFFSET") else None
        self._end("WHERE, GROUP BY, HAVING, ORDER BY, LIMIT and OFFSET in that order, or the end of the query")
        parameters = tuple(self._parameters)
        return syntax.SelectTree(
            at, distinct, items, ".".join(names), where, group, having, order, limit, offset, parameters
        )

    def lone_path(self) -> Steps:
        path = self._path("a field")
        if self._kind() != "end":
            raise self._unexpected("the end of the path")
        return path.steps

    def _item(self) -> syntax.SelectItem:
        if self._word == "FROM":
            raise self._unexpected("a field, an aggregate or *")
        source = self._reference("a field or an aggregate")
        return syntax.SelectItem(source, self._name("a name") if self._accept("AS") else None)

    def _ordering(self) -> syntax.Ordering:
        by = self._operand()
        descending = not self._accept("ASC") and self._accept("DESC")
        if self._accept("NULLS") and not self._accept("LAST"):
            raise Fault("nulls always sort last", self._index)
        return syntax.Ordering(by, descending)

    def _expression(self) -> Work[Expression]:
        at = self._index
        alternatives = []
        while True:
            term = yield from self._factor()
            if self._word == "AND":
                parts = [term]
                while self._accept("AND"):
                    parts.append((yield from self._factor()))
                term = syntax.And(term.at, tuple(parts))
            alternatives.append(term)
            if not self._accept("OR"):
                return alternatives[0] if len(alternatives) == 1 else syntax.Or(at, tuple(alternatives))

    def _factor(self) -> Work[Expression]:
        if self._index > self._paused_at + _TOKENS_PER_PAUSE:
            yield self._pause()
        if self._word not in ("NOT", "("):
            return (yield from self._test())
        at, is_not = self._index, self._word == "NOT"
        self._advance()
        self._depth += 1
        if self._depth > QUERY_DEPTH:
            raise TooLarge(f"a query may nest brackets and NOT at most {QUERY_DEPTH} levels deep")
        inner: Expression
        if is_not:
            inner = syntax.Not(at, (yield from self._factor()))
        else:
            inner = yield from self._expression()
            self._expect(")", "AND, OR or a closing bracket")
        self._depth -= 1
        return inner

    def _test(self) -> Work[Expression]:
        left = self._operand()
        at = self._index
        if operator := _OPERATORS.get(self._word):
            self._advance()
            return syntax.Comparison(at, left, operator, self._operand())
        if self._accept("IS"):
            negated = self._accept("NOT")
            if not (missing := self._accept("MISSING")):
                self._expect("NULL", "NULL or MISSING")
            return syntax.IsNull(at, left, negated, missing)
        negated = self._accept("NOT")
        if self._accept("IN"):
            return syntax.In(at, left, (yield from self._members()), negated)
        if self._accept("BETWEEN"):
            low = self._operand()
            self._expect("AND")
            return syntax.Between(at, left, low, self._operand(), negated)
        if self._word in ("LIKE", "ILIKE"):
            ignore_case = self._advance().upper() == "ILIKE"
            pattern = self._value("a pattern in single quotes, or ?")
            escape = self._value("a character in single quotes, or ?") if self._accept("ESCAPE") else None
            return syntax.Like(at, left, pattern, escape, ignore_case, negated)
        if negated:
            raise self._unexpected("IN, BETWEEN, LIKE or ILIKE")
        if self._kind() != "end" and self._word not in _AFTER_CONDITION:
            raise self._unexpected("a comparison such as =, <, IN, BETWEEN, LIKE or IS NULL")
        return syntax.Comparison(left.at, left, "=", Constant(left.at, True))

    def _members(self) -> Work[tuple[Operand, ...] | Value]:
        if self._word == "?":
            return self._parameter()
        if self._kind() == "list":
            listed = Constant(self._index, members_of(self._advance()))
            yield _MEMBER_MICROS * len(listed.value)
            return listed
        self._expect("(", "a list in brackets, or ?")
        members = [] if self._word == ")" else [self._operand()]
        while self._accept(","):
            members.append(self._operand())
            if self._index > self._paused_at + _TOKENS_PER_PAUSE:
                yield self._pause()
        self._expect(")", "a comma or a closing bracket")
        return tuple(members)

    def _pause(self) -> float:
        tokens, self._paused_at = self._index - self._paused_at, self._index
        return tokens * _TOKEN_MICROS

    def _operand(self) -> Operand:
        """Long conditions are mostly whole numbers and repeated fields, so those two have a fast path."""
        index = self._index
        text, following = self._texts[index], self._words[index + 1]
        if text.isdecimal() and text.isascii() and len(text) <= INTEGER_DIGITS:
            self._index, self._word = index + 1, following
            return Constant(index, int(text), text)
        if following in _OPERATORS and text in self._plain_fields:
            self._index, self._word = index + 1, following
            return Path(index, self._plain_fields[text], text[0] == '"')
        if kind_of(text) not in ("name", "quoted") or self._word in _WORD_CONSTANTS:
            return self._value("a field or a value")
        reference = self._reference("a field or a value")
        if isinstance(reference, Path) and len(reference.steps) == 1:
            self._plain_fields[text] = reference.steps
        return reference

    def _reference(self, expected: str) -> syntax.Reference:
        if self._kind() != "name" or self._peek() != "(":
            return self._path(expected)
        at, function = self._index, self._word
        name = self._advance()
        if function not in _FUNCTIONS:
            raise Fault(f"there is no function {shorten(name)}; SELECT has count, sum, min, max and avg", at)
        self._advance()
        distinct = self._peek() not in (")", ".", "[") and self._accept("DISTINCT")
        argument = None if function == "COUNT" and not distinct and self._accept("*") else self._path("a field")
        self._expect(")", "a closing bracket")
        return syntax.Aggregate(at, function.lower(), argument, distinct)

    def _path(self, expected: str) -> Path:
        at = self._index
        if self._word in RESERVED or self._at_clause("ORDER") or self._at_clause("GROUP"):
            raise self._unexpected(expected)
        steps: list[str | int | syntax.Each] = [self._name(expected)]
        while self._word in (".", "["):
            if len(steps) == QUERY_DEPTH:
                raise TooLarge(f"a path may be at most {QUERY_DEPTH} levels deep")
            steps.append(self._name("a field") if self._advance() == "." else self._subscript())
        return Path(at, tuple(steps), self._texts[at][0] == '"')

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
        at, kind, word = self._index, self._kind(), self._word
        if kind == "text":
            return Constant(at, unquoted(self._advance()))
        if word == "?":
            return self._parameter()
        if word in _WORD_CONSTANTS:
            self._advance()
            return Constant(at, _WORD_CONSTANTS[word])
        if kind == "bytes":
            try:
                return Constant(at, bytes.fromhex(unquoted(self._advance())))
            except ValueError:
                raise Fault("bytes are written as pairs of hexadecimal digits, as in x'00ff'", at) from None
        sign = self._advance() if word in ("-", "+") else ""
        if self._kind() != "number":
            raise self._unexpected("a number" if sign else expected)
        digits = self._advance()
        whole = digits.isdigit() and len(digits) <= INTEGER_DIGITS
        return Constant(at, int(sign + digits) if whole else float(sign + digits), sign + digits)

    def _parameter(self) -> Parameter:
        self._parameters.append(Parameter(self._index, len(self._parameters)))
        self._advance()
        return self._parameters[-1]

    def _name(self, expected: str) -> str:
        if self._kind() not in ("name", "quoted"):
            raise self._unexpected(expected)
        return unquoted(self._advance())

    def _list(self, element: Callable[[], T]) -> tuple[T, ...]:
        elements = [element()]
        while self._accept(","):
            elements.append(element())
            if len(elements) > QUERY_COLUMNS:
                raise TooLarge(f"a SELECT, GROUP BY or ORDER BY has at most {QUERY_COLUMNS:,} items")
        return tuple(elements)

    def _at_clause(self, word: str) -> bool:
        return self._word == word and self._peek() == "BY"

    def _by(self, word: str, element: Callable[[], T]) -> tuple[T, ...]:
        if not self._accept(word):
            return ()
        self._expect("BY")
        return self._list(element)

    def _end(self, expected: str) -> None:
        self._accept(";")
        if self._kind() != "end":
            raise self._unexpected(expected)

    def _kind(self) -> TokenKind:
        return kind_of(self._texts[self._index])

    def _peek(self) -> str:
        """The token after `_word`, in capitals."""
        return self._words[self._index + 1]

    def _advance(self) -> str:
        """Consume a token, and return it as written. Never called at the end of the text."""
        index = self._index = self._index + 1
        self._word = self._words[index]
        return self._texts[index - 1]

    def _accept(self, word: str) -> bool:
        if self._word != word:
            return False
        index = self._index = self._index + 1
        self._word = self._words[index]
        return True

    def _expect(self, word: str, expected: str = "") -> None:
        if not self._accept(word):
            raise self._unexpected(expected or word)

    def _unexpected(self, expected: str) -> Fault:
        if self._kind() == "stray":
            return Fault(about_stray(self._texts[self._index]), self._index)
        found = "the end of the query" if self._kind() == "end" else repr(shorten(unquoted(self._texts[self._index])))
        return Fault(f"expected {expected}, but found {found}", self._index)


def parse(text: str, is_select: bool) -> Work[syntax.QueryTree | syntax.SelectTree]:
    parser = _Parser(text)
    yield len(text) * _TOKEN_MICROS / 10
    return (yield from parser.select() if is_select else parser.query())


@lru_cache(1024)
def _cached_path(text: str) -> Steps:
    return _Parser(text).lone_path()


def parse_path(text: str) -> Steps:
    return _cached_path(text) if len(text) <= NAME_CHARS else _Parser(text).lone_path()
