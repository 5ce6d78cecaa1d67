"""Hash and ordered indexes: from a key to the seqs that have it, in write order."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from operator import is_, is_not
from typing import cast

from space.index.counts import RangeCounts
from space.index.ordered import BOTH, Inclusive, SortedKeys
from space.index.ordered import Key as Key
from space.index.seqs import CHUNK_SEQS, Seqs
from space.index.sharded import ShardedMap

FEW_KEYS = 8
_SEQ_BYTES = 9
_BUCKET_BYTES = 180
"""The memory of a `Seqs`, without its members."""
_NUMBER_BYTES = 32

Weigh = Callable[[Sequence[Key]], int]
"""Gives the bytes of some keys."""


def _by_key(keys: Sequence[Key], seqs: list[int]) -> Iterable[tuple[Key, list[int]]]:
    if keys[0] == keys[-1] and keys.count(keys[0]) == len(keys):
        return ((keys[0], seqs),)
    grouped: defaultdict[Key, list[int]] = defaultdict(list)
    for key, seq in zip(keys, seqs):
        grouped[key].append(seq)
    return grouped.items()


class HashIndex:
    """A map from keys to their seqs, in which a change is O(1) at either end of a key's seqs and O(log n) between."""

    __slots__ = ("_buckets", "_counts", "_key_bytes", "_sorted", "_weigh", "bytes", "size")
    _SLOT_BYTES = 44

    def __init__(self, weigh: Weigh | None = None) -> None:
        """Without `weigh`, each key is counted as a number."""
        self._buckets: ShardedMap[int | Seqs] = ShardedMap()  # a key with one seq holds just that integer
        self._weigh = weigh
        self._sorted: SortedKeys | None = None  # only in an ordered index
        self._counts: RangeCounts | None = None  # only in an ordered index, while its ranges are being counted
        self._key_bytes = self._SLOT_BYTES + (0 if weigh else _NUMBER_BYTES)
        self.size = 0
        self.bytes = 0
        """The estimated memory of the index."""

    def add(self, keys: list[Key], ascending: list[int]) -> None:
        buckets = self._buckets
        self.size += len(keys)
        self.bytes += _SEQ_BYTES * len(keys)
        if self._counts is not None:
            self._update_counts(self._counts, keys, 1)
        if len(keys) > FEW_KEYS and buckets.get(keys[0]) is None and len(set(keys[:FEW_KEYS])) == FEW_KEYS:
            found = buckets.set_defaults(keys, ascending)  # most of them are likely to be new
            if found == ascending:
                self._appeared(keys)
                return
            self._appeared(list(compress(keys, map(is_, found, ascending))))
            known = list(map(is_not, found, ascending))
            keys, ascending = list(compress(keys, known)), list(compress(ascending, known))
        for key, seqs in ((keys[0], ascending),) if len(keys) == 1 else _by_key(keys, ascending):
            bucket = buckets.get(key)
            if isinstance(bucket, Seqs):
                bucket.add(seqs)
            elif bucket is None:
                if len(seqs) > 1:
                    self.bytes += _BUCKET_BYTES
                buckets.add(key, Seqs(seqs) if len(seqs) > 1 else seqs[0])
                self._appeared([key])
            else:
                self.bytes += _BUCKET_BYTES
                buckets.replace(key, Seqs(sorted([bucket, *seqs])))

    def discard(self, keys: list[Key], seqs: list[int]) -> None:
        buckets, size = self._buckets, self.size
        if buckets.get(keys[0]) == seqs[0] and (len(keys) == 1 or buckets.get_many(keys) == seqs):
            vanished = keys
            self.size -= len(keys)
        else:
            vanished = []
            for key, leaving in ((keys[0], seqs),) if len(keys) == 1 else _by_key(keys, seqs):
                bucket = buckets.get(key)
                if isinstance(bucket, Seqs):
                    self.size -= bucket.size
                    bucket.discard(leaving)
                    self.size += bucket.size
                    if not bucket.size:
                        self.bytes -= _BUCKET_BYTES
                        vanished.append(key)
                elif bucket in leaving:
                    self.size -= 1
                    vanished.append(key)
        self.bytes -= _SEQ_BYTES * (size - self.size)
        if self._counts is not None:
            self._update_counts(self._counts, keys, -1 if size - self.size == len(keys) else None)
        if vanished:
            buckets.delete_many(vanished)
            self._vanished(vanished)

    def growth(self, keys: list[Key]) -> int:
        """Estimate how many bytes the index would grow by, with a new seq under each of these keys."""
        new = [key for key in set(keys) if self._buckets.get(key) is None]
        return _SEQ_BYTES * len(keys) + self._key_bytes * len(new) + (self._weigh(new) if self._weigh else 0)

    def first(self, key: Key) -> int | None:
        bucket = self._buckets.get(key)
        return bucket.chunks[0][0] if isinstance(bucket, Seqs) else bucket

    def head_under(self, key: Key, limit: int) -> list[int]:
        """The first `limit` seqs under a key."""
        bucket = self._buckets.get(key)
        if not isinstance(bucket, Seqs):
            return [] if bucket is None else [bucket][:limit]
        if len(bucket.chunks) == 1 or limit <= len(bucket.chunks[0]):
            return bucket.chunks[0][:limit]
        return list(islice(chain.from_iterable(bucket.chunks), limit))

    def count(self, keys: list[Key]) -> int:
        """Count the seqs under these keys, at O(1) a key."""
        total = 0
        for bucket in self._buckets.get_many(keys):
            total += bucket.size if isinstance(bucket, Seqs) else bucket is not None
        return total

    def under(self, key: Key, after: int = 0) -> Iterator[list[int]]:
        """The seqs under a key that are past `after`, in lists that the caller must not change or keep."""
        bucket = self._buckets.get(key)
        if isinstance(bucket, Seqs):
            yield from bucket.after(after)
        elif bucket is not None and bucket > after:
            yield [bucket]

    def walk(self, keys: Iterator[Key], step: int = 1) -> Iterator[list[int]]:
        """The seqs of each key in turn, as `under` gives them. `step` is about how many the caller will need."""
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

    def _update_counts(self, counts: RangeCounts, keys: list[Key], change: int | None) -> None:
        counts.update(keys, change)
        if counts.unused_updates > self.size:  # so keeping them has cost more than counting again would
            self._counts = None

    def _appeared(self, keys: list[Key]) -> None:
        self.bytes += self._key_bytes * len(keys) + (self._weigh(keys) if self._weigh else 0)
        if self._sorted is not None:
            self._sorted.add(keys)

    def _vanished(self, keys: list[Key]) -> None:
        if self.size:
            self.bytes -= self._key_bytes * len(keys) + (self._weigh(keys) if self._weigh else 0)
            if self._sorted is not None:
                self._sorted.remove(keys)
        else:
            self.bytes = 0
            if self._sorted is not None:
                self._sorted.clear()


