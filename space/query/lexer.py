"""Cuts query text into tokens, in one pass. Which words are keywords is the parser's business."""

import re
from itertools import accumulate
from typing import Literal, NamedTuple

from space.query.faults import Fault
from space.wire.errors import TooLarge
from space.wire.limits import QUERY_BYTES

NAME = r"[^\W\d]\w*"

_split = re.compile(
    rf"""(
      [0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)? | \.[0-9]+(?:[eE][-+]?[0-9]+)?
    | [-+(),.*?;\[\]] | ==? | <[=>]? | >=? | !=
    | [xX]'[^']*'
    | {NAME}
    | '[^']*(?:''[^']*)*'
    | "[^"]*(?:""[^"]*)*"
    )""",
    re.VERBOSE,
).split

_PARAMETER_HINT = "; a parameter is written ?"
_HINTS = {"&": "; write AND", "|": "; write OR", "!": "; write NOT or !=", "`": '; quote a name as "name"'}
_HINTS |= dict.fromkeys("%$:{", _PARAMETER_HINT)


Kind = Literal["name", "quoted", "text", "bytes", "number", "symbol", "end"]
_KINDS: dict[str, Kind] = {"": "end", "'": "text", '"': "quoted"}
_KINDS |= dict.fromkeys("0123456789", "number")
_KINDS |= dict.fromkeys("-+=<>!(),*?;[]", "symbol")


class Tokens(NamedTuple):
    """Side by side, so that no Python runs for each of a long text's tokens. The last two are the end, and empty."""

    texts: list[str]
    """As written, with any quotes."""
    words: list[str]
    """In capitals: what a keyword or a symbol is compared with."""
    starts: list[int]


def tokenize(source: str) -> Tokens:
    if len(source) > QUERY_BYTES or len(source.encode(errors="replace")) > QUERY_BYTES:
        raise TooLarge(f"query text is limited to {QUERY_BYTES:,} bytes; pass long values as parameters, as in IN ?")
    pieces = _split(source)  # gaps and tokens, by turns
    gaps, texts = pieces[::2], [*pieces[1::2], "", ""]
    starts = [*list(accumulate(map(len, pieces)))[::2], len(source)]
    if "".join(gaps).strip():
        raise _stray(source, next(end - len(gap.lstrip()) for gap, end in zip(gaps, starts) if gap.strip()))
    words = list(map(str.upper, texts)) if source.isascii() else [t.upper() if t.isascii() else "" for t in texts]
    return Tokens(texts, words, starts)


def kind_of(token: str) -> Kind:
    if (kind := _KINDS.get(token[:1])) is not None:
        return kind
    if token[0] == ".":
        return "symbol" if token == "." else "number"
    return "bytes" if token[-1] == "'" else "name"


def unquoted(token: str) -> str:
    quote = token[-1]
    return token[token.index(quote) + 1 : -1].replace(quote * 2, quote) if quote in "'\"" else token


def _stray(source: str, at: int) -> Fault:
    if (character := source[at]) in "'\"":
        return Fault("this quote is never closed", at)
    return Fault(f"unexpected character {character!r}{_HINTS.get(character, '')}", at)
