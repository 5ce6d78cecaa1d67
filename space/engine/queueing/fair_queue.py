"""A query's matches, split into lanes, for takes that must choose among them: by whose turn it is (`fair_by`), and by
which keys a regulator allows. A take costs O(log n).
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial

from sortedcontainers import SortedList

from space.engine.queueing.throttle_cursor import Head, Subqueue, ThrottleCursor
from space.index.keyed import Key

ENTRY_BYTES = 100
SUBQUEUE_BYTES = 1000
MARK_BYTES = 200
"""Of a lane that a frontier remembers."""
CURSORS_KEPT = 6

Subqueues = dict[Key, dict[Hashable, "SortedList[tuple[Key, int]]"]]


class FairQueue:
    """A store whose keys are (lane, sort key)."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._subqueues: Subqueues = {}
        self._turns: dict[Key, float] = {}
        self._heads: SortedList[Head] = SortedList()
        self._cursors: dict[Hashable, ThrottleCursor] = {}
        self._size = 0

    @property
    def bytes(self) -> int:
        meta = sum(cursor.size for cursor in self._cursors.values()) if self._cursors else 0
        return ENTRY_BYTES * self._size + SUBQUEUE_BYTES * len(self._heads) + MARK_BYTES * meta

    @property
    def is_empty(self) -> bool:
        return not self._subqueues

    def heads(self) -> Iterator[Head]:
        return iter(self._heads)

    def cursor(self, purpose: Hashable, rules: object) -> ThrottleCursor:
        """Takes have another than claims, since `concurrency` refuses only those. So has each router's survey."""
        if purpose not in self._cursors or self._cursors[purpose].rules is not rules:
            if len(self._cursors) >= CURSORS_KEPT:
                del self._cursors[next(iter(self._cursors))]
            self._cursors[purpose] = ThrottleCursor(
                self._heads, partial(_head_if_any, self._subqueues, self._turns), rules
            )
        return self._cursors[purpose]

    def turn(self, value: Key) -> float | None:
        return self._turns.get(value)

    def heads_of(self, value: Key) -> list[Head]:
        """Of one value's lanes, the best first."""
        return sorted(self._head((value, rest)) for rest in self._subqueues.get(value, ()))

    def entries(self, subqueue: Subqueue) -> Iterator[tuple[Key, int]]:
        """Their sort keys and seqs."""
        return iter(self._subqueues[subqueue[0]][subqueue[1]])

    def add(self, keys: list[tuple[Subqueue, Key]], ascending: list[int]) -> None:
        self._size += len(keys)
        for (subqueue, sort_key), seq in zip(keys, ascending):
            value, rest = subqueue
            if value not in self._subqueues:
                self._subqueues[value] = {}
                self._turns[value] = self._clock() - 0.5  # behind all who wait, ahead of whoever was served last
            entries = self._subqueues[value].get(rest)
            if entries is None:
                entries = self._subqueues[value][rest] = SortedList()
            elif entries[0] < (sort_key, seq):
                entries.add((sort_key, seq))
                continue
            else:
                self._remove(subqueue)
            entries.add((sort_key, seq))
            self._list(subqueue)

    def discard(self, keys: list[tuple[Subqueue, Key]], seqs: list[int]) -> None:
        for (subqueue, sort_key), seq in zip(keys, seqs):
            value, rest = subqueue
            entries = self._subqueues.get(value, {}).get(rest)
            if entries is None:
                continue
            if entries[0][1] != seq:
                self._size -= len(entries)
                entries.discard((sort_key, seq))
                self._size += len(entries)
                continue
            self._size -= 1
            self._remove(subqueue)
            entries.pop(0)
            if entries:
                self._list(subqueue)
                continue
            del self._subqueues[value][rest]
            if not self._subqueues[value]:
                del self._subqueues[value], self._turns[value]

    def served(self, value: Key, turn: float) -> None:
        subqueues = [(value, rest) for rest in self._subqueues.get(value, ())]
        for subqueue in subqueues:
            self._remove(subqueue)
        if subqueues:
            self._turns[value] = turn
        for subqueue in subqueues:
            self._list(subqueue)

    def _list(self, subqueue: Subqueue) -> None:
        self._heads.add(head := self._head(subqueue))
        for cursor in self._cursors.values():
            cursor.added(head)

    def _remove(self, subqueue: Subqueue) -> None:
        self._heads.remove(head := self._head(subqueue))
        for cursor in self._cursors.values():
            cursor.removed(head)

    def _head(self, subqueue: Subqueue) -> Head:
        sort_key, seq = self._subqueues[subqueue[0]][subqueue[1]][0]
        return self._turns[subqueue[0]], sort_key, seq, subqueue


def _head_if_any(subqueues: Subqueues, turns: dict[Key, float], subqueue: Subqueue) -> Head | None:
    """Not a method, since a cycle with its frontiers would keep a dropped dealer in memory."""
    entries = subqueues.get(subqueue[0], {}).get(subqueue[1])
    return (turns[subqueue[0]], *entries[0], subqueue) if entries else None
