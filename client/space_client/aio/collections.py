"""Collections for asyncio. `collections_blocking.py` is its twin."""

from space.wire.collections import CollectionKind
from space_client.operations import collections
from space_client.operations.calling import awaitable


class Collection(collections.BaseCollection):
    """What all four kinds can do."""

    length = awaitable(collections.length)
    slice = awaitable(collections.slice_of)
    index = awaitable(collections.index)
    index_many = awaitable(collections.index_many)
    expire = awaitable(collections.expire)
    ttl = awaitable(collections.ttl)
    destroy = awaitable(collections.destroy)
    pop = awaitable(collections.pop)
    pop_many = awaitable(collections.pop_many)


class Queue(Collection):
    """First in, first out."""

    _kind = CollectionKind.QUEUE
    push = awaitable(collections.push)


class Stack(Collection):
    """Last in, first out."""

    _kind = CollectionKind.STACK
    push = awaitable(collections.push)


class Deque(Collection):
    """A queue with two ends. `push` is `push_back`, and `pop` is `pop_front`."""

    _kind = CollectionKind.DEQUE
    push = awaitable(collections.push)
    push_back = awaitable(collections.push)
    push_front = awaitable(collections.push_front)
    pop_front = awaitable(collections.pop)
    pop_front_many = awaitable(collections.pop_many)
    pop_back = awaitable(collections.pop_back)
    pop_back_many = awaitable(collections.pop_back_many)


class PriorityQueue(Collection):
    """Distinct values, which come out as (value, score): the lowest score first, and ties in push order."""

    _kind = CollectionKind.PRIORITY_QUEUE
    push = awaitable(collections.push_scored)
    between = awaitable(collections.between)


class Collections:
    """The methods of a space that give its collections."""

    def queue(self, name: str, *, capacity: int | None = None, overflow: bool = False) -> Queue:
        """Past `capacity` a push raises `Full`, or with `overflow` evicts the oldest values."""
        return Queue(self, name, capacity, overflow)

    def stack(self, name: str, *, capacity: int | None = None, overflow: bool = False) -> Stack:
        """Past `capacity` a push raises `Full`. A stack refuses `overflow`."""
        return Stack(self, name, capacity, overflow)

    def deque(self, name: str, *, capacity: int | None = None, overflow: bool = False) -> Deque:
        """Past `capacity` a push raises `Full`, or with `overflow` evicts from the other end."""
        return Deque(self, name, capacity, overflow)

    def priority_queue(self, name: str, *, capacity: int | None = None, overflow: bool = False) -> PriorityQueue:
        """Past `capacity` a push raises `Full`, or with `overflow` evicts the highest scores."""
        return PriorityQueue(self, name, capacity, overflow)
