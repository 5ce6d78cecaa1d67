"""A query's matches, split into lanes, for takes that must choose among them: by whose turn it is (`fair_by`), and by
which keys a regulator allows. A take costs O(log n).
"""

from collections.abc import Callable, Hashable, Iterator

from sortedcontainers import SortedList

from space.engine.frontier import Frontier, Head, Lane
from space.index.keyed import Key

ENTRY_BYTES = 100
LANE_BYTES = 1000


class Dealer:
    """A store whose keys are (lane, sort key)."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lanes: dict[Key, dict[Hashable, SortedList[tuple[Key, int]]]] = {}
        self._turns: dict[Key, float] = {}
        self._heads: SortedList[Head] = SortedList()
        self._frontiers: dict[bool, Frontier] = {}
        self._size = 0

    @property
    def bytes(self) -> int:
        return ENTRY_BYTES * self._size + LANE_BYTES * len(self._heads)

    def heads(self) -> Iterator[Head]:
        return iter(self._heads)

    def frontier(self, to_hold: bool, rules: object) -> Frontier:
        """Takes have another than claims, since `concurrency` refuses only those."""
        if to_hold not in self._frontiers or self._frontiers[to_hold].rules is not rules:
            self._frontiers[to_hold] = Frontier(self._heads, self._head_if_any, rules)
        return self._frontiers[to_hold]

    def turn(self, value: Key) -> float | None:
        return self._turns.get(value)

    def lanes(self, value: Key) -> Iterator[tuple[Hashable, Iterator[tuple[Key, int]]]]:
        """One value's lanes, the best head first: the rest of each lane's key, and its sort keys and seqs."""
        lanes = self._lanes.get(value, {})
        alone = lanes and len(self._lanes) == 1
        for _, _, _, (_, rest) in self._heads if alone else sorted(self._head((value, rest)) for rest in lanes):
            yield rest, iter(lanes[rest])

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

    def _head_if_any(self, lane: Lane) -> Head | None:
        return self._head(lane) if lane[1] in self._lanes.get(lane[0], ()) else None

    def _head(self, lane: Lane) -> Head:
        sort_key, seq = self._lanes[lane[0]][lane[1]][0]
        return self._turns[lane[0]], sort_key, seq, lane
