"""Subtotals of an ordered index, so that counting a wide range need not visit each of its keys."""

from bisect import bisect_right
from collections.abc import Callable

from space.index.ordered import Inclusive, Key, SortedKeys

_FEW_CHUNKS = 2
"""A block is split once this many chunks of keys begin inside it."""


class RangeCounts:
    """Counts of seqs for blocks of keys, each made when a range first covers the block. An update is O(log blocks)."""

    def __init__(self, keys: SortedKeys, count: Callable[[list[Key]], int]) -> None:
        """`count` returns the number of seqs under some keys."""
        self._keys = keys
        self._count = count
        self._bounds: list[Key] = []  # where each block after the first begins
        self._totals: list[int | None] = [None]
        self.unused_updates = 0

    def update(self, keys: list[Key], change: int | None) -> None:
        """Add `change` seqs under each key. None, for an unknown change, forgets the counts of the keys' blocks."""
        bounds, totals = self._bounds, self._totals
        self.unused_updates += len(keys)
        for key in keys:
            if (total := totals[block := bisect_right(bounds, key)]) is not None:
                totals[block] = None if change is None else total + change

    def count(self, low: Key, high: Key, inclusive: Inclusive, most_blocks: int) -> int | None:
        """Count the seqs in a range, or return None after counting `most_blocks` new blocks, which are remembered."""
        self.unused_updates = 0
        if len(self._bounds) > 4 * (len(self._keys.bounds_within(None, None)) + 1):
            self._bounds, self._totals = [], [None]  # most of the blocks have emptied
        bounds, totals = self._bounds, self._totals
        self._split(bisect_right(bounds, high))
        self._split(0 if low is None else bisect_right(bounds, low))
        first, last = 0 if low is None else bisect_right(bounds, low), bisect_right(bounds, high)
        if first >= last:
            return self._visit(low, high, inclusive)
        total = 0
        for block in range(first + 1, last):
            if (known := totals[block]) is None:
                if (most_blocks := most_blocks - 1) < 0:
                    return None
                known = totals[block] = self._visit(bounds[block - 1], bounds[block], (True, False))
            total += known
        total += self._visit(low, bounds[first], (inclusive[0], False))
        return total + self._visit(bounds[last - 1], high, (True, inclusive[1]))

    def _visit(self, low: Key, high: Key, inclusive: Inclusive) -> int:
        return self._count(list(self._keys.irange(low, high, inclusive)))

    def _split(self, block: int) -> None:
        bounds = self._bounds
        low, high = bounds[block - 1] if block else None, bounds[block] if block < len(bounds) else None
        if len(inner := self._keys.bounds_within(low, high)) >= _FEW_CHUNKS:
            bounds[block:block] = inner
            self._totals[block : block + 1] = [None] * (len(inner) + 1)
