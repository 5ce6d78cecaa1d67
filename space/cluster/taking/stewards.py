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
from itertools import repeat
from math import inf

from msgspec import msgpack

from space.cluster.client import Client, answers_of
from space.cluster.mirror import Mirror
from space.cluster.office import RETRY_SECONDS, Office
from space.cluster.taking.desks import PAUSE_SECONDS
from space.cluster.taking.rations import Rations, shared_rules
from space.cluster.turns import Lookouts, Turn
from space.engine.heads import Account, Head, pack_keys, unpack_keys
from space.wire.errors import SpaceError
from space.wire.turns import Deal, Roll, RollCall, Standing, Stirred

log = logging.getLogger("space.cluster")

FEWEST_HEADS = 4
MOST_HEADS = 512
"""How many entries a partition is asked to show for one member."""

_decode_roll_call = msgpack.Decoder(RollCall).decode

Moves = list[list[tuple[str, str]]]
"""For each partition: from whom, and to whom, a group is to go."""


class Member:
    """One whose holder all partitions agree on."""

    def __init__(self, standings: list[Standing]) -> None:
        self.standings = standings
        self.holder = standings[0].holder
        self.turn = max(one.turn for one in standings)
        self.slots = sum(one.slots for one in standings)
        present = all(one.connected for one in standings)
        self.room = max(0, standings[0].depth - sum(one.held for one in standings)) * present


def members_of(calls: list[RollCall]) -> dict[str, Member]:
    """The others are just coming or going."""
    members = {}
    for name in calls[0].standings:
        standings = [call.standings[name] for call in calls if name in call.standings]
        if len(standings) == len(calls) and len({one.holder for one in standings}) == 1:
            members[name] = Member(standings)
    return members


def evening_out(members: dict[str, Member], partitions: int) -> Moves:
    """As few moves as even out the groups of the whole space."""
    moves: Moves = [[] for _ in range(partitions)]
    owned = {name: member.slots for name, member in members.items()}
    movable = {name: [one.movable for one in member.standings] for name, member in members.items()}
    while givers := [name for name in members if any(movable[name])]:
        richest, poorest = max(givers, key=owned.__getitem__), min(owned, key=owned.__getitem__)
        if owned[richest] <= owned[poorest] + 1:
            break
        partition = movable[richest].index(max(movable[richest]))
        movable[richest][partition] -= 1
        owned[richest] -= 1
        owned[poorest] += 1
        moves[partition].append((richest, poorest))
    return moves


class Plan:
    """Who gets which entry. It stops where a partition may have a better one than it has shown."""

    def __init__(self, calls: list[RollCall], limit: int) -> None:
        self._offers = [[unpack_keys(offer) for offer in call.offers] for call in calls]
        self._limit = limit
        self.entries: dict[int, list[tuple[int, int, int]]] = {}
        """By partition, as in `Deal`."""
        self.accounts: dict[int, tuple[Account, ...]] = {}
        self.held_back = {account for call in calls for account in unpack_keys(call.held_back)}
        self.newest = max((head[1] for offers in self._offers for heads in offers for head in heads), default=0)
        self.cut = False

    def all_accounts(self) -> Iterator[Account]:
        return (account for offers in self._offers for heads in offers for head in heads for account in head[3])

    def deal(self, members: list[Member], allowed: dict[Account, float], horizon: int) -> None:
        """Entries with later seqs than `horizon` are left for the next round."""
        turn = max((member.turn for member in members), default=0)
        in_turn = sorted((member for member in members if member.room), key=lambda member: member.turn)
        hungry = deque((member, self._heads_for(member)) for member in in_turn)
        while hungry:
            member, heads = hungry.popleft()
            for (_, seq, _, accounts, _), partition in heads:
                if self.cut:
                    return
                spent = [account for account in accounts if allowed.get(account, inf) < 1]
                self.held_back.update(spent)
                if seq <= horizon and seq not in self.accounts and not spent:
                    allowed.update({account: allowed[account] - 1 for account in accounts if account in allowed})
                    self.accounts[seq], turn = accounts, turn + 1
                    self.entries.setdefault(partition, []).append((member.holder, seq, turn))
                    member.room -= 1
                    if member.room:
                        hungry.append((member, heads))
                    break

    def _heads_for(self, member: Member) -> Iterator[tuple[Head, int]]:
        def shown(partition: int, heads: list[Head]) -> Iterator[tuple[Head, int]]:
            yield from zip(heads, repeat(partition))
            self.cut |= len(heads) == self._limit

        offers = [(partition, one.offer) for partition, one in enumerate(member.standings) if one.offer is not None]
        return heapq.merge(*(shown(partition, self._offers[partition][offer]) for partition, offer in offers))


