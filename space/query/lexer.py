"""Cuts query text into tokens, in one pass. Which words are keywords is the parser's business."""

import re
from typing import Literal

from msgspec import Struct

from space.query.faults import Fault
from space.wire.errors import TooLarge
from space.wire.limits import QUERY_BYTES

NAME = r"[^\W\d]\w*"

_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<bytes>[xX]'[^']*')
    | (?P<name>{NAME})
    | (?P<number>(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<symbol><=|>=|<>|!=|==|[-+=<>(),.*?;\[\]])
    | (?P<text>'[^']*(?:''[^']*)*')
    | (?P<quoted>"[^"]*(?:""[^"]*)*")
    | (?P<end>\Z)
    | (?P<stray>.)
    )""",
    re.VERBOSE | re.DOTALL,
)

_PARAMETER_HINT = "; a parameter is written ?"
_HINTS = {"&": "; write AND", "|": "; write OR", "!": "; write NOT or !=", "`": '; quote a name as "name"'}
_HINTS |= dict.fromkeys("%$:{", _PARAMETER_HINT)


class Token(Struct, gc=False):
    kind: Literal["name", "quoted", "text", "bytes", "number", "symbol", "end"]
    text: str
    """Without its quotes."""
    word: str
    """A symbol, or a bare name in capitals: what a keyword is compared with. Otherwise empty."""
    at: int


def tokenize(source: str) -> list[Token]:
    """The last token is always `end`."""
    if len(source) > QUERY_BYTES or len(source.encode(errors="replace")) > QUERY_BYTES:
        raise TooLarge(f"query text is limited to {QUERY_BYTES:,} bytes; pass long values as parameters, as in IN ?")
    tokens = []
    for match in _TOKEN.finditer(source):
        kind = match.lastgroup or ""
        text, at = match[kind], match.start(kind)
        if kind == "symbol":
            tokens.append(Token("symbol", text, text, at))
        elif kind == "name":
            tokens.append(Token("name", text, text.upper() if text.isascii() else "", at))
        elif kind == "number":
            tokens.append(Token("number", text, "", at))
        elif kind == "text":
            tokens.append(Token("text", text[1:-1].replace("''", "'"), "", at))
        elif kind == "quoted":
            tokens.append(Token("quoted", text[1:-1].replace('""', '"'), "", at))
        elif kind == "bytes":
            tokens.append(Token("bytes", text[2:-1], "", at))
        elif kind == "end":
            break
        elif text in "'\"":
            raise Fault("this quote is never closed", at)
        else:
            raise Fault(f"unexpected character {text!r}{_HINTS.get(text, '')}", at)
    tokens.append(Token("end", "", "", len(source)))
    return tokens
