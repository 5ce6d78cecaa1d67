"""A sorted set of seqs, made for what queues do to one: batches join at the end and leave from the front."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from typing import Any

CHUNK_SEQS = 1024
_last = itemgetter(-1)


def cut_prefix(chunk: list[Any], leaving: list[Any], start: int) -> int:
    """Delete the front of a chunk, as far as it is the same as `leaving[start:]`. Returns how many were deleted."""
    if chunk[0] != leaving[start]:
        return 0
    count = len(leaving) - start
    if count > 1:
        count = min(count, len(chunk))
        if chunk[count - 1] != leaving[start + count - 1] or chunk[:count] != leaving[start : start + count]:
            count = next(offset for offset in range(count) if chunk[offset] != leaving[start + offset])
    del chunk[:count]
    return count


class Seqs:
    """A sorted set of seqs: appending or removing a prefix costs a copy, and anything else is O(log n) a seq."""

    __slots__ = ("chunks", "size")

    def __init__(self, ascending: list[int]) -> None:
        self.chunks = [ascending[:]]  # no chunk is empty
        self.size = len(ascending)
        if self.size > CHUNK_SEQS:
            self._split(0)

    def add(self, ascending: list[int]) -> None:
        """The seqs must be absent."""
        chunks = self.chunks
        self.size += len(ascending)
        if ascending[0] > chunks[-1][-1]:
            chunks[-1] += ascending
            if len(chunks[-1]) > CHUNK_SEQS:
                self._split(len(chunks) - 1)
            return
        for seq in ascending:
            position = min(bisect_left(chunks, seq, key=_last), len(chunks) - 1)
            insort(chunks[position], seq)
            if len(chunks[position]) > CHUNK_SEQS:
                self._split(position)

    def discard(self, seqs: list[int]) -> None:
        """Remove seqs in any order, ignoring absent ones. Once `size` is 0 the set must not be used again."""
        chunks = self.chunks
        done = 0
        while count := cut_prefix(chunks[0], seqs, done):
            done += count
            self.size -= count
            if not chunks[0]:
                del chunks[0]
            if done == len(seqs) or not chunks:
                return
        for seq in seqs[done:]:
            position = bisect_left(chunks, seq, key=_last)
            if position < len(chunks):
                chunk = chunks[position]
                offset = bisect_left(chunk, seq)
                if chunk[offset] == seq:
                    del chunk[offset]
                    self.size -= 1
                    if not chunk:
                        del chunks[position]

    def after(self, seq: int) -> Iterator[list[int]]:
        position = bisect_right(self.chunks, seq, key=_last)
        for chunk in islice(self.chunks, position, None):
            yield chunk[bisect_right(chunk, seq) :] if chunk[0] <= seq else chunk

    def _split(self, position: int) -> None:
        chunk = self.chunks[position]
        half = CHUNK_SEQS // 2
        self.chunks[position : position + 1] = [chunk[start : start + half] for start in range(0, len(chunk), half)]
