"""Puts each party at the desk for its question, and opens that desk if need be."""

from collections.abc import Hashable, Sequence
from functools import partial

from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.control_client import ControlClient
from space.cluster.router.taking.batches import RequestBatch
from space.cluster.router.taking.head_cache import HeadCache
from space.cluster.router.taking.take_queue import Surroundings, TakeQueue
from space.engine.planning.queries import SHORT_QUERY_BYTES
from space.wire.commands import Read

OUTLOOKS_KEPT = 64


class TakeQueues:
    def __init__(self, control: ControlClient, catalog_cache: CatalogCache, counters: Sequence[int] | None) -> None:
        self.queues: dict[Hashable, TakeQueue] = {}
        self._control = control
        self._catalog_cache = catalog_cache
        self._counters = counters
        self._outlooks: dict[Hashable, HeadCache] = {}

    def seat(self, party: RequestBatch) -> None:
        if not party.charge(self._control.waiting_takes):
            return
        client, call, homes = party.client, party.first, party.partitions
        transaction = getattr(call, "transaction", 0)
        shared = not (transaction or client.read_only or client.passes_over)
        key: Hashable = (type(call), call.query, transaction, None if shared else client, *homes)
        if (queue := self.queues.get(key)) is None:
            surroundings = Surroundings(
                close=partial(self.queues.__delitem__, key),
                readers=partial(self.queues.get, (Read, call.query, 0, None, *homes)),
                reseat=self.seat,
            )
            head_cache = self._head_cache(key if shared and len(call.query) <= SHORT_QUERY_BYTES else None, homes)
            queue = self.queues[key] = TakeQueue(
                self._control, self._catalog_cache, call, shared, head_cache, surroundings
            )
        queue.join(party)

    def _head_cache(self, key: Hashable | None, partitions: list[int]) -> HeadCache:
        """Under a key it outlasts the desk, which closes whenever its last caller has been served."""
        head_cache = self._outlooks.pop(key, None) or HeadCache(partitions, self._counters)
        if key is not None:
            self._outlooks[key] = head_cache
            if len(self._outlooks) > OUTLOOKS_KEPT:
                del self._outlooks[next(iter(self._outlooks))]
        return head_cache
