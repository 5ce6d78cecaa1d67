"""Sends each write to its home partition, waits for its forwarded parts, and finds it room if it needs any.

A partition that has no allotment for a write to a shared capacity (`participant/quotas.py`) answers `NoRoom`, and the
write waits here. Under the coordinator's lock, a round counts the whole space, admits the writes that fit in arrival
order, evicts, and allots the room that is left. While an allotment lasts, a write needs only its own partition.
"""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from typing import Any

from space.cluster.coordinator.locks import CoordinatorLock, Fenced
from space.cluster.coordinator.long_polls import LongPolls
from space.cluster.coordinator.pending_writes import Capacity, PendingWrite, Room, WaitingWrites, Writes
from space.cluster.router.asking import Pending, answers_of, failed_with
from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.control_client import RETRY_SECONDS, SWEEP_SECONDS, ControlClient
from space.cluster.router.relay import OutboxRelay
from space.cluster.router.sessions.backpressure import kept_reading
from space.cluster.router.sessions.client import ClientSession
from space.engine.session import waiting_size
from space.wire.commands import Batch, Command
from space.wire.coordination import Admit, AllotRoom, AwaitEviction, AwaitRoom, CountUsage, Evict, MeasureGrowth, Usage
from space.wire.errors import Full, NoRoom, SpaceError, Unavailable
from space.wire.peers import CommitAndForward
from space.wire.results import Failure

log = logging.getLogger("space.cluster")

SCOPE = b"capacities"


