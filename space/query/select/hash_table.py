"""A hash table that grows in small steps. One dict of a million keys would stall every client while it resized."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import isqrt
from typing import Any

from space.query.cost import key_bytes
from space.query.keys import Key

FIRST_PART_KEYS = 20_000
SLOT_BYTES = 50
_EMPTY_BYTES = 400
_HASH_CLASSES = 16_381


class ShardedTable:
    """The groups or the distinct values of a SELECT, spread over many dicts once they are numerous."""

    __slots__ = ("_first", "_shards", "bytes")

    def __init__(self) -> None:
        self._first: dict[Key, Any] = {}
        self._shards: defaultdict[int, dict[Key, Any]] = defaultdict(dict)
        self.bytes = _EMPTY_BYTES
        """Estimated memory, counting only the keys that `unseen` has added."""

    def part(self, key: Key) -> dict[Key, Any]:
        """The dict that has this key, or should get it."""
        first = self._first
        if len(first) < FIRST_PART_KEYS or key in first:
            return first
        # The root makes shards of unequal sizes, which therefore do not all resize at once.
        return self._shards[isqrt(hash(key) % _HASH_CLASSES)]

    def unseen(self, things: Iterable[Any], keys: Iterable[Key]) -> list[Any]:
        """Return the things whose keys are new, and add those keys."""
        fresh, added = [], []
        for thing, key in zip(things, keys):
            part = self.part(key)
            if key not in part:
                part[key] = None
                fresh.append(thing)
                added.append(key)
        self.bytes += SLOT_BYTES * len(added) + key_bytes(added)
        return fresh

    def release(self) -> Iterator[list[Any]]:
        """Frees the shards, with an empty chunk of result after each. The table is of no use afterwards."""
        while self._shards:
            self._shards.popitem()
            yield []