class OrderedIndex(HashIndex):
    """A hash index that also keeps its distinct keys sorted, at O(log n) for each key that comes or goes."""

    __slots__ = ("keys",)
    _SLOT_BYTES = 52

    def __init__(self, weigh: Weigh | None = None) -> None:
        super().__init__(weigh)
        self.keys = self._sorted = SortedKeys()

    def is_distinct(self) -> bool:
        """Whether no two seqs share a key, so that counting keys counts seqs."""
        return len(self._buckets) == self.size

    def count_range(self, low: Key, high: Key, inclusive: Inclusive, most_chunks: int) -> int | None:
        """Count the seqs in a range that has a high end. None means call again: each call makes progress."""
        self._counts = self._counts or RangeCounts(self.keys, self.count)
        return self._counts.count(low, high, inclusive, most_chunks)

    def head(self, limit: int, low: Key = None, high: Key = None, inclusive: Inclusive = BOTH) -> list[int]:
        """The first `limit` seqs that `walk` would give for a range of keys."""
        seqs: list[int] = []
        keys, get = self.keys.lowest(limit, low, high, inclusive), self._buckets.get
        if len(keys) > FEW_KEYS and set(map(type, found := self._buckets.get_many(keys))) == {int}:
            return cast(list[int], found)
        for key in keys:
            bucket = get(key)
            if isinstance(bucket, int):
                seqs.append(bucket)
            elif bucket is not None:
                for chunk in bucket.chunks:
                    if len(seqs) + len(chunk) >= limit:
                        return (seqs + chunk[:limit])[:limit] if seqs else chunk[:limit]
                    seqs += chunk
        return seqs[:limit]
