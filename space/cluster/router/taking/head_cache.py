"""Gathers the partitions' first matches for a plain take or read, and remembers them from round to round.

On one machine an offer stands for as long as the partition's version counter shows no change but the queue's own takes
(`participant/version_counters.py`). Only the partitions that have changed are asked again, so a take costs the same
however many there are. In a cluster, every round asks them all.
"""

from collections.abc import Sequence
from math import inf
from time import monotonic

from msgspec import structs

from space.cluster.coordinator.chooser import UNLIMITED, Choice, Contender, choose, runs_of
from space.cluster.coordinator.permits import Permits
from space.cluster.participant.version_counters import COUNTERS, WRAP
from space.cluster.router.asking import Pending, answers_of
from space.cluster.router.merging import fair_share
from space.cluster.router.sessions.client import ClientSession
from space.wire import limits
from space.wire.coordination import Candidates, Offer

MOST_DEPTH = 2048
"""How far ahead to look, at most, in a partition whose offer has lasted until it was used up."""


def enough_bytes() -> int:
    """A round ends with the entry that passes this size.

    A partition that has cut its offer short has shown more than this, so none of its entries is overtaken. An SDK that
    gets more than this calls again.
    """
    return limits.DEQUEUE_BYTES - limits.ENTRY_BYTES


class _Cached:
    """One partition's offer, less the entries that the queue has taken since."""

    def __init__(self, partition: int, offer: Offer, asked_at: float) -> None:
        self.offer, self.run = offer, runs_of(partition, offer)[0]
        self.depth = len(self.run.seqs)
        self.expires = asked_at + offer.version.seconds if offer.version else -inf


class HeadCache:
    """The latest offer of each partition for one query."""

    def __init__(self, partitions: list[int], counters: Sequence[int] | None) -> None:
        """`counters` are the version counters of all partitions, if they are on this machine."""
        self.partitions = partitions
        self.counters = counters
        self._cached: dict[int, _Cached] = {}
        self._asked: dict[int, Pending] = {}
        self._asked_at = 0.0

    def refresh(self, client: ClientSession, question: Candidates) -> None:
        """Ask the partitions whose offers are stale or short. The result is good for the calls that have arrived."""
        self._asked, self._asked_at = {}, monotonic()
        depth = question.depth and fair_share(question.depth, len(self.partitions))
        for partition in self.partitions:
            if (cached := self._cached.get(partition)) is None or not self._stands(partition, cached):
                self._ask(client, question, partition, depth)
            elif cached.run.more and len(cached.run.seqs) < (depth or inf):
                self._ask(client, question, partition, depth and max(depth, min(4 * cached.depth, MOST_DEPTH)))

    def _stands(self, partition: int, cached: _Cached) -> bool:
        if self.counters is None or (version := cached.offer.version) is None or self._asked_at >= cached.expires:
            return False
        return self.counters[partition * COUNTERS + version.counter] == version.reading

    def _ask(self, client: ClientSession, question: Candidates, partition: int, depth: int | None) -> None:
        self.forget(partition)
        self._asked[partition] = client.ask(partition, structs.replace(question, depth=depth))

    async def best(self, client: ClientSession, question: Candidates, permits: Permits, grouped: bool) -> Choice:
        """After `refresh`: choose `question.depth` entries, and ask for more where that is needed to tell which."""
        wanted, room_bytes = question.depth or UNLIMITED, UNLIMITED if question.purpose == "read" else enough_bytes()
        while True:
            asked, self._asked = self._asked, {}
            for partition, answer in zip(asked, await answers_of(asked.values())):
                self._cached[partition] = _Cached(partition, question.decode(answer), self._asked_at)
            cached = self._cached.values()
            allowed = await permits.for_offers(one.offer for one in cached) if permits.rules else {}
            contender = Contender(0, tuple([one.run for one in cached]))
            choice = choose([contender], allowed, wanted, room_bytes=room_bytes, grouped=grouped)
            if not choice.too_shallow:
                return choice
            for partition in choice.too_shallow:
                self._ask(client, question, partition, question.depth)

    def took(self, homes: list[int]) -> None:
        """Each of these partitions has handed out its first entry, once for each time that it is named."""
        for partition in set(homes):
            if (cached := self._cached.get(partition)) is not None and (version := cached.offer.version) is not None:
                count = homes.count(partition)
                del cached.run.seqs[:count], cached.run.keys[:count]
                version.reading = (version.reading + count) % WRAP

    def forget(self, partition: int) -> None:
        self._cached.pop(partition, None)
