"""Hash and ordered indexes: from a key to the seqs that have it, in write order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from sortedcontainers import SortedList

from space.index.seqs import CHUNK_SEQS, Seqs
from space.index.sharded import ShardedMap

Key = Any


def _by_key(keys: Sequence[Key], seqs: list[int]) -> Iterable[tuple[Key, list[int]]]:
    if keys[0] == keys[-1] and keys.count(keys[0]) == len(keys):
        return ((keys[0], seqs),)
    grouped: defaultdict[Key, list[int]] = defaultdict(list)
    for key, seq in zip(keys, seqs):
        grouped[key].append(seq)
    return grouped.items()


class HashIndex:
    """O(1) a seq at a key's two ends, O(log n) between. A key with one seq holds just that integer."""

    __slots__ = ("_buckets", "size")

    def __init__(self) -> None:
        self._buckets: ShardedMap[int | Seqs] = ShardedMap()
        self.size = 0

    def add(self, keys: Sequence[Key], ascending: list[int]) -> None:
        buckets = self._buckets
        self.size += len(keys)
        if buckets.get(keys[0]) is None and len(set(keys)) == len(keys) and not buckets.has_any(keys):
            buckets.add_many(keys, ascending)
            self._appeared(keys)
            return
        for key, seqs in _by_key(keys, ascending):
            bucket = buckets.get(key)
            if bucket is None:
                buckets.add_many((key,), (Seqs(seqs) if len(seqs) > 1 else seqs[0],))
                self._appeared((key,))
            elif isinstance(bucket, int):
                buckets.replace(key, Seqs(sorted([bucket, *seqs])))
            else:
                bucket.add(seqs)

    def discard(self, keys: Sequence[Key], seqs: list[int]) -> None:
        buckets = self._buckets
        vanished: Sequence[Key]
        if buckets.get(keys[0]) == seqs[0] and buckets.get_many(keys) == seqs:
            vanished = keys
            self.size -= len(keys)
        else:
            vanished = []
            for key, leaving in _by_key(keys, seqs):
                bucket = buckets.get(key)
                if isinstance(bucket, Seqs):
                    self.size -= bucket.size
                    bucket.discard(leaving)
                    self.size += bucket.size
                    if not bucket.size:
                        vanished.append(key)
                elif bucket in leaving:
                    self.size -= 1
                    vanished.append(key)
        if vanished:
            buckets.delete_many(vanished)
            self._vanished(vanished)

    def first(self, key: Key) -> int | None:
        bucket = self._buckets.get(key)
        return bucket.chunks[0][0] if isinstance(bucket, Seqs) else bucket

    def under(self, key: Key, after: int = 0) -> Iterator[list[int]]:
        """One key's seqs past `after`, in lists that the caller must not change or keep."""
        bucket = self._buckets.get(key)
        if isinstance(bucket, Seqs):
            yield from bucket.after(after)
        elif bucket is not None and bucket > after:
            yield [bucket]

    def walk(self, keys: Iterator[Key], step: int = 1) -> Iterator[list[int]]:
        """The seqs of each key in turn, likewise. `step` is about how many the caller expects to need."""
        while some := list(islice(keys, step)):
            singles: list[int] = []
            for bucket in self._buckets.get_many(some):
                if isinstance(bucket, int):
                    singles.append(bucket)
                elif bucket is not None:
                    if singles:
                        yield singles
                        singles = []
                    yield from bucket.chunks
            if singles:
                yield singles
            step = min(step * 4, CHUNK_SEQS)

    def _appeared(self, keys: Sequence[Key]) -> None:
        pass

    def _vanished(self, keys: Sequence[Key]) -> None:
        pass


class OrderedIndex(HashIndex):
    """Also keeps its distinct keys sorted, at O(log n) for each that comes or goes."""

    __slots__ = ("keys",)

    def __init__(self) -> None:
        super().__init__()
        self.keys: SortedList[Key] = SortedList()

    def _appeared(self, keys: Sequence[Key]) -> None:
        if len(keys) == 1:
            self.keys.add(keys[0])
        else:
            self.keys.update(sorted(keys))  # in order, each lands near the last in memory

    def _vanished(self, keys: Sequence[Key]) -> None:
        if not self.size:
            self.keys.clear()
            return
        if len(keys) > 1 and list(islice(self.keys, len(keys))) == keys:
            pop = self.keys.pop
            for _ in keys:
                pop(0)
            return
        remove = self.keys.remove
        for key in keys:
            remove(key)
