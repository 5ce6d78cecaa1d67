"""Deals a query's entries to its subscribers, when the entries lie in several partitions.

Every partition has every such subscription, under one number, and keeps its holds and copies, but deals only on a
dispatcher's order. Each router that one of the members uses has a dispatcher. Under the coordinator's lock, a round
polls every partition, and deals the best entries to the members in turn, while each has room.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from space.cluster.coordinator.blocked_accounts import BlockedAccounts
from space.cluster.coordinator.chooser import Choice, choose, runs_of
from space.cluster.coordinator.locks import Fenced
from space.cluster.coordinator.long_polls import LongPolls
from space.cluster.coordinator.members import Members, Moves
from space.cluster.coordinator.permits import THROTTLED_RETRY_SECONDS, Permits
from space.cluster.participant.heads import Account, pack_keys
from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.control_client import RETRY_SECONDS, ControlClient
from space.cluster.router.sessions.client import ClientSession
from space.engine.storage.limiter import Limiter
from space.wire.coordination import AwaitBroker, Deal, Offer, PollMembers
from space.wire.errors import SpaceError

log = logging.getLogger("space.cluster")

LEAST_DEPTH, MOST_DEPTH = 4, 512
"""How many entries a partition is asked to show for one member."""


@dataclass
class Subscription:
    """A subscription whose client uses this router."""

    client: ClientSession
    query: bytes
    dispatcher: "SubscriptionDispatcher"
    dealt: int = 0
    """How many entries the dispatcher has ordered for it."""


class SubscriptionDispatcher:
    """Holds the rounds of one broker, for as long as one of its members uses this router."""

    def __init__(
        self, control: ControlClient, catalog_cache: CatalogCache, broker: bytes, running: dict[bytes, Self]
    ) -> None:
        """The dispatcher stays in `running`, under its broker, until it has no subscriptions left."""
        self.subscriptions: dict[int, Subscription] = {}
        """By id. The first must be added at once."""
        self.between_rounds = asyncio.Event()
        self.between_rounds.set()
        self._control = control
        self._catalog_cache = catalog_cache
        self._broker = broker
        self._running = running
        running[broker] = self
        self._wake = asyncio.Event()
        self._long_polls = LongPolls(lambda _: self._wake.set())
        self._waiting: dict[asyncio.Event, int] = {}
        self._depth = LEAST_DEPTH
        self._members = Members(control.peers.count)
        self._blocked = BlockedAccounts()
        self._held_back: set[Account] = set()
        self._versions: list[int] = []
        self._horizon = 0
        """A seq that an earlier poll has shown. Partitions answer a poll at different moments, so a poll may show a
        later entry and miss one that was written just before."""
        self.task = asyncio.create_task(self._run())

    async def catch_up(self, subscription: int) -> None:
        """Wait until a subscription has been dealt something, or all that could be dealt at this call has been."""
        if not self.task.done():
            self._waiting[done := asyncio.Event()] = subscription
            self._wake.set()
            await done.wait()

    def leave(self, subscription: int) -> None:
        self.subscriptions.pop(subscription, None)
        self._wake.set()

    async def _run(self) -> None:
        try:
            while self.subscriptions:
                self._wake.clear()
                try:
                    await self._serve()
                except Exception as error:
                    level = logging.DEBUG if isinstance(error, SpaceError | Fenced) else logging.ERROR
                    log.log(level, "subscribers must wait: %r", error)
                    self._members = Members(self._control.peers.count)  # a poll may have gone half heard
                    await asyncio.sleep(0 if isinstance(error, Fenced) else RETRY_SECONDS)
                    continue
                if self._held_back:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(THROTTLED_RETRY_SECONDS):
                            await self._wake.wait()
                elif not self._wake.is_set():
                    for partition, version in enumerate(self._versions):
                        self._long_polls.post(self._control, partition, AwaitBroker(0, self._broker, version))
                    await self._wake.wait()
                await self._control.let_spread()
        finally:
            del self._running[self._broker]
            self._long_polls.withdraw()
            self._release(self._waiting)

    def _release(self, waiting: Iterable[asyncio.Event]) -> None:
        for done in list(waiting):
            del self._waiting[done]
            done.set()

    async def _serve(self) -> None:
        waiting = dict(self._waiting)
        await self._catalog_cache.become_current()
        self.between_rounds.clear()
        try:
            with Permits(self._control, self._shared_rules(), True, self._blocked, self._broker) as permits:
                served, finished = await self._round(permits)
        finally:
            self.between_rounds.set()
        self._release(done for done, subscription in waiting.items() if finished or subscription in served)

    def _shared_rules(self) -> list[Limiter]:
        for one in self.subscriptions.values():
            with suppress(SpaceError):  # its version of the type has been dropped
                return self._catalog_cache.placement.shared_rules(self._catalog_cache.select(one.client, one.query))
        return []

    async def _round(self, permits: Permits) -> tuple[set[int], bool]:
        """Gives the subscriptions that were dealt to, and whether that was all that there is to deal."""
        members, known = self._members, self._held_back
        await permits.look_ahead(known)
        offers, partial = await self._poll(permits)
        if (newest := _newest_in(offers)) > self._horizon:
            self._horizon = newest
            offers, partial = await self._poll(permits)
        allowed = await permits.for_offers(offers if members.hungry else ())
        contenders = members.contenders([runs_of(partition, offer) for partition, offer in enumerate(offers)])
        choice = choose(contenders, allowed, clock=members.last_turn, horizon=self._horizon)
        permits.spend(choice, choice.seqs)
        missed = await self._deal(choice, permits) < len(choice.seqs)

        dealt = Counter(members.members[name] for name, _ in choice.turns)
        hungry = members.hungry > sum(count == member.room for member, count in dealt.items())
        held_back, left_some = permits.held_back(choice, offers), _newest_in(offers) > self._horizon
        self._held_back = held_back if hungry else set()
        deepen = bool(choice.too_shallow and (dealt or left_some or held_back - known))
        self._depth = max(LEAST_DEPTH, min(MOST_DEPTH, 4 * self._depth if deepen else 2 * len(choice.seqs)))
        finished = not (missed or deepen or partial)
        if not finished or left_some or (hungry and dealt):  # the last, to have the partitions listen again
            self._wake.set()
        return set() if missed else {member.holder for member in dealt}, finished

    async def _poll(self, permits: Permits) -> tuple[list[Offer], bool]:
        """Poll until the groups are evenly shared. Also says if a member made room, or an account was freed, too
        lately for its entries to be in the offers."""
        members, allowed = self._members, pack_keys(list(permits.allowed.items()))

        def question(at: int) -> PollMembers:
            changes = members.bookmarks[at], only, members.slots_elsewhere(at), moves[at]
            return PollMembers(0, permits.epoch, self._broker, self._depth, allowed, update, *changes)

        if not permits.epoch:
            await permits.acquire()
        moves: Moves = [[] for _ in members.bookmarks]
        is_repeat = False
        while True:
            only, update = members.worth_offering(), self._blocked.update()
            members.hear(reports := await permits.count(question))
            self._versions, offers = [one.version for one in reports], [one.offer for one in reports]
            partial = self._blocked.hear(offers) or not (only is None or set(only).issuperset(members.hungry_names()))
            if not any(moves := members.rebalancing()) and (is_repeat or not partial):
                return offers, partial
            is_repeat = True

    async def _deal(self, choice: Choice, permits: Permits) -> int:
        """Gives how many of the entries were still on offer."""
        orders: dict[int, list[tuple[int, int, int]]] = {}
        for seq, home, (name, turn) in zip(choice.seqs, choice.homes, choice.turns):
            holder = self._members.members[name].holder
            orders.setdefault(home, []).append((holder, seq, turn))
            if subscription := self.subscriptions.get(holder):
                subscription.dealt += 1
        return sum(await self._control.call_each(orders, lambda at: Deal(0, self._broker, orders[at], permits.token)))


def _newest_in(offers: list[Offer]) -> int:
    return max((seq for offer in offers for heads in offer.heads for seq in heads.seqs), default=0)