class CapacityCoordinator:
    """Holds one router's rounds for all the capacities that cover several partitions."""

    def __init__(self, control: ControlClient, catalog_cache: CatalogCache, relays: list[OutboxRelay]) -> None:
        self._control = control
        self._catalog_cache = catalog_cache
        self._relays = relays
        self._lock = CoordinatorLock(control, [SCOPE])
        """The lock of the current round."""
        self._queue = WaitingWrites()
        self._types: set[str] = set()
        """Names of the types that the current round has not finished with."""
        self._wake = asyncio.Event()
        self._long_polls = LongPolls(lambda _: self._wake.set())
        self._revisions: list[int] = []
        self._oldest = 0
        """How many of its oldest entries a count asks each partition for."""

    # Calls

    def submit(
        self,
        client: ClientSession,
        home: int,
        command: Command,
        timeout: float | None = 0.0,
        staged: list[Batch] | None = None,
    ) -> Pending:
        """Send a call at once, and answer it when its writes are stored. `staged` are a commit's writes at home."""
        pending = PendingWrite(client, home, command)

        def sent(attempt: Pending) -> None:
            if not attempt.cancelled() and not self._settle(pending, attempt.result()):
                self._enqueue(pending, timeout, staged)

        self._send(pending).add_done_callback(sent)
        return pending.answer

    def _send(self, pending: PendingWrite) -> Pending:
        client, command = pending.client, pending.command
        asked = client.ask(pending.home, command)
        if not pending.forwards:
            return asked
        return self._relays[pending.home].follow(client, asked, command.number in client.resent)

    def _settle(self, pending: PendingWrite, answer: Any) -> bool:
        if failed_with(answer, NoRoom):
            return False
        self._queue.discard(pending)
        if not pending.answer.done():
            pending.answer.set_result(answer)
        return True

    def _enqueue(self, pending: PendingWrite, timeout: float | None, staged: list[Batch] | None) -> None:
        def expire() -> None:
            self._queue.expired[pending] = None
            self._wake.set()

        def leave(_: object) -> None:
            self._queue.discard(pending)
            allowance.used -= size
            if timer is not None:
                timer.cancel()
            if not self._queue:
                self._long_polls.withdraw()

        allowance, size = self._control.waiting_writes, 2 * waiting_size(pending.command)  # with its placed copy
        try:
            if timeout != 0 and (full := allowance.refusal(size)):
                raise full
            pending.place(self._catalog_cache.placement, staged or [])
        except SpaceError as error:
            self._settle(pending, Failure.of(error))
            return
        allowance.used += size
        timer = pending.client.loop.call_later(timeout, expire) if timeout else None
        self._queue.add(pending)
        if timeout == 0:
            expire()
        pending.answer.add_done_callback(leave)
        self._wake.set()

    async def recount(self, types: list[str]) -> None:
        """End the allotments of types that have grown without a write."""
        await self._control.call_each(self._control.everywhere, lambda _: CountUsage(0, 0, types, 0))
        self._types.update(types)
        self._wake.set()

    # Rounds

    async def run(self) -> None:
        await asyncio.gather(self._hold_rounds(), *map(self._sweep, self._control.everywhere))

    async def _hold_rounds(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            try:
                if self._queue or self._types:
                    with CoordinatorLock(self._control, [SCOPE]) as self._lock:
                        await self._lock.acquire()
                        await self._round()
                continue
            except Fenced:
                self._revisions = []  # so the writes that were refused are tried again
                self._wake.set()
                continue
            except SpaceError as error:
                log.debug("writes that need room must wait: %s", error)
                for pending in self._queue:
                    if not pending.client.hello.client:  # any other is told once it has waited for its `retry_for`
                        self._settle(pending, Failure.of(error))
            except Exception:
                log.exception("finding room for writes failed")
            await asyncio.sleep(RETRY_SECONDS)
            self._wake.set()

    async def _sweep(self, partition: int) -> None:
        """Finish the evictions of routers that died."""
        while True:
            with suppress(SpaceError):
                self._types.update(await self._control.call(partition, AwaitEviction(0)))
                self._wake.set()
            await asyncio.sleep(SWEEP_SECONDS)

    async def _round(self) -> None:
        queue, last = self._queue, self._queue.arrivals
        for pending in queue.expired:
            queue.refused(pending, None)
        self._types.update(name for one in queue.one_of_each(last) for names in one.lineages.values() for name in names)
        family = self._catalog_cache.space.catalog.family
        types, self._oldest = sorted(self._types, key=lambda name: len(family(name))), 0
        capacities = await self._count(types)
        while await self._evict(capacities) or await self._serve(capacities, last):
            capacities = await self._count(types)
        waiting = queue.one_of_each(last)
        wanted = {name for one in waiting for name in one.most_room(capacities)}
        await self._allot(capacities, wanted)
        self._types.difference_update(types)
        if queue.expired:
            self._wake.set()
        elif waiting:
            for partition, revision in enumerate(self._revisions):
                taken = {name: capacities[name].taken_in(partition) for name in wanted}
                self._long_polls.post(self._control, partition, AwaitRoom(0, taken, revision))

    async def _count(self, types: list[str]) -> dict[str, Capacity]:
        """Count until no forwarded write can be on its way."""
        while True:
            reports = await self._lock.count(lambda _: CountUsage(0, self._lock.epoch, types, self._oldest))
            if all(one.steady for one in reports):
                break
            await asyncio.gather(*(relay.flush() for relay, one in zip(self._relays, reports) if not one.steady))
        if (revisions := [one.revision for one in reports]) != self._revisions:
            self._revisions = revisions
            for pending in self._queue:
                self._queue.refused(pending, None)
        found: dict[str, dict[int, Usage]] = {}
        for partition, one in enumerate(reports):
            for name, usage in one.usage.items():
                found.setdefault(name, {})[partition] = usage
        return {name: Capacity(usage, len(reports)) for name, usage in found.items()}

    async def _evict(self, capacities: dict[str, Capacity]) -> bool:
        """Evict for one capacity, a subtype's first, since that makes room in its base's. Says if it found work."""
        for name, capacity in capacities.items():
            if capacity.excess > self._oldest:
                self._oldest = capacity.excess
                return True
            if capacity.excess > 0:
                oldest = sorted((seq, at) for at, one in capacity.usage.items() for seq in one.oldest)
                doomed: dict[int, list[int]] = {}
                for seq, partition in oldest[: capacity.excess]:
                    doomed.setdefault(partition, []).append(seq)
                epoch, self._oldest = self._lock.epoch, 0
                await answers_of([self._control.ask(at, Evict(0, epoch, name, seqs)) for at, seqs in doomed.items()])
                return True
        return False

    async def _serve(self, capacities: dict[str, Capacity], last: int) -> bool:
        """Admit writes that arrived no later than `last`. Says whether to count again."""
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
        most, stored = pending.most_room(capacities, writes), isinstance(pending.command, CommitAndForward)
        growth, asked = Counter(dict.fromkeys(most, 0)), writes if most else ()
        try:
            for room in await self._control.call_each(asked, lambda at: MeasureGrowth(0, writes[at], stored)):
                growth.update(room)
        except Unavailable:
            raise
        except SpaceError:
            return most
        return dict(growth)

    async def _admit(self, pending: PendingWrite, room: Room, forwarded: list[Room]) -> Any:
        client, number, is_final = pending.client, pending.command.number, pending in self._queue.expired
        if pending.answer.done():
            self._queue.discard(pending)
            return None
        client.ask(pending.home, Admit(0, self._lock.epoch, number, room, forwarded, is_final))
        with kept_reading([client.backpressure]):
            answer = await self._send(pending)
        self._lock.orders_in_doubt |= bool(client.closed) or pending.answer.cancelled()
        self._settle(pending, answer)
        return answer

    async def _allot(self, capacities: dict[str, Capacity], wanted: set[str]) -> None:
        """Share out the spare room, but for that which waiting writes have `wanted`."""

        def allotment(partition: int) -> AllotRoom:
            ceilings: dict[str, int | None] = dict.fromkeys(capacities)
            for name, capacity in capacities.items():
                if capacity.agreed and capacity.spare > 0 and name not in wanted:
                    share = (capacity.spare + partition) // len(self._relays)
                    ceilings[name] = capacity.usage[partition].entries + share
            return AllotRoom(0, self._lock.epoch, ceilings)

        await self._lock.count(allotment)
