"""Collections for asyncio callers. `blocking/collections.py` is its twin."""

from space.wire.collections import CollectionKind
from space_client.operations import collections
from space_client.operations.scope import awaitable


class Collection(collections.BaseCollection):
    """What queues, stacks, deques and priority queues can all do."""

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
    """A named queue in a space: first in, first out."""

    _kind = CollectionKind.QUEUE
    push = awaitable(collections.push)


class Stack(Collection):
    """A named stack in a space: last in, first out."""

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
