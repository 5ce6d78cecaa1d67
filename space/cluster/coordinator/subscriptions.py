"""Deals a query's entries to its subscribers, when they lie in several partitions.

Every partition has every such subscription, under one number, and keeps its holds and copies. It is dealt to only on a
steward's order. Each router that one of the members uses has a steward, and they take turns (`turns.py`) at rounds.
A round calls the roll in every partition, and deals the best entries to the members in turn, while each has room.
"""

import asyncio
import heapq
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, repeat, starmap
from math import inf

from msgspec import msgpack

from space.cluster.coordinator.locks import LongPolls, Turn
from space.cluster.coordinator.members import Audiences, Member, Moves, Roster
from space.cluster.coordinator.permits import Permits, shared_rules
from space.cluster.participant.heads import Account, Head, pack_keys, unpack_keys
from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.control_client import RETRY_SECONDS, ControlClient
from space.cluster.router.session import Client, answers_of
from space.cluster.router.taking.take_queue import PAUSE_SECONDS
from space.cluster.router.taking.throttled import BlockedAccounts
from space.wire.coordination import Deal, Roll, RollCall, Stirred
from space.wire.errors import SpaceError

log = logging.getLogger("space.cluster")

FEWEST_HEADS = 4
MOST_HEADS = 512
"""How many entries a partition is asked to show for one member."""

_decode_roll_call = msgpack.Decoder(RollCall).decode

Heads = Iterator[tuple[Head, int]]
"""In order, each with its partition."""


class Plan:
    """Who gets which entry. It stops where a partition may have a better one than it has shown."""

    def __init__(self, calls: list[RollCall], limit: int) -> None:
        self._common = [{audience: unpack_keys(heads) for audience, heads in call.common.items()} for call in calls]
        self._own = [{member: unpack_keys(heads) for member, heads in call.own.items()} for call in calls]
        offers = [*(one.values() for one in self._common), *(one.values() for one in self._own)]
        self._heads: list[Head] = [head for some in offers for heads in some for head in heads]
        self._limit = limit
        self.entries: dict[int, list[tuple[int, int, int]]] = {}
        """By partition, as in `Deal`."""
        self.accounts: dict[int, tuple[Account, ...]] = {}
        self.held_back = {account for call in calls for account in unpack_keys(call.held_back)}
        self.newest = max((head[1] for head in self._heads), default=0)
        self.cut = False
        self.partial = False
        """A member has made room, or a value has been freed, too lately for its entries to be shown."""
        self.filled = 0
        """How many members it leaves without room."""

    def all_accounts(self) -> Iterator[Account]:
        return (account for head in self._heads for account in head[3])

    def deal(self, roster: Roster, allowed: dict[Account, float], horizon: int) -> None:
        """Entries with later seqs than `horizon` are left for the next round."""
        turn = roster.last_turn
        in_turn = sorted(self._candidates(roster).items(), key=lambda candidate: candidate[0].turn)
        hungry = deque((member, heads, member.room) for member, heads in in_turn)
        while hungry:
            member, heads, room = hungry.popleft()
            for (_, seq, _, accounts, _), partition in heads:
                if self.cut:
                    return
                spent = [account for account in accounts if allowed.get(account, inf) < 1]
                self.held_back.update(spent)
                if seq <= horizon and seq not in self.accounts and not spent:
                    allowed.update({account: allowed[account] - 1 for account in accounts if account in allowed})
                    self.accounts[seq], turn = accounts, turn + 1
                    self.entries.setdefault(partition, []).append((member.holder, seq, turn))
                    if room > 1:
                        hungry.append((member, heads, room - 1))
                    else:
                        self.filled += 1
                    break

    def _candidates(self, roster: Roster) -> dict[Member, Heads]:
        """Those with room that have an offer of their own, and enough of the others to use up the common ones."""
        candidates: dict[Member, Heads] = {}
        for audiences, members in roster.in_turn():
            offers = self._common_to(audiences)
            if shown := sum(len(heads) for _, heads in offers):
                candidates |= dict.fromkeys(islice(members, shown + 1), self._merged(offers))
        for name in {name for offers in self._own for name in offers}:
            if (member := roster.members.get(name)) and member.room:
                own = [(partition, offers[name]) for partition, offers in enumerate(self._own) if name in offers]
                candidates[member] = self._merged([*own, *self._common_to(member.audiences)])
        return candidates

    def _common_to(self, audiences: Audiences) -> list[tuple[int, list[Head]]]:
        return [(at, offers[audiences[at]]) for at, offers in enumerate(self._common) if audiences[at] in offers]

    def _merged(self, offers: list[tuple[int, list[Head]]]) -> Heads:
        def shown(partition: int, heads: list[Head]) -> Heads:
            yield from zip(heads, repeat(partition))
            self.cut |= len(heads) == self._limit

        return heapq.merge(*starmap(shown, offers))


