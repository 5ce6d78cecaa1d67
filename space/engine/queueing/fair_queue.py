"""A query's matches, split into subqueues, for takes that must choose among them: by whose turn it is (`fair_by`), and
by which keys a limiter allows. A take costs O(log n).
"""

from collections.abc import Callable, Hashable, Iterator

from sortedcontainers import SortedList

from space.engine.queueing.throttle_cursor import Head, Subqueue, ThrottleCursor
from space.index.keyed import Key

ENTRY_BYTES = 100
SUBQUEUE_BYTES = 1000
REMEMBERED_BYTES = 200
"""The memory of each subqueue that a throttle cursor remembers."""
CURSORS_KEPT = 6


class FairQueue:
    """The container of a view whose keys are (subqueue, sort key). It keeps the subqueues' heads in order."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._subqueues: dict[Key, dict[Hashable, SortedList[tuple[Key, int]]]] = {}
        self._turns: dict[Key, float] = {}
        self._heads: SortedList[Head] = SortedList()
        self._head_of: dict[Subqueue, Head] = {}
        self._cursors: dict[Hashable, ThrottleCursor] = {}
        self._size = 0

    @property
    def bytes(self) -> int:
        remembered = sum(cursor.size for cursor in self._cursors.values()) if self._cursors else 0
        return ENTRY_BYTES * self._size + SUBQUEUE_BYTES * len(self._heads) + REMEMBERED_BYTES * remembered

    @property
    def is_empty(self) -> bool:
        return not self._subqueues

    def heads(self) -> Iterator[Head]:
        return iter(self._heads)

    def cursor(self, purpose: Hashable, rules: object) -> ThrottleCursor:
        """The throttle cursor for one purpose. Takes and claims differ, since `concurrency` refuses only claims."""
        if purpose not in self._cursors or self._cursors[purpose].rules is not rules:
            if len(self._cursors) >= CURSORS_KEPT:
                del self._cursors[next(iter(self._cursors))]
            self._cursors[purpose] = ThrottleCursor(self._heads, self._head_of.get, rules)
        return self._cursors[purpose]

    def turn(self, value: Key) -> float | None:
        return self._turns.get(value)

    def heads_of(self, value: Key) -> list[Head]:
        """The heads of one `fair_by` value's subqueues, the best first."""
        return sorted(self._head_of[value, rest] for rest in self._subqueues.get(value, ()))

    def entries(self, subqueue: Subqueue) -> Iterator[tuple[Key, int]]:
        """The sort keys and seqs of a subqueue's entries, in order."""
        return iter(self._subqueues[subqueue[0]][subqueue[1]])

    def add(self, keys: list[tuple[Subqueue, Key]], ascending: list[int]) -> None:
        self._size += len(keys)
        for (subqueue, sort_key), seq in zip(keys, ascending):
            value, rest = subqueue
            if value not in self._subqueues:
                self._subqueues[value] = {}
                self._turns[value] = self._clock() - 0.5  # behind all who wait, ahead of whoever was served last
            if (entries := self._subqueues[value].get(rest)) is None:
                entries = self._subqueues[value][rest] = SortedList()
            entries.add((sort_key, seq))
            if entries[0][1] == seq:
                self._update_head(subqueue)

    def discard(self, keys: list[tuple[Subqueue, Key]], seqs: list[int]) -> None:
        for (subqueue, sort_key), seq in zip(keys, seqs):
            if (head := self._head_of.get(subqueue)) is None:
                continue
            value, rest = subqueue
            entries = self._subqueues[value][rest]
            if head[2] != seq:
                self._size -= len(entries)
                entries.discard((sort_key, seq))
                self._size += len(entries)
                continue
            self._size -= 1
            entries.pop(0)
            if not entries:
                del self._subqueues[value][rest]
                if not self._subqueues[value]:
                    del self._subqueues[value], self._turns[value]
            self._update_head(subqueue)

    def served(self, value: Key, turn: float) -> None:
        """Send a `fair_by` value to the back of the rotation."""
        for rest in self._subqueues.get(value, ()):
            self._turns[value] = turn
            self._update_head((value, rest))

    def _update_head(self, subqueue: Subqueue) -> None:
        if head := self._head_of.pop(subqueue, None):
            self._heads.remove(head)
            for cursor in self._cursors.values():
                cursor.removed(head)
        value, rest = subqueue
        if entries := self._subqueues.get(value, {}).get(rest):
            head = self._head_of[subqueue] = (self._turns[value], *entries[0], subqueue)
            self._heads.add(head)
            for cursor in self._cursors.values():
                cursor.added(head)
