"""Collections for blocking callers. `aio/collections.py` is its twin."""

import builtins
from collections.abc import Iterator
from typing import Any

from space.wire.collections import CollectionKind
from space_client.operations import collections
from space_client.operations.scope import blocking


class Collection(collections.BaseCollection):
    """What queues, stacks, deques and priority queues can all do."""

    length = blocking(collections.length)
    slice = blocking(collections.slice_of)
    index = blocking(collections.index)
    index_many = blocking(collections.index_many)
    expire = blocking(collections.expire)
    ttl = blocking(collections.ttl)
    destroy = blocking(collections.destroy)
    pop = blocking(collections.pop)
    pop_many = blocking(collections.pop_many)

    def __len__(self) -> int:
        return self.length()

    def __getitem__(self, where: int | builtins.slice) -> Any:
        if isinstance(where, slice):
            return self.slice(where.start, where.stop, where.step)
        for value in self.slice(where, where + 1 or None):
            return value
        raise IndexError(f"{self.name!r} has no value at index {where}")

    def __contains__(self, value: object) -> bool:
        return self.index(value) is not None

    def __iter__(self) -> Iterator[Any]:
        """Iterate over one copy of all the values."""
        return iter(self.slice())

    def __reversed__(self) -> Iterator[Any]:
        return iter(self.slice(step=-1))


class Queue(Collection):
    """A named queue in a space: first in, first out."""

    _kind = CollectionKind.QUEUE
    push = blocking(collections.push)


class Stack(Collection):
    """A named stack in a space: last in, first out."""

    _kind = CollectionKind.STACK
    push = blocking(collections.push)


class Deque(Collection):
    """A queue with two ends. `push` is `push_back`, and `pop` is `pop_front`."""

    _kind = CollectionKind.DEQUE
    push = blocking(collections.push)
    push_back = blocking(collections.push)
    push_front = blocking(collections.push_front)
    pop_front = blocking(collections.pop)
    pop_front_many = blocking(collections.pop_many)
    pop_back = blocking(collections.pop_back)
    pop_back_many = blocking(collections.pop_back_many)


class PriorityQueue(Collection):
    """Distinct values, which come out as (value, score): the lowest score first, and ties in push order."""

    _kind = CollectionKind.PRIORITY_QUEUE
    push = blocking(collections.push_scored)
    between = blocking(collections.between)
