"""Who waits for a type's entries. Identical queries form one crowd, which a write tests once."""

from collections.abc import Callable

from msgspec import Struct

from space.engine.core import Core, Line
from space.engine.shelf import Record
from space.engine.sieve import Sieve
from space.query import Bound
from space.wire.schema import Schema


class Crowd(Struct, eq=False):
    line: Line
    matches: Callable[[Record], bool] | None
    describe: Callable[[bool], str]
    """Its query, with or without the values of the parameters."""
    words: str | None = None

    def in_words(self) -> str:
        """Worked out only if someone asks, and then once: the parameters may be long."""
        if self.words is None:
            self.words = self.describe(True)
        return self.words


class Waitlist:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.crowds: dict[Line, Crowd] = {}
        self._sieve = Sieve[Crowd]()

    def add(self, line: Line, bound: Bound, describe: Callable[[bool], str], schema: Schema) -> None:
        crowd = self.crowds[line] = Crowd(line, bound.matches, describe)
        self._sieve.add(crowd, bound.conditions, schema)

    def remove(self, line: Line) -> None:
        self._sieve.remove(self.crowds.pop(line))

    def offer(self, records: list[Record]) -> None:
        """Wake the crowds that want any of these."""
        woken, sieve = self._core.woken, self._sieve
        for crowd in sieve.loose:
            if crowd.line not in woken and (crowd.matches is None or any(map(crowd.matches, records))):
                woken.add(crowd.line)
        for crowd, position in sieve.candidates(records) if sieve.finders else ():
            if crowd.line not in woken and (crowd.matches is None or crowd.matches(records[position])):
                woken.add(crowd.line)
