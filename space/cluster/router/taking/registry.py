"""Puts each request batch into the take queue for its query, and opens that queue if need be."""

from collections.abc import Hashable, Sequence
from functools import partial

from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.control_client import ControlClient
from space.cluster.router.taking.batches import RequestBatch
from space.cluster.router.taking.head_cache import HeadCache
from space.cluster.router.taking.take_queue import QueueMemory, RegistryHooks, TakeQueue
from space.engine.planning.queries import SHORT_QUERY_BYTES
from space.wire.commands import Read

MEMORIES_KEPT = 64


class TakeQueues:
    """The open take queues of one router, and what the latest of them have learnt."""

    def __init__(self, control: ControlClient, catalog_cache: CatalogCache, counters: Sequence[int] | None) -> None:
        self.queues: dict[Hashable, TakeQueue] = {}
        self._control = control
        self._catalog_cache = catalog_cache
        self._counters = counters
        self._memories: dict[Hashable, QueueMemory] = {}

    def enqueue(self, batch: RequestBatch) -> None:
        if not batch.charge(self._control.waiting_takes):
            return
        client, call, homes = batch.client, batch.first, batch.partitions
        transaction = getattr(call, "transaction", 0)
        shared = not (transaction or client.read_only or client.passes_over)
        key: Hashable = (type(call), call.query, transaction, None if shared else client, *homes)
        if (queue := self.queues.get(key)) is None:
            hooks = RegistryHooks(
                close=partial(self.queues.__delitem__, key),
                find_readers=partial(self.queues.get, (Read, call.query, 0, None, *homes)),
                enqueue=self.enqueue,
            )
            memory = self._memories.pop(key, None) or QueueMemory(HeadCache(homes, self._counters))
            if shared and len(call.query) <= SHORT_QUERY_BYTES:
                self._memories[key] = memory
                if len(self._memories) > MEMORIES_KEPT:
                    del self._memories[next(iter(self._memories))]
            queue = self.queues[key] = TakeQueue(self._control, self._catalog_cache, call, shared, memory, hooks)
        queue.join(batch)
