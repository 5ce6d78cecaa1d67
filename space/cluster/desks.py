"""Takes, claims and waiting reads across partitions.

All who ask a router the same thing queue at one desk. In each round it peeks at every partition's heads, deals the best
to its callers in arrival order, and has each caller take its share under its own number. Rounds never overlap, so
concurrent callers do not all rush to the one partition that had the best head. With nothing to deal, the desk leaves
one waiting peek in each partition, however many callers it has.
"""

import asyncio
import logging
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any, Literal

from msgspec import structs

from space.cluster.client import Client, Pending, answer_of, answers_of
from space.cluster.merging import fair_share, found, merged, ranked
from space.cluster.office import Mirror, Office
from space.engine.regulator import Regulator
from space.engine.selection import Selection
from space.wire import limits
from space.wire.commands import Claim, Read, Take
from space.wire.errors import QueryError, SpaceError
from space.wire.peers import Occupied, Peek, Ration, Spend
from space.wire.results import Entries, Failure

log = logging.getLogger("space.cluster")

Asking = Take | Claim | Read
PURPOSES: dict[type, Literal["read", "take", "claim"]] = {Take: "take", Claim: "claim", Read: "read"}
CALLERS_PER_ROUND = 1024
PAUSE_SECONDS = 0.01
"""Between rounds that find entries and get none: a shared rule holds them back, or others were quicker."""
SPREAD_SECONDS = 0.25
"""A desk that the first part of a write has woken waits this long at most for the rest, which may be better."""
KEEPER = 0
"""The partition that keeps the rates of the whole space."""


class Caller:
    def __init__(self, client: Client, command: Asking) -> None:
        self.client = client
        self.command = command
        self.answer: Pending = client.loop.create_future()
        self.expired = command.timeout == 0


def shared_rules(mirror: Mirror, selection: Selection) -> list[Regulator]:
    """The rules on a take that no one partition can keep."""
    if not selection.regulators:
        return []
    shared = [regulator for regulator in selection.regulators if mirror.placement.is_shared(regulator)]
    for regulator in shared:
        if any(part.table not in regulator.tables for part in selection.parts):
            raise QueryError(
                f"{regulator.tables[0].name} has a rate or concurrency, which cannot be kept across partitions in a "
                f"take that covers other types too; take it apart from the rest of {selection.name}"
            )
    return shared


async def order_of(mirror: Mirror, client: Client, query: bytes, answers: dict[int, Entries]) -> Selection | None:
    """What sorts these entries. None if their type has been dropped since: they must be handed over all the same."""
    names = {name for entries in answers.values() for name in entries.types}
    with suppress(SpaceError):
        if not names <= mirror.space.catalog.tables.keys():
            await mirror.refresh()
        if names <= mirror.space.catalog.tables.keys():
            return mirror.select(client, query)
    return None


