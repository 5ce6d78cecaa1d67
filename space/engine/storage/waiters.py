"""Who waits for a type's entries. Identical queries form one crowd, which a write tests once."""

from collections.abc import Callable

from msgspec import Struct

from space.engine.indexing.predicate_index import Sieve, picked
from space.engine.runtime.core import Core, Line
from space.engine.storage.state_store import Record
from space.query import Bound
from space.query.cost import Cost
from space.wire.codec.schema import Schema

WAKE_MICROS = 20.0
"""To run a waiting call again, at the least. A test that costs less is always made."""


class Crowd(Struct, eq=False):
    line: Line
    matches: Callable[[Record], bool] | None
    cost: Cost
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
        crowd = self.crowds[line] = Crowd(line, bound.matches, bound.cost, describe)
        self._sieve.add(crowd, bound, schema)

    def remove(self, line: Line) -> None:
        self._sieve.remove(self.crowds.pop(line))

    def offer(self, records: list[Record], rows: list[bytes]) -> None:
        """Wake the crowds that want any of these. One whose test is too costly is woken untested, to look in slices."""
        woken, budget = self._core.woken, self._core.budget
        row_bytes = sum(map(len, rows))
        allowed = budget.for_upkeep(len(records), row_bytes)
        for crowd, positions in self._sieve.shares(records).items():
            if crowd.line in woken:
                continue
            some = picked(records, positions)
            micros = crowd.cost.of(len(some), row_bytes)
            if crowd.matches is not None and (micros <= allowed or micros <= WAKE_MICROS):
                allowed -= micros
                budget.spend(micros)
                if not any(map(crowd.matches, some)):
                    continue
            woken.add(crowd.line)
