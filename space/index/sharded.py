"""A dict that never stalls in one big resize: past a size it becomes many small dicts."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, TypeVar

V = TypeVar("V")

SPLIT_AT_KEYS = 40_000
SHARDS = 251  # prime, so that evenly spaced integers spread


class ShardedMap(Generic[V]):
    """Every operation is O(1) a key. Values are never None."""

    __slots__ = ("_shards", "_whole")

    def __init__(self) -> None:
        self._whole: dict[Hashable, V] = {}
        self._shards: list[dict[Hashable, V]] = []

    def __len__(self) -> int:
        return sum(map(len, self._shards)) if self._shards else len(self._whole)

    def get(self, key: Hashable) -> V | None:
        return (self._shards[hash(key) % SHARDS] if self._shards else self._whole).get(key)

    def get_many(self, keys: Iterable[Hashable]) -> list[V | None]:
        if shards := self._shards:
            return [shards[hash(key) % SHARDS].get(key) for key in keys]
        return list(map(self._whole.get, keys))

    def has_any(self, keys: Iterable[Hashable]) -> bool:
        if shards := self._shards:
            return any([key in shards[hash(key) % SHARDS] for key in keys])  # noqa: C419 (faster when none is)
        return not self._whole.keys().isdisjoint(keys)

    def put_many(self, keys: Sequence[Hashable], values: Iterable[V]) -> None:
        if not self._shards:
            if len(self._whole) + len(keys) < SPLIT_AT_KEYS:
                self._whole.update(zip(keys, values))
                return
            whole, self._whole = self._whole, {}
            self._shards = [{} for _ in range(SHARDS)]
            self.put_many(list(whole), whole.values())
        shards = self._shards
        for key, value in zip(keys, values):
            shards[hash(key) % SHARDS][key] = value

    def delete_many(self, keys: Iterable[Hashable]) -> None:
        """The keys must be present."""
        if not (shards := self._shards):
            whole = self._whole
            for key in keys:
                del whole[key]
            return
        for key in keys:
            del shards[hash(key) % SHARDS][key]
        if len(shards[0]) < SPLIT_AT_KEYS // SHARDS // 4 and len(self) < SPLIT_AT_KEYS // 8:
            self._shards = []  # a dict does not shrink, so this is what gives the memory back
            for shard in shards:
                self._whole.update(shard)