class Steward:
    def __init__(self, office: Office, mirror: Mirror, broker: bytes, on_empty: Callable[[], None]) -> None:
        self.subscriptions: dict[int, tuple[Client, bytes]] = {}
        """Those that have come by this router, with their queries. One must be added at once."""
        self.dealt = Counter[int]()
        """For each of them, how many entries it has been ordered."""
        self.resting = asyncio.Event()
        self.resting.set()
        self._office = office
        self._mirror = mirror
        self._broker = broker
        self._on_empty = on_empty
        self._turn = Turn(office, broker)
        self._stirred = asyncio.Event()
        self._lookouts = Lookouts(office, self._stirred)
        self._waiting: dict[asyncio.Future[None], int] = {}
        self._limit = FEWEST_HEADS
        self._elsewhere: list[dict[str, int]] = [{} for _ in range(office.peers.count)]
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
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                if self._held_back:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(PAUSE_SECONDS):
                            await self._stirred.wait()
                elif not self._stirred.is_set():
                    self._lookouts.post(Stirred(0, self._broker, version) for version in self._versions)
                    await self._stirred.wait()
                await self._office.let_spread()
        finally:
            self._on_empty()
            self._lookouts.recall()
            self._release(self._waiting)

    def _prune(self) -> bool:
        self.subscriptions = {number: one for number, one in self.subscriptions.items() if not one[0].closed}
        self.dealt = Counter({number: self.dealt[number] for number in self.subscriptions})
        return bool(self.subscriptions)

    def _release(self, waiting: Iterable["asyncio.Future[None]"]) -> None:
        for done in list(waiting):
            del self._waiting[done]
            if not done.done():
                done.set_result(None)

    async def _serve(self) -> None:
        waiting = dict(self._waiting)
        if not self._mirror.is_current():
            await self._mirror.become_current()
        rations = self._rations()
        self.resting.clear()
        try:
            async with self._turn.taken():
                served, finished = await self._deal(rations)
        finally:
            self.resting.set()
        self._release(done for done, subscription in waiting.items() if finished or subscription in served)

    def _rations(self) -> Rations:
        for client, query in self.subscriptions.values():
            with suppress(SpaceError):  # its version of the type has been dropped
                rules = shared_rules(self._mirror, self._mirror.select(client, query))
                return Rations(self._office, query, rules, True)
        return Rations(self._office, b"", [], True)

    async def _deal(self, rations: Rations) -> tuple[set[int], bool]:
        """Gives the holders that were dealt to, and whether that was all that there is to deal."""
        spent, known = Counter[Account](), self._held_back
        try:
            await rations.learn(known)
            plan, members = await self._call_the_roll(rations)
            if plan.newest > self._horizon:
                self._horizon = plan.newest
                plan, members = await self._call_the_roll(rations)
            await rations.learn(plan.all_accounts() if any(member.room for member in members) else ())
            plan.deal(members, dict(rations.allowed), self._horizon)
            holders = [holder for entries in plan.entries.values() for holder, _, _ in entries]
            self.dealt.update(holders)
            spent.update(account for accounts in plan.accounts.values() for account in accounts)
            orders = [
                self._office.ask(partition, Deal(0, self._broker, self._turn.token, entries, rations.warrant))
                for partition, entries in plan.entries.items()
            ]
            missed = sum(await answers_of(orders)) < len(holders)
        finally:
            rations.spend(spent)
        hungry = any(member.room for member in members)
        self._held_back = plan.held_back if hungry else set()
        left_some = plan.newest > self._horizon
        cut = plan.cut and bool(holders or left_some or plan.held_back - known)
        self._limit = max(FEWEST_HEADS, min(MOST_HEADS, 4 * self._limit if cut else 2 * len(holders)))
        if missed or cut or left_some or (hungry and holders):  # the last, to have the partitions listen again
            self._stirred.set()
        return set() if missed else set(holders), not (missed or cut)

    async def _call_the_roll(self, rations: Rations) -> tuple[Plan, list[Member]]:
        """Until nobody else can be dealing, and the groups are evenly shared."""
        allowed = pack_keys(list(rations.allowed.items()))

        def ask(partition: int, previous: int, token: int) -> Roll:
            elsewhere = self._elsewhere[partition]
            return Roll(0, self._broker, previous, token, self._limit, allowed, elsewhere, moves[partition])

        none: Moves = [[] for _ in self._elsewhere]
        moves = none
        while True:
            calls = [_decode_roll_call(answer.packed) for answer in await self._turn.look(ask)]
            members, steady = members_of(calls), all(call.steady for call in calls)
            self._versions = [call.version for call in calls]
            self._elsewhere = [
                {name: one.slots - one.standings[partition].slots for name, one in members.items() if one.slots}
                for partition in range(len(calls))
            ]
            moves = evening_out(members, len(calls)) if steady else none
            if steady and not any(moves):
                return Plan(calls, self._limit), list(members.values())
