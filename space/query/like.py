"""LIKE patterns, matched without backtracking.

A pattern is pieces of fixed length between `%` signs. The leftmost place where a piece fits is always as good as any
later one, so each piece is searched for once.
"""

import re
import sys
from collections.abc import Callable

from space.query.cost import PAUSE_MICROS, Cost, Work
from space.query.parsing.faults import Fault
from space.wire.errors import TooLarge
from space.wire.limits import PATTERN_CHARS

_Piece = list[str | None]
"""Characters, with None for `_`."""

_FIND_MICROS = 0.002
"""For each character that `str.find` passes."""
_COMPARISON_MICROS = 0.004
"""For each character of a piece, at each place where a regular expression tries it."""


class LikePattern:
    """A compiled LIKE pattern, with the prefix that an ordered index can search for."""

    def __init__(self, text: str, escape: str | None, ignore_case: bool, at: int) -> None:
        if len(text) > PATTERN_CHARS:
            raise TooLarge(f"a LIKE pattern is limited to {PATTERN_CHARS:,} characters")
        pieces = _split(text, escape, at)
        first = pieces[0]
        fixed = first[: first.index(None)] if None in first else first
        self.prefix = "" if ignore_case else _literal(fixed)
        """What every match starts with."""
        all_fixed = len(self.prefix) == len(first)
        self.is_literal = all_fixed and len(pieces) == 1
        """Whether only the prefix itself matches."""
        self.is_prefix = all_fixed and len(pieces) == 2 and not pieces[1]
        """Whether everything that starts with the prefix matches."""
        plain = not ignore_case and not any(None in piece for piece in pieces)
        searched = max(map(len, pieces[1:-1]), default=0)
        per_byte = 0.0 if not searched else _FIND_MICROS if plain else _COMPARISON_MICROS * (2 + searched)
        self.cost = Cost(0.2 * len(pieces) + _COMPARISON_MICROS * len(text), per_byte)
        self.matches: Callable[[str], bool]
        self.matches_with_pauses: Callable[[str], Work[bool]] | None = None
        if plain:
            self.matches = _plain_matcher(list(map(_literal, pieces)))
        else:
            expressions = _Expressions(pieces, ignore_case)
            self.matches, self.matches_with_pauses = expressions.matches, expressions.matches_with_pauses


def after_prefix(prefix: str) -> str | None:
    """The least text above everything that starts with `prefix`, if there is one."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if following == 0xD800 else following)  # surrogates are not text


def _split(text: str, escape: str | None, at: int) -> list[_Piece]:
    pieces: list[_Piece] = [[]]
    characters = iter(text)
    for character in characters:
        if character == escape:
            escaped = next(characters, None)
            if escaped is None:
                raise Fault("the pattern ends with its escape character", at)
            pieces[-1].append(escaped)
        elif character != "%":
            pieces[-1].append(None if character == "_" else character)
        elif pieces[-1] or len(pieces) == 1:
            pieces.append([])
    return pieces


def _literal(piece: _Piece) -> str:
    return "".join(filter(None, piece))


def _plain_matcher(pieces: list[str]) -> Callable[[str], bool]:
    if len(pieces) == 1:
        return pieces[0].__eq__
    first, *middle, last = pieces
    if not middle and not last:
        return lambda text: text.startswith(first)
    if len(middle) == 1 and not first and not last:
        inner = middle[0]
        return lambda text: inner in text

    def matches(text: str) -> bool:
        start, end = len(first), len(text) - len(last)
        if start > end or not text.startswith(first) or not text.endswith(last):
            return False
        for piece in middle:
            start = text.find(piece, start, end)
            if start < 0:
                return False
            start += len(piece)
        return True

    return matches


class _Expressions:
    """A regular expression for each piece. Searching for one may compare all of it at every place in the text."""

    def __init__(self, pieces: list[_Piece], ignore_case: bool) -> None:
        flags = re.DOTALL | (re.IGNORECASE if ignore_case else 0)
        sources = ["".join("." if char is None else re.escape(char) for char in piece) for piece in pieces]
        self._first_length, self._last_length = len(pieces[0]), len(pieces[-1])
        # The repeat jumps to the end of the text and never backtracks, so the last piece is tried only there.
        ending = f".{{{self._last_length},}}+(?<={sources[-1]})" if len(pieces) > 1 else ""
        self._ends_fit = re.compile(sources[0] + ending, flags).fullmatch
        self._middle = [(re.compile(sources[at], flags), len(pieces[at])) for at in range(1, len(pieces) - 1)]

    def matches(self, text: str) -> bool:
        if not self._ends_fit(text):
            return False
        start, end = self._first_length, len(text) - self._last_length
        for piece, _ in self._middle:
            if (found := piece.search(text, start, end)) is None:
                return False
            start = found.end()
        return True

    def matches_with_pauses(self, text: str) -> Work[bool]:
        if not self._ends_fit(text):
            return False
        start, end = self._first_length, len(text) - self._last_length
        for piece, length in self._middle:
            place_micros = _COMPARISON_MICROS * (2 + length)
            places = 1 + int(PAUSE_MICROS / place_micros)
            while (found := piece.search(text, start, min(end, start + places + length - 1))) is None:
                yield place_micros * min(places, end - start + 1)
                if (start := start + places) >= end:
                    return False
            yield place_micros * (found.start() - start + 1)
            start = found.end()
        return True
