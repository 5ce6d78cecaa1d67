"""A query's matches, split into lanes, for takes that must choose among them: by whose turn it is (`fair_by`), and by
which keys a regulator allows. A take costs O(log n).
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial

from sortedcontainers import SortedList

from space.engine.queueing.throttle_cursor import Frontier, Head, Lane
from space.index.keyed import Key

ENTRY_BYTES = 100
LANE_BYTES = 1000
MARK_BYTES = 200
"""Of a lane that a frontier remembers."""
FRONTIERS_KEPT = 6

Lanes = dict[Key, dict[Hashable, "SortedList[tuple[Key, int]]"]]


class Dealer:
    """A store whose keys are (lane, sort key)."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lanes: Lanes = {}
        self._turns: dict[Key, float] = {}
        self._heads: SortedList[Head] = SortedList()
        self._frontiers: dict[Hashable, Frontier] = {}
        self._size = 0

    @property
    def bytes(self) -> int:
        marks = sum(frontier.size for frontier in self._frontiers.values()) if self._frontiers else 0
        return ENTRY_BYTES * self._size + LANE_BYTES * len(self._heads) + MARK_BYTES * marks

    @property
    def is_empty(self) -> bool:
        return not self._lanes

    def heads(self) -> Iterator[Head]:
        return iter(self._heads)

    def frontier(self, purpose: Hashable, rules: object) -> Frontier:
        """Takes have another than claims, since `concurrency` refuses only those. So has each router's survey."""
        if purpose not in self._frontiers or self._frontiers[purpose].rules is not rules:
            if len(self._frontiers) >= FRONTIERS_KEPT:
                del self._frontiers[next(iter(self._frontiers))]
            self._frontiers[purpose] = Frontier(self._heads, partial(_head_if_any, self._lanes, self._turns), rules)
        return self._frontiers[purpose]

    def turn(self, value: Key) -> float | None:
        return self._turns.get(value)

    def heads_of(self, value: Key) -> list[Head]:
        """Of one value's lanes, the best first."""
        return sorted(self._head((value, rest)) for rest in self._lanes.get(value, ()))

    def entries(self, lane: Lane) -> Iterator[tuple[Key, int]]:
        """Their sort keys and seqs."""
        return iter(self._lanes[lane[0]][lane[1]])

    def add(self, keys: list[tuple[Lane, Key]], ascending: list[int]) -> None:
        self._size += len(keys)
        for (lane, sort_key), seq in zip(keys, ascending):
            value, rest = lane
            if value not in self._lanes:
                self._lanes[value] = {}
                self._turns[value] = self._clock() - 0.5  # behind all who wait, ahead of whoever was served last
            entries = self._lanes[value].get(rest)
            if entries is None:
                entries = self._lanes[value][rest] = SortedList()
            elif entries[0] < (sort_key, seq):
                entries.add((sort_key, seq))
                continue
            else:
                self._unlist(lane)
            entries.add((sort_key, seq))
            self._list(lane)

    def discard(self, keys: list[tuple[Lane, Key]], seqs: list[int]) -> None:
        for (lane, sort_key), seq in zip(keys, seqs):
            value, rest = lane
            entries = self._lanes.get(value, {}).get(rest)
            if entries is None:
                continue
            if entries[0][1] != seq:
                self._size -= len(entries)
                entries.discard((sort_key, seq))
                self._size += len(entries)
                continue
            self._size -= 1
            self._unlist(lane)
            entries.pop(0)
            if entries:
                self._list(lane)
                continue
            del self._lanes[value][rest]
            if not self._lanes[value]:
                del self._lanes[value], self._turns[value]

    def served(self, value: Key, turn: float) -> None:
        lanes = [(value, rest) for rest in self._lanes.get(value, ())]
        for lane in lanes:
            self._unlist(lane)
        if lanes:
            self._turns[value] = turn
        for lane in lanes:
            self._list(lane)

    def _list(self, lane: Lane) -> None:
        self._heads.add(head := self._head(lane))
        for frontier in self._frontiers.values():
            frontier.added(head)

    def _unlist(self, lane: Lane) -> None:
        self._heads.remove(head := self._head(lane))
        for frontier in self._frontiers.values():
            frontier.removed(head)

    def _head(self, lane: Lane) -> Head:
        sort_key, seq = self._lanes[lane[0]][lane[1]][0]
        return self._turns[lane[0]], sort_key, seq, lane


def _head_if_any(lanes: Lanes, turns: dict[Key, float], lane: Lane) -> Head | None:
    """Not a method, since a cycle with its frontiers would keep a dropped dealer in memory."""
    entries = lanes.get(lane[0], {}).get(lane[1])
    return (turns[lane[0]], *entries[0], lane) if entries else None
