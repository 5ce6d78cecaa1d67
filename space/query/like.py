"""LIKE patterns, matched without backtracking.

A pattern is pieces of fixed length between `%` signs. The leftmost place where a piece fits is always as good as any
later one, so each piece is searched for once.
"""

import re
import sys
from collections.abc import Callable

from space.query.faults import Fault
from space.wire.errors import TooLarge
from space.wire.limits import QUERY_BYTES

_Piece = list[str | None]
"""Characters, with None for `_`."""


class Pattern:
    def __init__(self, text: str, escape: str | None, ignore_case: bool, at: int) -> None:
        if len(text) > QUERY_BYTES:
            raise TooLarge(f"a LIKE pattern is limited to {QUERY_BYTES:,} characters")
        pieces = _split(text, escape, at)
        first = pieces[0]
        fixed = first[: first.index(None)] if None in first else first
        self.prefix = "" if ignore_case else _literal(fixed)
        """What every match starts with."""
        all_fixed = len(self.prefix) == len(first)
        self.is_literal = all_fixed and len(pieces) == 1
        """Only the prefix itself matches."""
        self.is_prefix = all_fixed and len(pieces) == 2 and not pieces[1]
        """Everything that starts with the prefix matches."""
        plain = not ignore_case and not any(None in piece for piece in pieces)
        self.matches = _plain_matcher(list(map(_literal, pieces))) if plain else _matcher(pieces, ignore_case)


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


def _matcher(pieces: list[_Piece], ignore_case: bool) -> Callable[[str], bool]:
    flags = re.DOTALL | (re.IGNORECASE if ignore_case else 0)
    compiled = [
        re.compile("".join("." if character is None else re.escape(character) for character in piece), flags)
        for piece in pieces
    ]
    if len(compiled) == 1:
        whole = compiled[0].fullmatch
        return lambda text: whole(text) is not None
    first, *middle, last = compiled
    first_length, last_length = len(pieces[0]), len(pieces[-1])

    def matches(text: str) -> bool:
        start, end = first_length, len(text) - last_length
        if start > end or not first.match(text) or not last.match(text, end):
            return False
        for piece in middle:
            found = piece.search(text, start, end)
            if found is None:
                return False
            start = found.end()
        return True

    return matches
