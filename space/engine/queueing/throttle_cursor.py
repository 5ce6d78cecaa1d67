"""Remembers which of a fair queue's subqueues a `per` rule is holding back, so that no take steps over them twice.

Every head before the cursor is known to be refused, but for those in `_doubtful`: they have come since, or their key
has been freed. So a take costs O(log n), plus as much for each subqueue that it is the first to find refused.
"""

import heapq
from collections.abc import Callable, Hashable, Iterator
from itertools import count
from math import inf
from typing import Any

from sortedcontainers import SortedList

from space.index.keyed import Key

Subqueue = tuple[Key, Hashable]
"""The `fair_by` value, and whatever else decides if its entries may be handed out."""
Head = tuple[float, Key, int, Subqueue]
"""A subqueue's first entry: the turn at which its `fair_by` value was last served, its sort key and its seq."""


class ThrottleCursor:
    """The place in a fair queue's heads up to which all are known to be refused."""

    def __init__(self, heads: "SortedList[Head]", head_of: Callable[[Subqueue], Head | None], rules: object) -> None:
        self.rules = rules
        """The rules under which the refusals hold."""
        self._heads = heads
        self._head_of = head_of
        self._first_unseen: Any = ()
        self._doubtful: SortedList[Head] = SortedList()
        self._timers: list[tuple[float, int, Subqueue]] = []
        self._timed: set[Subqueue] = set()
        self._numbers = count()

    @property
    def next_time(self) -> float:
        """When a rate next frees a refused subqueue."""
        return self._timers[0][0] if self._timers else inf

    def allowed(self, now: float, refuses: Callable[[Subqueue], bool]) -> Iterator[Head]:
        """The heads in order, but for those that are refused. `refuses` must see to it that `freed` will be called."""
        while self._timers and self._timers[0][0] <= now:
            self._timed.remove(subqueue := heapq.heappop(self._timers)[2])
            self.freed(subqueue)
        after: Any = ()
        while True:
            doubtful = next(self._doubtful.irange(after), None) if self._doubtful else None
            if (head := doubtful or next(self._heads.irange(self._first_unseen), None)) is None:
                return
            after = (head[0], head[1], head[2] + 1)
            if not refuses(head[3]):
                yield head
                if doubtful is None:
                    self._doubtful.add(head)
            elif doubtful is not None:
                self._doubtful.remove(head)
            self._first_unseen = max(self._first_unseen, after)

    def has(self, subqueue: Subqueue) -> bool:
        return self._head_of(subqueue) is not None

    @property
    def size(self) -> int:
        return len(self._doubtful) + len(self._timers)

    def free_at(self, time: float, subqueue: Subqueue) -> None:
        if subqueue not in self._timed:  # A key's time never moves earlier.
            self._timed.add(subqueue)
            heapq.heappush(self._timers, (time, next(self._numbers), subqueue))

    def freed(self, subqueue: Subqueue) -> None:
        if (head := self._head_of(subqueue)) is not None and head not in self._doubtful:
            self.added(head)

    def added(self, head: Head) -> None:
        if head < self._first_unseen:
            self._doubtful.add(head)

    def removed(self, head: Head) -> None:
        self._doubtful.discard(head)
