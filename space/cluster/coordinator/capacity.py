"""Sees writes in: sends each to its home partition, has its parcels carried, and finds it room if it needs any.

A partition that has no lease for a write to a shared capacity (`cluster/participant/quotas.py`) answers `NoRoom`, and
the write
queues here. A round counts the whole space, admits those that fit in arrival order, evicts, and leases out the room
that is left. While that lasts, a write needs no other partition than its own.
"""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from typing import Any

from msgspec import msgpack

from space.cluster.coordinator.locks import LongPolls, Turn
from space.cluster.coordinator.pending_writes import Capacity, PendingWrite, Room, WaitingWrites, Writes
from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.control_client import RETRY_SECONDS, SWEEP_SECONDS, ControlClient
from space.cluster.router.relay import OutboxRelay
from space.cluster.router.session import Client, answer_of, answers_of
from space.cluster.router.upstream import Pending, failed_with
from space.engine.session import waiting_size
from space.wire.commands import Batch, Command
from space.wire.coordination import Admit, Census, Counted, Evict, Growth, Headcount, Lease, Unevicted, Vacancy
from space.wire.errors import Full, NoRoom, SpaceError, Unavailable
from space.wire.peers import Conclude
from space.wire.results import Failure

log = logging.getLogger("space.cluster")

_decode_counted = msgpack.Decoder(Counted).decode


