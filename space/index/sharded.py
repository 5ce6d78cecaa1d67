"""A dict that never stalls in one big resize: once it is large, further keys go to many small dicts."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

V = TypeVar("V")

FIRST_KEYS = 170_000
"""The first dict grows to this many. Growing it to that size takes a few milliseconds."""
WHOLE_KEYS = 2_000_000
"""Or, at a restart, it is given up to this many at once, and takes no more until it is small again."""
SHARDS = 251  # prime, so that evenly spaced integers spread


class ShardedMap(Generic[V]):
    """Every operation is O(1) a key. Values are never None."""

    __slots__ = ("_first", "_sharded_count", "_shards", "get")

    def __init__(self) -> None:
        self._first: dict[Hashable, V] = {}
        self._shards: list[dict[Hashable, V]] = []
        self._sharded_count = 0
        self.get: Callable[[Hashable], V | None] = self._first.get

    def __len__(self) -> int:
        return len(self._first) + self._sharded_count

    def get_many(self, keys: Sequence[Hashable]) -> list[V | None]:
        values = list(map(self._first.get, keys))
        if shards := self._shards:
            return [shards[hash(key) % SHARDS].get(key) if v is None else v for key, v in zip(keys, values)]
        return values

    def has_any(self, keys: Sequence[Hashable]) -> bool:
        if self._first and not self._first.keys().isdisjoint(keys):
            return True
        if shards := self._shards:
            for key in keys:
                if key in shards[hash(key) % SHARDS]:
                    return True
        return False

    def add(self, key: Hashable, value: V) -> None:
        """The key must be absent."""
        if len(self._first) < FIRST_KEYS:
            self._first[key] = value
        else:
            self._own_shards()[hash(key) % SHARDS][key] = value
            self._sharded_count += 1

    def add_many(self, keys: Sequence[Hashable], values: Sequence[V]) -> None:
        """The keys must be distinct and absent."""
        if self._fits(len(keys)):
            self._first.update(zip(keys, values))
            return
        shards = self._own_shards()
        self._sharded_count += len(keys)
        for key, value in zip(keys, values):
            shards[hash(key) % SHARDS][key] = value

    def set_defaults(self, keys: Sequence[Hashable], values: Sequence[V]) -> list[V]:
        """`dict.setdefault` for each key in turn."""
        first = self._first
        if not self._shards and self._fits(len(keys)):
            return list(map(first.setdefault, keys, values))
        shards = self._own_shards()
        before = sum(map(len, shards))
        found = [
            first[key] if key in first else shards[hash(key) % SHARDS].setdefault(key, value)
            for key, value in zip(keys, values)
        ]
        self._sharded_count += sum(map(len, shards)) - before
        return found

    def replace(self, key: Hashable, value: V) -> None:
        (self._first if key in self._first else self._shards[hash(key) % SHARDS])[key] = value

    def delete_many(self, keys: Sequence[Hashable]) -> None:
        """The keys must be present."""
        first, shards = self._first, self._shards
        if not shards:
            if len(keys) == len(first):
                first.clear()  # a dict does not shrink, so this is what gives its memory back
                return
            for key in keys:
                del first[key]
            return
        for key in keys:
            if first.pop(key, None) is None:
                del shards[hash(key) % SHARDS][key]
                self._sharded_count -= 1
        if self._sharded_count < FIRST_KEYS // 32 and len(self) <= FIRST_KEYS // 2:
            self._shards, self._sharded_count, self.get = [], 0, first.get
            for shard in shards:
                first.update(shard)

    def _fits(self, count: int) -> bool:
        return len(self._first) + count <= (FIRST_KEYS if self._first else WHOLE_KEYS)

    def _own_shards(self) -> list[dict[Hashable, V]]:
        if not self._shards:
            self._shards = [{} for _ in range(SHARDS)]
            self.get = _getter(self._first, self._shards)
        return self._shards


def _getter(first: dict[Hashable, V], shards: list[dict[Hashable, V]]) -> Callable[[Hashable], V | None]:
    def get(key: Hashable) -> V | None:
        value = first.get(key)
        return shards[hash(key) % SHARDS].get(key) if value is None else value

    return get
