"""A dict that never stalls in one big resize: once it is large, further keys go to many small dicts."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

V = TypeVar("V")

FIRST_KEYS = 170_000
"""The first dict grows to this many. Growing it to that size takes a few milliseconds."""
RESIZE_RATIO = 16
"""The first dict grows further only for a batch, as at a restart, that is about as much work as the resize."""
SLOTS = 8191  # prime, so that evenly spaced integers spread
FEWEST_SLOTS = 32
"""A shard has from this many slots to twice as many. Shards of one size would all resize in the same moment."""


class ShardedMap(Generic[V]):
    """A map whose every operation is O(1) a key, with no long resize, and whose values are never None."""

    __slots__ = ("_first", "_sharded_count", "_shards", "_slots", "get")

    def __init__(self) -> None:
        self._first: dict[Hashable, V] = {}
        self._shards: list[dict[Hashable, V]] = []
        self._slots: list[dict[Hashable, V]] = []  # the shard for each remainder of a hash
        self._sharded_count = 0
        self.get: Callable[[Hashable], V | None] = self._first.get

    def __len__(self) -> int:
        return len(self._first) + self._sharded_count

    def get_many(self, keys: Sequence[Hashable]) -> list[V | None]:
        values = list(map(self._first.get, keys))
        if slots := self._slots:
            return [slots[hash(key) % SLOTS].get(key) if v is None else v for key, v in zip(keys, values)]
        return values

    def has_any(self, keys: Sequence[Hashable]) -> bool:
        if self._first and not self._first.keys().isdisjoint(keys):
            return True
        if slots := self._slots:
            for key in keys:
                if key in slots[hash(key) % SLOTS]:
                    return True
        return False

    def add(self, key: Hashable, value: V) -> None:
        """The key must be absent."""
        if len(self._first) < FIRST_KEYS:
            self._first[key] = value
        else:
            self._own_slots()[hash(key) % SLOTS][key] = value
            self._sharded_count += 1

    def add_many(self, keys: Sequence[Hashable], values: Sequence[V]) -> None:
        """The keys must be distinct and absent."""
        if self._fits(len(keys)):
            self._first.update(zip(keys, values))
            return
        slots = self._own_slots()
        self._sharded_count += len(keys)
        for key, value in zip(keys, values):
            slots[hash(key) % SLOTS][key] = value

    def set_defaults(self, keys: Sequence[Hashable], values: Sequence[V]) -> list[V]:
        """`dict.setdefault` for each key in turn."""
        first = self._first
        if not self._shards and self._fits(len(keys)):
            return list(map(first.setdefault, keys, values))
        slots = self._own_slots()
        before = sum(map(len, self._shards))
        found = [
            first[key] if key in first else slots[hash(key) % SLOTS].setdefault(key, value)
            for key, value in zip(keys, values)
        ]
        self._sharded_count += sum(map(len, self._shards)) - before
        return found

    def replace(self, key: Hashable, value: V) -> None:
        (self._first if key in self._first else self._slots[hash(key) % SLOTS])[key] = value

    def delete_many(self, keys: Sequence[Hashable]) -> None:
        """The keys must be present."""
        first, slots = self._first, self._slots
        if not slots:
            if len(keys) == len(first):
                first.clear()  # a dict does not shrink, so this is what gives its memory back
                return
            for key in keys:
                del first[key]
            return
        for key in keys:
            if first.pop(key, None) is None:
                del slots[hash(key) % SLOTS][key]
                self._sharded_count -= 1
        if self._sharded_count < FIRST_KEYS // 32 and len(self) <= FIRST_KEYS // 2:
            for shard in self._shards:
                first.update(shard)
            self._shards, self._slots, self._sharded_count, self.get = [], [], 0, first.get

    def release(self) -> Iterator[list[Any]]:
        """Free the shards, and yield an empty batch after each as a pause. The map is of no use afterwards."""
        while self._shards:
            self._shards.pop().clear()
            yield []

    def _fits(self, count: int) -> bool:
        return len(self._first) + count <= FIRST_KEYS or len(self._first) <= count * RESIZE_RATIO

    def _own_slots(self) -> list[dict[Hashable, V]]:
        if not self._slots:
            while len(self._slots) < SLOTS:
                self._shards.append({})
                self._slots += self._shards[-1:] * (FEWEST_SLOTS + len(self._shards) % FEWEST_SLOTS)
            self.get = _getter(self._first, self._slots)
        return self._slots


def _getter(first: dict[Hashable, V], slots: list[dict[Hashable, V]]) -> Callable[[Hashable], V | None]:
    def get(key: Hashable) -> V | None:
        value = first.get(key)
        return slots[hash(key) % SLOTS].get(key) if value is None else value

    return get
