"""Who waits for a type's entries. Identical queries form one crowd, which a write tests once."""

from collections.abc import Callable

from msgspec import Struct

from space.engine.indexing.predicate_index import PredicateIndex, picked
from space.engine.runtime.core import Core, WaitQueue
from space.engine.storage.state_store import Record
from space.query import Bound
from space.query.cost import Cost
from space.wire.codec.schema import Schema

WAKE_MICROS = 20.0
"""To run a waiting call again, at the least. A test that costs less is always made."""


class WaiterGroup(Struct, eq=False):
    queue: WaitQueue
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


class Waiters:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.waiter_groups: dict[WaitQueue, WaiterGroup] = {}
        self._predicates = PredicateIndex[WaiterGroup]()

    def add(self, queue: WaitQueue, bound: Bound, describe: Callable[[bool], str], schema: Schema) -> None:
        waiters = self.waiter_groups[queue] = WaiterGroup(queue, bound.matches, bound.cost, describe)
        self._predicates.add(waiters, bound, schema)

    def remove(self, queue: WaitQueue) -> None:
        self._predicates.remove(self.waiter_groups.pop(queue))

    def offer(self, records: list[Record], rows: list[bytes]) -> None:
        """Wake the crowds that want any of these. One whose test is too costly is woken untested, to look in slices."""
        woken, budget = self._core.woken, self._core.budget
        row_bytes = sum(map(len, rows))
        allowed = budget.for_upkeep(len(records), row_bytes)
        for waiters, positions in self._predicates.shares(records).items():
            if waiters.queue in woken:
                continue
            some = picked(records, positions)
            micros = waiters.cost.of(len(some), row_bytes)
            if waiters.matches is not None and (micros <= allowed or micros <= WAKE_MICROS):
                allowed -= micros
                budget.spend(micros)
                if not any(map(waiters.matches, some)):
                    continue
            woken.add(waiters.queue)
