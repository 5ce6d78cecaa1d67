"""Puts each party at the desk for its question, and opens that desk if need be."""

from collections.abc import Hashable, Sequence
from functools import partial

from space.cluster.router.catalog_cache import Mirror
from space.cluster.router.control_client import Office
from space.cluster.router.taking.batches import Party
from space.cluster.router.taking.head_cache import Outlook
from space.cluster.router.taking.take_queue import Desk, Surroundings
from space.engine.planning.queries import SHORT_QUERY_BYTES
from space.wire.commands import Read

OUTLOOKS_KEPT = 64


class Seating:
    def __init__(self, office: Office, mirror: Mirror, gauges: Sequence[int] | None) -> None:
        self.desks: dict[Hashable, Desk] = {}
        self._office = office
        self._mirror = mirror
        self._gauges = gauges
        self._outlooks: dict[Hashable, Outlook] = {}

    def seat(self, party: Party) -> None:
        if not party.charge(self._office.waiting_takes):
            return
        client, call, homes = party.client, party.first, party.partitions
        transaction = getattr(call, "transaction", 0)
        shared = not (transaction or client.read_only or client.passes_over)
        key: Hashable = (type(call), call.query, transaction, None if shared else client, *homes)
        if (desk := self.desks.get(key)) is None:
            surroundings = Surroundings(
                close=partial(self.desks.__delitem__, key),
                readers=partial(self.desks.get, (Read, call.query, 0, None, *homes)),
                reseat=self.seat,
            )
            outlook = self._outlook(key if shared and len(call.query) <= SHORT_QUERY_BYTES else None, homes)
            desk = self.desks[key] = Desk(self._office, self._mirror, call, shared, outlook, surroundings)
        desk.join(party)

    def _outlook(self, key: Hashable | None, partitions: list[int]) -> Outlook:
        """Under a key it outlasts the desk, which closes whenever its last caller has been served."""
        outlook = self._outlooks.pop(key, None) or Outlook(partitions, self._gauges)
        if key is not None:
            self._outlooks[key] = outlook
            if len(self._outlooks) > OUTLOOKS_KEPT:
                del self._outlooks[next(iter(self._outlooks))]
        return outlook
