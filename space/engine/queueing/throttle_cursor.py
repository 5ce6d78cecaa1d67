"""Remembers which of a dealer's lanes a `per` rule is holding back, so that no take steps over them twice.

Every head before the frontier is known to be refused, but for those in `_doubtful`: they have come since, or their key
has been freed. So a take costs O(log n), plus as much for each lane that it is the first to find refused.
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
"""When the lane's value was last served, then its first entry's sort key and seq."""


class ThrottleCursor:
    """How far down a dealer's heads all are known to be refused."""

    def __init__(self, heads: "SortedList[Head]", head_of: Callable[[Subqueue], Head | None], rules: object) -> None:
        self.rules = rules
        """What it has learnt holds only under these."""
        self._heads = heads
        self._head_of = head_of
        self._first_unseen: Any = ()
        self._doubtful: SortedList[Head] = SortedList()
        self._timers: list[tuple[float, int, Subqueue]] = []
        self._timed: set[Subqueue] = set()
        self._numbers = count()

    @property
    def next_time(self) -> float:
        return self._timers[0][0] if self._timers else inf

    def first(self, now: float) -> Head | None:
        """The best head that may be allowed."""
        while self.next_time <= now:
            self._timed.remove(subqueue := heapq.heappop(self._timers)[2])
            self.freed(subqueue)
        return self._doubtful[0] if self._doubtful else next(self._heads.irange(self._first_unseen), None)

    def allowed(self, now: float, refuses: Callable[[Subqueue], bool]) -> Iterator[Head]:
        """The heads in order, but for those that are refused. `refuses` must see to it that `freed` will be called."""
        self.first(now)
        after: Any = ()
        while head := next(self._doubtful.irange(after), None) or next(self._heads.irange(self._first_unseen), None):
            after = (head[0], head[1], head[2] + 1)
            if after > self._first_unseen:
                self._first_unseen = after
                self._doubtful.add(head)
            if refuses(head[3]):
                self._doubtful.remove(head)
            else:
                yield head

    def has(self, subqueue: Subqueue) -> bool:
        return self._head_of(subqueue) is not None

    @property
    def size(self) -> int:
        return len(self._doubtful) + len(self._timers)

    def pass_first(self, head: Head) -> None:
        """It is refused until `freed` is called for its lane."""
        if self._doubtful:
            del self._doubtful[0]
        else:
            self._first_unseen = (head[0], head[1], head[2] + 1)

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