class SubscriptionDispatcher:
    """Holds the rounds of one subscription, for as long as one of its members uses this router."""

    def __init__(
        self, control: ControlClient, catalog_cache: CatalogCache, broker: bytes, on_empty: Callable[[], None]
    ) -> None:
        self.subscriptions: dict[int, tuple[Client, bytes]] = {}
        """Those that have come by this router, with their queries. One must be added at once."""
        self.dealt = Counter[int]()
        """For each of them, how many entries it has been ordered."""
        self.resting = asyncio.Event()
        self.resting.set()
        self._control = control
        self._catalog_cache = catalog_cache
        self._broker = broker
        self._on_empty = on_empty
        self._turn = Turn(control, broker)
        self._stirred = asyncio.Event()
        self._lookouts = LongPolls(control, self._stirred)
        self._waiting: dict[asyncio.Future[None], int] = {}
        self._limit = FEWEST_HEADS
        self._roster = Roster(control.peers.count)
        self._blocked = BlockedAccounts()
        self._rounds_unpruned = 0
        self._held_back: set[Account] = set()
        self._versions: list[int] = []
        self._horizon = 0
        """A seq that an earlier roll has shown. Partitions answer a roll at different moments, so it may show a later
        entry and miss one that was written just before."""
        self.task = asyncio.create_task(self._run())

    async def catch_up(self, subscription: int) -> None:
        """Wait until it has been dealt something, or all that could be dealt at this call has been."""
        if not self.task.done():
            self._waiting[done := asyncio.get_running_loop().create_future()] = subscription
            self._stirred.set()
            await done

    def leave(self, subscription: int) -> None:
        self.subscriptions.pop(subscription, None)
        self.dealt.pop(subscription, None)
        self._stirred.set()

    async def _run(self) -> None:
        try:
            while self._prune():
                self._stirred.clear()
                try:
                    await self._serve()
                except Exception as error:
                    level = logging.DEBUG if isinstance(error, SpaceError) else logging.ERROR
                    log.log(level, "subscribers must wait: %r", error)
                    self._roster = Roster(self._control.peers.count)  # a roll may have gone half heard
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                if self._held_back:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(PAUSE_SECONDS):
                            await self._stirred.wait()
                elif not self._stirred.is_set():
                    self._lookouts.post(Stirred(0, self._broker, version) for version in self._versions)
                    await self._stirred.wait()
                await self._control.let_spread()
        finally:
            self._on_empty()
            self._lookouts.recall()
            self._release(self._waiting)

    def _prune(self) -> bool:
        """Forget those whose clients have gone, at a cost that is shared over as many rounds. Says if any are left."""
        self._rounds_unpruned += 1
        first = next(iter(self.subscriptions.values()), None)
        if first is None or first[0].closed or self._rounds_unpruned >= len(self.subscriptions):
            self.subscriptions = {number: one for number, one in self.subscriptions.items() if not one[0].closed}
            self.dealt = Counter({number: self.dealt[number] for number in self.subscriptions})
            self._rounds_unpruned = 0
        return bool(self.subscriptions)

    def _release(self, waiting: Iterable["asyncio.Future[None]"]) -> None:
        for done in list(waiting):
            del self._waiting[done]
            if not done.done():
                done.set_result(None)

    async def _serve(self) -> None:
        waiting = dict(self._waiting)
        if not self._catalog_cache.is_current():
            await self._catalog_cache.become_current()
        permits = self._permits()
        self.resting.clear()
        try:
            async with self._turn.taken():
                served, finished = await self._deal(permits)
        finally:
            self.resting.set()
        self._release(done for done, subscription in waiting.items() if finished or subscription in served)

    def _permits(self) -> Permits:
        for client, query in self.subscriptions.values():
            with suppress(SpaceError):  # its version of the type has been dropped
                rules = shared_rules(self._catalog_cache, self._catalog_cache.select(client, query))
                return Permits(self._control, query, rules, True, self._blocked)
        return Permits(self._control, b"", [], True, None)

    async def _deal(self, permits: Permits) -> tuple[set[int], bool]:
        """Gives the holders that were dealt to, and whether that was all that there is to deal."""
        spent, known = Counter[Account](), self._held_back
        try:
            await permits.learn(known, shown=False)
            plan = await self._call_the_roll(permits)
            if plan.newest > self._horizon:
                self._horizon = plan.newest
                plan = await self._call_the_roll(permits)
            await permits.learn(plan.all_accounts() if self._roster.hungry else ())
            plan.deal(self._roster, dict(permits.allowed), self._horizon)
            holders = [holder for entries in plan.entries.values() for holder, _, _ in entries]
            self.dealt.update(holders)
            spent.update(account for accounts in plan.accounts.values() for account in accounts)
            orders = [
                self._control.ask(partition, Deal(0, self._broker, self._turn.token, entries, permits.warrant))
                for partition, entries in plan.entries.items()
            ]
            missed = sum(await answers_of(orders)) < len(holders)
        finally:
            permits.spend(spent)
        hungry = self._roster.hungry > plan.filled
        self._held_back = plan.held_back if hungry else set()
        left_some = plan.newest > self._horizon
        cut = plan.cut and bool(holders or left_some or plan.held_back - known)
        self._limit = max(FEWEST_HEADS, min(MOST_HEADS, 4 * self._limit if cut else 2 * len(holders)))
        if (
            missed or cut or plan.partial or left_some or (hungry and holders)
        ):  # the last, to have the partitions listen again
            self._stirred.set()
        return set() if missed else set(holders), not (missed or cut or plan.partial)

    async def _call_the_roll(self, permits: Permits) -> Plan:
        """Until nobody else can be dealing, and the groups are evenly shared."""
        allowed, roster = pack_keys(list(permits.allowed.items())), self._roster

        def ask(at: int, previous: int, token: int) -> Roll:
            elsewhere, known = roster.news_for(at), roster.bookmarks[at]
            return Roll(0, self._broker, previous, token, self._limit, allowed, elsewhere, moves[at], known, only, news)

        none: Moves = [[] for _ in roster.bookmarks]
        moves, rolls = none, 0
        while True:
            only, news, rolls = roster.worth_offering(), self._blocked.news(), rolls + 1
            calls = [_decode_roll_call(answer.packed) for answer in await self._turn.look(ask)]
            roster.hear(calls)
            hid = self._blocked.hear([call.released for call in calls])
            self._versions, steady = [call.version for call in calls], all(call.steady for call in calls)
            moves = roster.evening_out() if steady else none
            if steady and not any(moves):
                plan = Plan(calls, self._limit)
                plan.partial = hid or not roster.covered_by(only)
                if not plan.partial or rolls > 1:
                    return plan