class Desk:
    def __init__(
        self, office: Office, mirror: Mirror, first: Caller, partitions: list[int], on_empty: Callable[[], None]
    ) -> None:
        self.callers: dict[Caller, None] = {first: None}
        self.selection = mirror.select(first.client, first.command.query)
        self.lookouts: dict[int, tuple[Client, int]] = {}
        """The waiting peeks, by partition."""
        self._office = office
        self._mirror = mirror
        self._partitions = partitions
        self._on_empty = on_empty
        self._purpose = PURPOSES[type(first.command)]
        self._query = first.command.query
        self._transaction = getattr(first.command, "transaction", 0)
        self._stirred = asyncio.Event()
        self._empty = False
        """The last round found less than it looked for."""
        self._task = first.client.loop.create_task(self._run())

    def join(self, caller: Caller) -> None:
        self.callers[caller] = None
        self._stirred.set()

    async def wait(self, caller: Caller) -> Any:
        timeout = caller.command.timeout
        timer = caller.client.loop.call_later(timeout, self._expire, caller) if timeout else None
        try:
            return await caller.answer
        finally:
            if timer is not None:
                timer.cancel()
            if self.callers.pop(caller, self) is None:
                self._stirred.set()

    def _expire(self, caller: Caller) -> None:
        caller.expired = True
        self._stirred.set()

    def _answer(self, caller: Caller, answer: Any) -> None:
        self.callers.pop(caller, None)
        if not caller.answer.done():
            caller.answer.set_result(answer)

    async def _run(self) -> None:
        try:
            while self.callers:
                self._stirred.clear()
                if await self._round() or not self.callers:
                    continue
                if self._empty and not any(caller.expired for caller in self.callers):
                    self._post_lookouts(next(iter(self.callers)).client)
                    await self._stirred.wait()
                    if self._office.spreading:
                        await asyncio.wait(self._office.spreading, timeout=SPREAD_SECONDS)
                else:
                    await asyncio.sleep(PAUSE_SECONDS)
        except Exception as error:
            log.exception("a take across partitions failed")
            for caller in list(self.callers):  # each resends, and is given what it may have taken
                caller.client.hang_up(SpaceError(f"internal error: {error!r:.500}"))
        finally:
            self._on_empty()
            self._recall_lookouts(list(self.lookouts))

    async def _round(self) -> bool:
        """Whether to go on at once."""
        present = list(self.callers)
        for caller in present:
            if caller.answer.done() or caller.client.closed:
                del self.callers[caller]
        if not self.callers:
            return True
        callers = list(islice(self.callers, CALLERS_PER_ROUND))
        lent = {caller.client for caller in callers}
        for client in lent:
            self._lend(client, +1)
        try:
            progress, unserved = await self._serve(callers)
        except SpaceError as error:
            if not callers[0].client.closed:
                self._answer(callers[0], Failure.of(error))
            return True
        finally:
            for client in lent:
                self._lend(client, -1)
        if unserved:
            for caller in [*unserved, *(one for one in present[len(callers) :] if one in self.callers)]:
                if caller.expired:
                    self._answer(caller, None)
        return progress and not unserved

    async def _serve(self, callers: list[Caller]) -> tuple[bool, list[Caller]]:
        """Says whether anyone was served, and gives those for whom there is nothing."""
        lead, reading = callers[0].client, self._purpose == "read"
        asked = [caller.command.limit for caller in callers]
        wanted = None if None in asked else (max if reading else sum)(limit or 0 for limit in asked)
        each = wanted and fair_share(wanted, len(self._partitions))
        selection, homes = await self._peek(lead, wanted, each, len(callers) == 1)
        if each != wanted and each in Counter(homes).values():  # that partition may have more that are as good
            selection, homes = await self._peek(lead, wanted, wanted, len(callers) == 1)
        self._empty = not homes
        if not homes:
            return False, callers
        rules = [] if reading or selection is None else shared_rules(self._mirror, selection)
        if not rules:
            count, unserved = await self._deal(callers, homes, selection)
            self._empty = bool(unserved and count)
            return count > 0, unserved
        count = 0
        try:
            allowed = await self._allowance(rules)
            count, unserved = await self._deal(callers, homes[:allowed], selection)
        finally:
            self._office.ask(KEEPER, Spend(0, self._query, count))
        return count > 0, unserved

    async def _peek(
        self, lead: Client, wanted: int | None, each: int | None, one_caller: bool
    ) -> tuple[Selection | None, list[int]]:
        """Gives the partition of each of the best heads, in order."""
        peeks = lead.ask_each(
            self._partitions, lambda: Peek(0, self._query, self._purpose, each, 0.0, self._transaction, one_caller)
        )
        heads = found(self._partitions, await answers_of(peeks))
        selection = await order_of(self._mirror, lead, self._query, heads)
        best = ranked(selection, heads, wanted)
        if self._purpose != "read":  # what is taken must fit into one reply
            sizes = accumulate(marks.place if marks else len(row) for _, _, _, _, row, marks in best)
            del best[bisect_right(list(sizes), limits.COMMIT_BYTES) :]
        return selection, [item[2] for item in best]

    async def _allowance(self, rules: list[Regulator]) -> int | None:
        """Until it is spent, no other desk of any router hands out these types, so what is held can only fall."""
        allowed: int | None = await answer_of(self._office.ask(KEEPER, Ration(0, self._query)))
        for regulator in rules if self._purpose == "claim" or self._transaction else ():
            if (concurrency := regulator.rules.concurrency) is not None:
                name, everywhere = regulator.tables[0].name, self._mirror.placement.everywhere
                held = sum(await answers_of([self._office.ask(one, Occupied(0, name)) for one in everywhere]))
                allowed = max(0, concurrency - held if allowed is None else min(allowed, concurrency - held))
        return allowed

    async def _deal(
        self, callers: list[Caller], homes: list[int], selection: Selection | None
    ) -> tuple[int, list[Caller]]:
        """Gives how many entries were handed out, and who got no share."""
        asked: list[tuple[Caller, list[int], list[Pending]]] = []
        unserved, start = [], 0
        for caller in callers:
            command = caller.command
            if caller.answer.done():
                continue
            share = Counter(homes[start : None if command.limit is None else start + command.limit])
            if not share:
                unserved.append(caller)
                continue
            start += 0 if self._purpose == "read" else share.total()
            pendings = [
                caller.client.ask(partition, structs.replace(command, limit=limit, timeout=0.0))
                for partition, limit in share.items()
            ]
            asked.append((caller, list(share), pendings))
        count = 0
        for caller, partitions, pendings in asked:
            answers = [await pending for pending in pendings]
            if got := found(partitions, answers):
                count += sum(len(entries.seqs) for entries in got.values())
                if len(got) > 1:
                    selection = await order_of(self._mirror, caller.client, self._query, got)
                self._answer(caller, merged(selection, got, None))
            elif failure := next(filter(None, answers), None):
                self._answer(caller, failure)
        return count, unserved

    def _lend(self, client: Client, change: int) -> None:
        client.lent += change
        client.pace()

    def _post_lookouts(self, client: Client) -> None:
        self._recall_lookouts([one for one, (other, _) in self.lookouts.items() if other is not client])
        for partition in self._partitions:
            if partition not in self.lookouts:
                self._post_lookout(client, partition)

    def _post_lookout(self, client: Client, partition: int) -> None:
        def answered(pending: Pending) -> None:
            self._lend(client, -1)
            if self.lookouts.get(partition) == lookout:
                del self.lookouts[partition]
                if self._transaction and isinstance(failure := pending.result(), Failure):
                    for caller in list(self.callers):
                        self._answer(caller, failure)
                self._stirred.set()

        peek = Peek(0, self._query, self._purpose, 1, None, self._transaction)
        self._lend(client, +1)
        client.ask(partition, peek).add_done_callback(answered)
        lookout = self.lookouts[partition] = client, peek.number

    def _recall_lookouts(self, partitions: list[int]) -> None:
        for partition in partitions:
            client, number = self.lookouts.pop(partition)
            client.withdraw(partition, number)
