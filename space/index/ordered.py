"""Distinct keys in order, made for what a priority queue does to them: batches land anywhere and leave from the front.

The keys lie in chunks, by range. A new key only joins its chunk's unsorted tail, which is merged in when the
chunk is next looked at or has doubled. So a batch costs little more than sorting it would.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from space.index.seqs import cut_prefix

Key = Any
Inclusive = tuple[bool, bool]

CHUNK_KEYS = 2048
MANY_PER_CHUNK = 64
"""A batch with this many keys for each chunk is sorted and cut up, rather than dealt out key by key."""
REMOVALS_PER_MERGE = 32
"""A batch that leaves from all over merges only some of the chunks, or it could sort the whole index at once."""
BOTH = (True, True)


class SortedKeys:
    """A sorted set of keys, at amortised O(log n) a key, whose ranges are unbounded at an end that is None."""

    __slots__ = ("_bounds", "_chunks", "_tails")

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._chunks: list[list[Key]] = [[]]  # only a sole chunk can be empty
        self._tails: list[list[Key]] = [[]]
        self._bounds: list[Key] = []  # where each chunk after the first begins

    def __iter__(self) -> Iterator[Key]:
        return self.irange()

    def add(self, keys: Sequence[Key]) -> None:
        """The keys must be absent."""
        bounds, tails = self._bounds, self._tails
        if len(keys) > MANY_PER_CHUNK * len(tails):
            ascending, end = sorted(keys), len(keys)
            for position in reversed(range(len(tails))):  # so that a split moves none that is still to come
                start = bisect_left(ascending, bounds[position - 1], 0, end) if position else 0
                tails[position] += ascending[start:end]
                if len(tails[position]) > CHUNK_KEYS:
                    self._merge(position)
                end = start
            return
        for key in keys:
            position = bisect_right(bounds, key)
            tail = tails[position]
            tail.append(key)
            if len(tail) > CHUNK_KEYS:
                self._merge(position)

    def remove(self, keys: list[Key]) -> None:
        """The keys must be present."""
        chunks, done, merges = self._chunks, 0, 0
        while done < len(keys):
            position = bisect_right(self._bounds, keys[done])
            chunk = chunks[position]
            if self._tails[position]:
                if merges <= len(keys) // REMOVALS_PER_MERGE or len(chunk) < 2:
                    self._merge(position)
                    merges += 1
                else:
                    self._remove_unmerged(position, keys[done])
                    done += 1
                continue
            if count := cut_prefix(chunk, keys, done):
                done += count
            else:
                del chunk[bisect_left(chunk, keys[done])]
                done += 1
            if not chunk and self._bounds:
                del chunks[position], self._tails[position], self._bounds[max(position - 1, 0)]

    def lowest(self, count: int, low: Key = None, high: Key = None, inclusive: Inclusive = BOTH) -> list[Key]:
        """The first `count` keys within a range."""
        position, offset = (0, 0) if low is None else self._find(low, not inclusive[0])
        keys: list[Key] = []
        while len(keys) < count and position < len(self._chunks):
            if self._tails[position]:
                self._merge(position)
            keys += self._chunks[position][offset : offset + count - len(keys)]
            if high is not None and keys and not keys[-1] < high:
                del keys[(bisect_right if inclusive[1] else bisect_left)(keys, high) :]
                break
            position, offset = position + 1, 0
        return keys

    def highest(self, count: int, low: Key = None, high: Key = None, inclusive: Inclusive = BOTH) -> list[Key]:
        """The last `count` keys within a range, descending."""
        keys: list[Key] = []
        if high is None:
            while self._tails[-1]:
                self._merge(len(self._tails) - 1)
            position, offset = len(self._bounds), len(self._chunks[-1])
        else:
            position, offset = self._find(high, inclusive[1])
        while True:
            chunk = self._chunks[position]
            start = 0 if low is None else (bisect_left if inclusive[0] else bisect_right)(chunk, low)
            keys += reversed(chunk[max(start, offset - count + len(keys)) : offset])
            if start or not position or len(keys) == count:
                return keys
            position, offset = self._find(self._bounds[position - 1], False, before=True)

    def irange(
        self, minimum: Key = None, maximum: Key = None, inclusive: Inclusive = BOTH, reverse: bool = False
    ) -> Iterator[Key]:
        return chain.from_iterable(self._slices(minimum, maximum, inclusive, reverse))

    def count(self, low: Key, high: Key, inclusive: Inclusive = BOTH) -> int:
        """Count the keys within a range that has a high end. O(chunks)."""
        first, before = (0, 0) if low is None else self._find(low, not inclusive[0])
        last, through = self._find(high, inclusive[1])
        if last < first:
            return 0
        return max(0, sum(map(len, self._chunks[first:last] + self._tails[first:last])) + through - before)

    def bounds_within(self, low: Key, high: Key) -> list[Key]:
        """The keys at which chunks begin, strictly between `low` and `high`."""
        bounds = self._bounds
        return bounds[
            0 if low is None else bisect_right(bounds, low) : None if high is None else bisect_left(bounds, high)
        ]

    def _slices(self, low: Key, high: Key, inclusive: Inclusive, reverse: bool) -> Iterator[list[Key]]:
        """A range's keys in lists of growing length, since most callers want only the first few."""
        count = 16
        while True:
            keys = (self.highest if reverse else self.lowest)(count, low, high, inclusive)
            yield keys
            if len(keys) < count:
                return
            if reverse:
                high, inclusive = keys[-1], (inclusive[0], False)
            else:
                low, inclusive = keys[-1], (False, inclusive[1])
            count = min(count * 8, CHUNK_KEYS)

    def _find(self, key: Key, past: bool, before: bool = False) -> tuple[int, int]:
        """The chunk (now merged) and offset at or `past` a key. With `before`, a bound is in the previous chunk."""
        while self._tails[position := (bisect_left if before else bisect_right)(self._bounds, key)]:
            self._merge(position)
        return position, (bisect_right if past else bisect_left)(self._chunks[position], key)

    def _remove_unmerged(self, position: int, key: Key) -> None:
        chunk = self._chunks[position]
        offset = bisect_left(chunk, key)
        if offset < len(chunk) and chunk[offset] == key:
            del chunk[offset]
        else:
            self._tails[position].remove(key)

    def _merge(self, position: int) -> None:
        """Sort a chunk's tail into it, and split it if it has grown long."""
        chunk, tail = self._chunks[position], self._tails[position]
        if len(tail) * 16 < len(chunk):
            for key in tail:
                insort(chunk, key)
        else:
            chunk += tail
            chunk.sort()
        tail.clear()
        if len(chunk) > CHUNK_KEYS:
            size = len(chunk) // (2 * len(chunk) // CHUNK_KEYS) + 1
            parts = [chunk[start : start + size] for start in range(0, len(chunk), size)]
            self._chunks[position : position + 1] = parts
            self._tails[position:position] = [[] for _ in parts[1:]]
            self._bounds[position:position] = [part[0] for part in parts[1:]]
