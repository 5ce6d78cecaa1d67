"""A dict that never stalls in one big resize: once it is large, further keys go to many small dicts."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, TypeVar

V = TypeVar("V")

FIRST_KEYS = 170_000
"""The first dict takes this many. Growing it to that size takes a few milliseconds."""
SHARDS = 251  # prime, so that evenly spaced integers spread


class ShardedMap(Generic[V]):
    """Every operation is O(1) a key. Values are never None."""

    __slots__ = ("_first", "_sharded_count", "_shards")

    def __init__(self) -> None:
        self._first: dict[Hashable, V] = {}
        self._shards: list[dict[Hashable, V]] = []
        self._sharded_count = 0

    def __len__(self) -> int:
        return len(self._first) + self._sharded_count

    def get(self, key: Hashable) -> V | None:
        value = self._first.get(key)
        return self._shards[hash(key) % SHARDS].get(key) if value is None and self._shards else value

    def get_many(self, keys: Sequence[Hashable]) -> list[V | None]:
        values = list(map(self._first.get, keys))
        if shards := self._shards:
            return [shards[hash(key) % SHARDS].get(key) if v is None else v for key, v in zip(keys, values)]
        return values

    def has_any(self, keys: Sequence[Hashable]) -> bool:
        if not self._first.keys().isdisjoint(keys):
            return True
        shards = self._shards
        return bool(shards) and True in [key in shards[hash(key) % SHARDS] for key in keys]

    def add_many(self, keys: Sequence[Hashable], values: Iterable[V]) -> None:
        """The keys must be distinct and absent."""
        if len(self._first) + len(keys) <= FIRST_KEYS:
            self._first.update(zip(keys, values))
            return
        shards = self._shards = self._shards or [{} for _ in range(SHARDS)]
        self._sharded_count += len(keys)
        for key, value in zip(keys, values):
            shards[hash(key) % SHARDS][key] = value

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
            self._shards, self._sharded_count = [], 0
            for shard in shards:
                first.update(shard)
