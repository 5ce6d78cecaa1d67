"""Takes, claims and waiting reads across partitions.

All who ask a router the same thing queue at one desk. In each round it looks at the partitions' heads, deals the best
to its callers in arrival order, and has each caller take its share under its own number. Rounds never overlap, so
concurrent callers do not all rush to the one partition that had the best head. With nothing to deal, the desk leaves
one waiting peek in each partition, however many callers it has.

A call is dealt only from heads that were seen, or confirmed, after it arrived. So it sees every write that had
returned by then.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import NamedTuple

from space.cluster.coordinator.permits import Permits, shared_rules
from space.cluster.participant.heads import Account, pack_keys
from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.control_client import ControlClient
from space.cluster.router.session import Client
from space.cluster.router.taking.batches import Hand, RequestBatch
from space.cluster.router.taking.head_cache import Choice, HeadCache, enough_bytes
from space.cluster.router.taking.subqueues import next_in_subqueues, spent_on
from space.cluster.router.upstream import Asking, Pending, failed_with
from space.engine.planning.selection import Selection
from space.engine.queueing.dequeue import uses_subqueues
from space.wire import limits
from space.wire.commands import Claim, Read, Take
from space.wire.coordination import Peek, Purpose, Served, Survey
from space.wire.errors import Full, Misrouted, SpaceError, Unavailable
from space.wire.results import Entries, Failure

log = logging.getLogger("space.cluster")

PURPOSES: dict[type, Purpose] = {Take: "take", Claim: "claim", Read: "read"}
CALLERS_PER_ROUND = 1024
CROWD_CALLS = 16
GATHER_SECONDS = 0.002
"""After a round for a crowd, the next waits this long at most for as many calls, and no longer than that round took."""
PAUSE_SECONDS = 0.01
"""Between rounds that find entries and get none: a shared rule holds them back, or others were quicker."""


class Surroundings(NamedTuple):
    """What a desk needs of `seating.py`."""

    close: Callable[[], None]
    readers: Callable[[], "TakeQueue | None"]
    """Finds the desk that goes before it."""
    reseat: Callable[[RequestBatch], None]


class TakeQueue:
    def __init__(
        self,
        control: ControlClient,
        catalog_cache: CatalogCache,
        call: Asking,
        shared: bool,
        head_cache: HeadCache,
        surroundings: Surroundings,
    ) -> None:
        """For calls like this one, of all clients if it is `shared`. The first must `join` at once."""
        self.selection: Selection | None = None
        """As of its last round."""
        self.lookouts: dict[int, tuple[Client, int]] = {}
        """The waiting peeks, by partition."""
        self._control = control
        self._catalog_cache = catalog_cache
        self._head_cache = head_cache
        self._partitions = head_cache.partitions
        self._shared = shared
        self._surroundings = surroundings
        self._behind: list[asyncio.Future[None]] = []
        self._purpose = PURPOSES[type(call)]
        self._query = call.query
        self._transaction = getattr(call, "transaction", 0)
        self._to_hold = self._purpose == "claim" or bool(self._transaction)
        self._parties: list[RequestBatch] = []
        self._ahead: list[RequestBatch] = []
        """Those for whom a look has ridden with the last round's takes."""
        self._held_back: set[Account] = set()
        self._stirred = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    @property
    def callers(self) -> int:
        return _calls_of(self._parties)

    def join(self, party: RequestBatch) -> None:
        self._parties.append(party)
        party.stir = self._stirred.set
        if party.expired or self._head_cache.crowd:  # for one that waits, the lookouts do
            party.stir()

    def next_round(self) -> "asyncio.Future[None]":
        """Done once this desk has looked afresh, and served whom it could."""
        self._behind.append(done := asyncio.get_running_loop().create_future())
        self._stirred.set()
        return done

    def _let_pass(self, count: int) -> None:
        for done in self._behind[:count]:
            if not done.done():
                done.set_result(None)
        del self._behind[:count]

    async def _run(self) -> None:
        try:
            while self._next_parties():
                self._stirred.clear()
                if self._head_cache.crowd and self.callers < self._head_cache.crowd:
                    await self._gather()
                    continue
                if (readers := self._surroundings.readers()) is not None and readers is not self:
                    await readers.next_round()  # or an entry could be taken unseen by those who waited to read it
                if not (parties := self._next_parties()):
                    break
                behind = len(self._behind)
                progress, empty = await self._round(parties)
                self._let_pass(behind)
                if not (parties := self._next_parties()) or (progress and not empty):
                    continue
                if not empty:
                    await asyncio.sleep(PAUSE_SECONDS)
                elif not any(party.expired for party in self._parties):
                    self._post_lookouts(parties[0].client)
                    await self._stirred.wait()
                    await self._control.let_spread()
        except Exception as error:
            log.exception("a take across partitions failed")
            for party in self._parties:  # each resends, and is given what it may have taken
                if party.calls:
                    party.client.hang_up(SpaceError(f"internal error: {error!r:.500}"))
        finally:
            self._surroundings.close()
            self._let_pass(len(self._behind))
            self._recall_lookouts(list(self.lookouts))

    async def _gather(self) -> None:
        """A crowd that was just served comes back in several frames. A round for each would commit as often."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._head_cache.crowd_until - monotonic()):
                while self.callers < self._head_cache.crowd:
                    await self._stirred.wait()
                    self._stirred.clear()
        self._head_cache.crowd = 0

    def _next_parties(self, busy: int = 0) -> list[RequestBatch]:
        """As many as one round serves, after the first `busy`."""
        if not busy:
            self._parties = [party for party in self._parties if party.calls]
        parties, calls = [], 0
        for party in self._parties[busy:]:
            if party.calls:
                parties.append(party)
                if (calls := calls + len(party.calls)) >= CALLERS_PER_ROUND:
                    break
        return parties

    async def _round(self, parties: list[RequestBatch]) -> tuple[bool, bool]:
        """Says whether anyone was served, and whether some were left for whom the partitions have nothing."""
        ahead, self._ahead = self._ahead, []
        if looked := bool(ahead and ahead[0].calls):
            parties = ahead
        lead, present, began = parties[0], list(self._parties), monotonic()
        calls = _calls_of(parties)
        try:
            with _lending([lead.client]):
                served, left_out = await self._serve(parties, looked)
        except SpaceError as error:
            self._fail(lead, error)
            return True, False
        crowded = calls >= CROWD_CALLS and not left_out
        self._head_cache.crowd = min(calls + self.callers, CALLERS_PER_ROUND) if crowded else 0
        self._head_cache.crowd_until = (now := monotonic()) + min(now - began, GATHER_SECONDS)
        if left_out:
            if not looked:
                left_out += [(party, list(party.calls)) for party in present[len(parties) :] if party.expired]
            for party, numbers in left_out:
                if party.expired:
                    party.answer([(number, None) for number in numbers])
        return served > 0 and not (left_out and self._held_back), bool(left_out) and not self._held_back

    def _fail(self, party: RequestBatch, error: SpaceError) -> None:
        if isinstance(error, Misrouted):  # what its client is shown is not all that the others could have
            party.client.passes_over = True
            self._parties.remove(party)
            if party.calls:
                self._surroundings.reseat(party)
        elif isinstance(error, Unavailable):
            for number in list(party.calls):
                party.leave(number)
                party.client.hold_up(number, error)
        else:
            party.answer_all(Failure.of(error))

    async def _serve(
        self, parties: list[RequestBatch], looked: bool
    ) -> tuple[int, list[tuple[RequestBatch, list[int]]]]:
        """Gives how many entries were handed out, and the calls that got no share."""
        lead, reading = parties[0].client, self._purpose == "read"
        selection = self.selection = self._catalog_cache.select(lead, self._query)
        rules = shared_rules(self._catalog_cache, selection) if selection.limiters and not reading else []
        # Only the partitions that are surveyed report the holds that end.
        by_value = any(rule.columns for rule in rules) and len(self._partitions) == self._control.peers.count
        permits = Permits(
            self._control, self._query, rules, self._to_hold, self._head_cache.blocked if by_value else None
        )
        spent = Counter[Account]()
        try:
            if not reading and uses_subqueues(selection):
                await permits.learn([*permits.keyless, *self._held_back], shown=False)
                alone = _calls_of(parties) == 1
                survey = Survey(0, self._query, self._purpose, self._transaction, alone, 0, 0, b"", self._shared)
                choice = await next_in_subqueues(
                    lead, self._partitions, survey, selection, self._wanted(parties), permits
                )
            else:
                choice = await self._best(parties, selection, looked, permits)
            self._held_back, choice.warrant = choice.held_back, permits.warrant
            handed, left_out = await self._deal(parties, choice, may_look_ahead=not selection.limiters)
            if rules:
                spent = spent_on(choice, handed, permits)
            return len(handed), left_out
        finally:
            permits.spend(spent)

    async def _best(self, parties: list[RequestBatch], selection: Selection, looked: bool, permits: Permits) -> Choice:
        lead, peek = parties[0].client, self._peek_for(parties)
        if not looked:
            self._head_cache.look(lead, peek)
        choice = await self._head_cache.best(lead, peek, selection)
        if choice.homes and permits.keyless:
            await permits.learn(permits.keyless)
            if (allowed := min(permits.allowed.values())) < len(choice.homes):
                choice = Choice(choice.homes[: int(allowed)], choice.seqs, held_back=set(permits.keyless))
        return choice

    def _wanted(self, parties: list[RequestBatch]) -> int | None:
        if any(party.limit is None for party in parties):
            return None
        if self._purpose == "read":
            return max(party.limit or 0 for party in parties)
        return max(1, sum(len(party.calls) * (party.limit or 0) for party in parties))

    def _peek_for(self, parties: list[RequestBatch]) -> Peek:
        alone = _calls_of(parties) == 1
        negligible = limits.COMMIT_BYTES // 4 // len(self._partitions)  # a frame has this room beside a full commit
        wanted, negligible = self._wanted(parties), min(negligible, enough_bytes())
        return Peek(0, self._query, self._purpose, wanted, 0.0, self._transaction, alone, negligible, self._shared)

    async def _deal(
        self, parties: list[RequestBatch], choice: Choice, may_look_ahead: bool
    ) -> tuple[list[int], list[tuple[RequestBatch, list[int]]]]:
        """Gives the seqs that were handed out, and the calls that got no share."""
        hands, start, lead = list[Hand](), 0, parties[0].client
        for party in parties:
            if start == len(choice.homes):
                break
            hands.append(Hand(party, choice, start, self._purpose == "read"))
            start = hands[-1].end
        left_out = [(hand.party, hand.left_out) for hand in hands if hand.left_out]
        left_out += [(party, list(party.calls)) for party in parties[len(hands) :] if party.calls]
        if choice.cut:
            left_out.clear()
        told: list[Pending] = []
        if choice.turns:
            turns = pack_keys(list(dict(choice.turns[:start]).items()))
            told = lead.ask_each(self._partitions, lambda: Served(0, self._query, turns))
        elif may_look_ahead and not (left_out or choice.cut):
            self._look_ahead(parties)
        with _lending({hand.party.client for hand in hands}):
            collected = [await hand.collect(self._catalog_cache) for hand in hands]
        for pending in told:
            await pending
        handed: list[int] = []
        for hand, replies in zip(hands, collected):
            handed += [seq for _, answer in replies if type(answer) is Entries for seq in answer.seqs]
            hand.party.answer(replies)
        dealt = choice.homes[:start]
        if set(handed) == set(choice.seqs[:start]):
            self._head_cache.took(dealt)
        else:
            self._ahead = []  # those who got nothing must go first
            for partition in set(dealt):
                self._head_cache.forget(partition)
        if any(hand.party.client.closed for hand in hands):
            return choice.seqs[:start], left_out  # for all that is known
        return handed, left_out

    def _look_ahead(self, parties: list[RequestBatch]) -> None:
        """Only in the conversation that has all the takes is a peek sure to be run after them."""
        if self._head_cache.counters is None and _calls_of(parties) < CROWD_CALLS:
            later, client = self._next_parties(self._parties.index(parties[-1]) + 1), parties[0].client
            if later and later[0].client is client and all(party.client is client for party in parties):
                self._head_cache.look(client, self._peek_for(later))
                self._ahead = later

    def _post_lookouts(self, client: Client) -> None:
        self._recall_lookouts([one for one, (other, _) in self.lookouts.items() if other is not client])
        for partition in self._partitions:
            if partition not in self.lookouts:
                self._post_lookout(client, partition)

    def _post_lookout(self, client: Client, partition: int) -> None:
        def answered(pending: Pending) -> None:
            client.lend(-1)
            if self.lookouts.get(partition) == lookout:
                del self.lookouts[partition]
                failure = pending.result()
                if isinstance(failure, Failure) and (self._transaction or failed_with(failure, Full)):
                    for party in self._parties:
                        party.answer_all(failure)
                self._stirred.set()

        peek = Peek(0, self._query, self._purpose, 1, None, self._transaction, for_all=self._shared)
        client.lend(+1)
        client.ask(partition, peek).add_done_callback(answered)
        lookout = self.lookouts[partition] = client, peek.number

    def _recall_lookouts(self, partitions: list[int]) -> None:
        for partition in partitions:
            client, number = self.lookouts.pop(partition)
            client.withdraw(partition, number)


def _calls_of(parties: list[RequestBatch]) -> int:
    return sum(len(party.calls) for party in parties)


@contextmanager
def _lending(clients: Iterable[Client]) -> Iterator[None]:
    for client in clients:
        client.lend(+1)
    try:
        yield
    finally:
        for client in clients:
            client.lend(-1)
