"""Carries one partition's parcels (`cluster/participant/outbox.py`), unopened. Any number of routers may do so at
once."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from msgspec import msgpack

from space.cluster.router.control_client import RETRY_SECONDS, SWEEP_SECONDS, ControlClient
from space.cluster.router.session import Client, answer_of, answers_of
from space.cluster.router.upstream import Pending
from space.wire.errors import SpaceError
from space.wire.peers import Deliver, FetchOutbox, OutboxPage, Unshipped
from space.wire.results import Data

log = logging.getLogger("space.cluster")

_decode_page = msgpack.Decoder(OutboxPage).decode


class OutboxRelay:
    def __init__(self, control: ControlClient, origin: int) -> None:
        self._control = control
        self._origin = origin
        self._stored = [0] * control.peers.count
        """The last parcel that each partition is known to have stored."""
        self._overfull: set[int] = set()
        self._has_overfull = asyncio.Event()
        self._wanted = asyncio.Event()
        self._waiting: list[asyncio.Future[None]] = []

    def flush(self) -> "asyncio.Future[None]":
        """Done once all that the partition had committed at this call has been stored where it belongs."""
        self._waiting.append(done := asyncio.get_running_loop().create_future())
        self._wanted.set()
        return done

    def follow(
        self, client: Client, resent: bool = False, answered: "asyncio.Future[Any] | None" = None
    ) -> "asyncio.Task[None]":
        """The same, for the calls that a client has just been made to send. Their parcels come with their answers."""
        page = client.ask(self._origin, FetchOutbox(0, list(self._stored), True))
        task = asyncio.create_task(self._follow(page, resent, answered or page))
        self._control.note_spreading(task)
        return task

    async def _follow(self, page: Pending, resent: bool, answered: "asyncio.Future[Any]") -> None:
        await page
        if is_late := not answered.done():  # a call has had to wait, so the mail came without its parcels
            await asyncio.wait([answered])
        try:
            if await self._carry(page) and not (resent or is_late):
                return
        except SpaceError:
            pass  # a flush keeps trying
        await self.flush()

    async def run(self) -> None:
        await asyncio.gather(self._flush_when_wanted(), self._sweep(), self._watch_overfull())

    async def _sweep(self) -> None:
        """It waits at the partition, since in a cluster each answer costs a commit."""
        while True:
            await self._control.ask(self._origin, Unshipped(0))
            await self.flush()
            await asyncio.sleep(SWEEP_SECONDS)

    async def _flush_when_wanted(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            waiting, self._waiting = self._waiting, []
            await self._carry_all()
            for done in waiting:
                if not done.done():
                    done.set_result(None)

    async def _carry_all(self) -> None:
        while True:
            try:
                if await self._carry(self._control.ask(self._origin, FetchOutbox(0, list(self._stored)))):
                    return
            except SpaceError as error:
                log.debug("the parcels of partition %d must wait: %s", self._origin, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _carry(self, asked: Pending) -> bool:
        """Says whether that was all, and all of it is stored. A parcel that has overtaken another is not."""
        if (answer := await answer_of(asked)) is None:
            return True
        page = _decode_page(answer.packed)
        deliveries = [
            self._control.ask(one, Deliver(0, self._origin, parcels)) for one, parcels in page.parcels.items()
        ]
        await self._note_receipts(dict(zip(page.parcels, await answers_of(deliveries))))
        return not page.more and all(self._stored[target] >= last for target, last in page.last.items())

    async def _note_receipts(self, receipts: dict[int, int | Data]) -> None:
        """A parcel cannot be refused, so its origin must learn which partitions have no room for more."""
        news = {}
        for target, receipt in receipts.items():
            stored = msgpack.decode(receipt.packed) if isinstance(receipt, Data) else receipt
            self._stored[target] = max(self._stored[target], stored)
            if isinstance(receipt, Data) or target in self._overfull:
                news[target] = isinstance(receipt, Data)
        if news:
            self._overfull = {one for one in self._overfull | news.keys() if news.get(one, True)}
            self._has_overfull.set()
            await self._control.ask(self._origin, FetchOutbox(0, list(self._stored), True, news))

    async def _watch_overfull(self) -> None:
        while await self._has_overfull.wait():
            await asyncio.sleep(RETRY_SECONDS)
            targets = list(self._overfull)
            if not targets:
                self._has_overfull.clear()
            with suppress(SpaceError):
                receipts = await answers_of([self._control.ask(one, Deliver(0, self._origin, [])) for one in targets])
                await self._note_receipts(dict(zip(targets, receipts)))