class CapacityCoordinator:
    def __init__(self, control: ControlClient, catalog_cache: CatalogCache, couriers: list[OutboxRelay]) -> None:
        self._control = control
        self._catalog_cache = catalog_cache
        self._couriers = couriers
        self._turn = Turn(control, b"capacities")
        self._queue = WaitingWrites()
        self._types: set[str] = set()
        """Names of the types that the current round has not finished with."""
        self._stirred = asyncio.Event()
        self._lookouts = LongPolls(control, self._stirred)
        self._revisions: list[int] = []
        self._oldest = 0
        """How many of its oldest entries a census asks each partition for."""

    # Calls

    def submit(
        self,
        client: Client,
        home: int,
        command: Command,
        timeout: float | None = 0.0,
        staged: list[Batch] | None = None,
    ) -> Pending:
        """Sends it at once. The answer waits until its writes are stored. `staged` are those that its home has."""
        pending = PendingWrite(client, home, command)

        def sent(attempt: Pending) -> None:
            if not attempt.cancelled() and not self._settle(pending, attempt.result()):
                self._enqueue(pending, timeout, staged)

        self._send(pending).add_done_callback(sent)
        return pending.answer

    def _send(self, pending: PendingWrite) -> Pending:
        asked = pending.client.ask(pending.home, pending.command)
        if not pending.forwards:
            return asked
        client, number = pending.client, pending.command.number
        carried = self._couriers[pending.home].follow(client, number in client.resent, asked)
        return asyncio.create_task(_once(carried, asked))

    def _settle(self, pending: PendingWrite, answer: Any) -> bool:
        if failed_with(answer, NoRoom):
            return False
        self._queue.discard(pending)
        if not pending.answer.done():
            pending.answer.set_result(answer)
        return True

    def _enqueue(self, pending: PendingWrite, timeout: float | None, staged: list[Batch] | None) -> None:
        def expire() -> None:
            pending.expired = True
            self._queue.expired[pending] = None
            self._stirred.set()

        def leave(_: object) -> None:
            self._queue.discard(pending)
            allowance.used -= size
            if timer is not None:
                timer.cancel()
            if not self._queue:
                self._lookouts.recall()

        allowance, size = self._control.waiting_writes, 2 * waiting_size(pending.command)  # with its placed copy
        try:
            if timeout != 0 and (full := allowance.refusal(size)):
                raise full
            pending.place(self._catalog_cache.placement, staged or [])
        except SpaceError as error:
            self._settle(pending, Failure.of(error))
            return
        pending.expired = False
        allowance.used += size
        timer = pending.client.loop.call_later(timeout, expire) if timeout else None
        self._queue.add(pending)
        if timeout == 0:
            expire()
        pending.answer.add_done_callback(leave)
        self._stirred.set()

    async def recount(self, types: list[str]) -> None:
        """End the leases of types that have grown without a write."""
        await answers_of([self._control.ask(one, Census(0, types, 0, 0, 0)) for one in range(len(self._couriers))])
        self._types.update(types)
        self._stirred.set()

    # Rounds

    async def run(self) -> None:
        await asyncio.gather(self._hold_rounds(), *map(self._sweep, range(len(self._couriers))))

    async def _hold_rounds(self) -> None:
        while True:
            await self._stirred.wait()
            self._stirred.clear()
            try:
                if self._queue or self._types:
                    async with self._turn.taken():
                        await self._round()
                continue
            except SpaceError as error:
                log.debug("writes that need room must wait: %s", error)
                for pending in self._queue:
                    if not pending.client.hello.client:  # any other is told once it has waited for its `retry_for`
                        self._settle(pending, Failure.of(error))
            except Exception:
                log.exception("finding room for writes failed")
            await asyncio.sleep(RETRY_SECONDS)
            self._stirred.set()

    async def _sweep(self, partition: int) -> None:
        """Finish the evictions of routers that died."""
        while True:
            with suppress(SpaceError):
                answer = await answer_of(self._control.ask(partition, Unevicted(0)))
                self._types.update(msgpack.decode(answer.packed))
                self._stirred.set()
            await asyncio.sleep(SWEEP_SECONDS)

    async def _round(self) -> None:
        queue, last = self._queue, self._queue.arrivals
        for pending in queue.expired:
            queue.refused(pending, None)
        self._types.update(name for one in queue.one_of_each(last) for names in one.lineages.values() for name in names)
        family = self._catalog_cache.space.catalog.family
        types, self._oldest = sorted(self._types, key=lambda name: len(family(name))), 0
        capacities = await self._census(types)
        while await self._evict(capacities) or await self._serve(capacities, last):
            capacities = await self._census(types)
        waiting = queue.one_of_each(last)
        wanted = {name for one in waiting for name in one.most_room(capacities)}
        if not await self._lease(capacities, wanted):
            self._revisions = []
            self._stirred.set()
            return
        self._types.difference_update(types)
        if queue.expired:
            self._stirred.set()
        elif waiting:
            self._lookouts.post(
                Vacancy(0, {name: capacities[name].taken_in(partition) for name in wanted}, revision)
                for partition, revision in enumerate(self._revisions)
            )

    async def _census(self, types: list[str]) -> dict[str, Capacity]:
        """Counts until nothing can be on its way."""
        while True:
            answers = await self._turn.look(lambda _, previous, token: Census(0, types, previous, token, self._oldest))
            counted = [_decode_counted(answer.packed) for answer in answers]
            if all(one.steady for one in counted):
                break
            for done in [relay.flush() for relay, one in zip(self._couriers, counted) if not one.steady]:
                await done
        if (revisions := [one.revision for one in counted]) != self._revisions:
            self._revisions = revisions
            for pending in self._queue:
                self._queue.refused(pending, None)
        found: dict[str, dict[int, Headcount]] = {}
        for partition, one in enumerate(counted):
            for name, headcount in one.headcounts.items():
                found.setdefault(name, {})[partition] = headcount
        return {name: Capacity(headcounts, len(counted)) for name, headcounts in found.items()}

    async def _evict(self, capacities: dict[str, Capacity]) -> bool:
        """One capacity at a time, a subclass's first, since that makes room in its base's. Says if it did any."""
        for name, capacity in capacities.items():
            if capacity.excess > self._oldest:
                self._oldest = capacity.excess
                return True
            if capacity.excess > 0:
                oldest = sorted((seq, at) for at, one in capacity.headcounts.items() for seq in one.oldest)
                doomed: dict[int, list[int]] = {}
                for seq, partition in oldest[: capacity.excess]:
                    doomed.setdefault(partition, []).append(seq)
                token, self._oldest = self._turn.token, 0
                await answers_of([self._control.ask(at, Evict(0, token, name, seqs)) for at, seqs in doomed.items()])
                return True
        return False

    async def _serve(self, capacities: dict[str, Capacity], last: int) -> bool:
        """Serves those up to this arrival. Says whether to count again."""
        if sure := self._queue.sure_to_fit(capacities, last):
            self._oldest = len(sure)
            await asyncio.gather(*(self._admit_whole(pending, capacities) for pending in sure))
            return True
        # Replacing an entry takes no room, and finishing one makes some. So the rest may fit too, one at a time.
        while pending := self._queue.worth_trying(capacities, last):
            room = {name: capacities[name].free for name in pending.most_room(capacities)}
            forwarded = [await self._growth(pending, writes, capacities) for writes in pending.forwarded()]
            if not failed_with(await self._admit(pending, room, forwarded), NoRoom, Full):
                return True
            self._queue.refused(pending, room)
        return False

    async def _admit_whole(self, pending: PendingWrite, capacities: dict[str, Capacity]) -> None:
        forwarded = [pending.most_room(capacities, writes) for writes in pending.forwarded()]
        await self._admit(pending, pending.most_room(capacities), forwarded)

    async def _growth(self, pending: PendingWrite, writes: Writes, capacities: dict[str, Capacity]) -> Room:
        """The room that these forwarded writes would take now."""
        most, stored = pending.most_room(capacities, writes), isinstance(pending.command, Conclude)
        growth = Counter(dict.fromkeys(most, 0))
        asked = [self._control.ask(partition, Growth(0, writes[partition], stored)) for partition in writes if most]
        try:
            for answer in await answers_of(asked):
                growth.update(msgpack.decode(answer.packed))
        except Unavailable:
            raise
        except SpaceError:
            return most
        return dict(growth)

    async def _admit(self, pending: PendingWrite, room: Room, forwarded: list[Room]) -> Any:
        client, command = pending.client, pending.command
        if pending.answer.done():
            self._queue.discard(pending)
            return None
        client.ask(pending.home, Admit(0, command.number, self._turn.token, room, forwarded, pending.expired))
        client.lend(+1)  # others wait for this answer, so it must be read even if the client is not reading
        try:
            answer = await self._send(pending)
        finally:
            client.lend(-1)
        self._settle(pending, answer)
        return answer

    async def _lease(self, capacities: dict[str, Capacity], wanted: set[str]) -> bool:
        """Room that queued writes wait for is kept for them. Says whether the token was good to the end."""
        partitions, leases = len(self._couriers), []
        for partition in range(partitions):
            ceilings: dict[str, int | None] = dict.fromkeys(capacities)
            for name, capacity in capacities.items():
                if capacity.agreed and capacity.spare > 0 and name not in wanted:
                    ceilings[name] = capacity.headcounts[partition].entries + (capacity.spare + partition) // partitions
            leases.append(self._control.ask(partition, Lease(0, self._turn.token, ceilings)))
        return all(await answers_of(leases))


async def _once(carried: "asyncio.Task[None]", answer: Pending) -> Any:
    await carried
    return await answer
