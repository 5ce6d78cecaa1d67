"""Routes for giving calls up. A cancelled write may still be stored, but never after its client's later calls.

One that spans partitions is committed in its origin, and carried on from there (`writing/courier.py`). So until each
other partition has its part, the client's calls for that partition wait, however long that takes.
"""

import asyncio
from contextlib import suppress
from typing import Any

from msgspec import msgpack, structs

from space.cluster.router.control_client import RETRY_SECONDS, ControlClient
from space.cluster.router.fanout import Fanout, Span, Work, broadcast, name_of, routes
from space.cluster.router.session import Client, all_done, answer_of
from space.cluster.router.upstream import Pending
from space.wire.commands import Bye, Cancel, Change, Claim, Command, Commit, Ping, Rollback, Take, Write
from space.wire.errors import SpaceError
from space.wire.peers import Deliver, FetchOutbox, OutboxPage

UNKNOWN_ORIGIN_SECONDS = 3.0
"""How long to wait for a partition to say if it has a part in a call that this router never saw."""

_decode_page = msgpack.Decoder(OutboxPage).decode


@routes(Cancel)
def cancel(fanout: Fanout, client: Client, command: Cancel) -> Work:
    """Answered only once nothing of the call is on its way, so a client that loses its router sends it again."""
    client.passes_over |= command.unreadable is not None
    running, span = client.tasks.get(command.call), _span_of(fanout, client, command.call)
    told = _stop(fanout, client, command)
    landed = None if span is None else _hold_back_later_calls(fanout, client, command.call, span)
    if running is not None and isinstance(commit := running[0], Commit):

        def roll_back(_: object = None) -> None:
            client.ask_each(fanout.everywhere, lambda: Rollback(0, commit.transaction))

        if landed is None:
            roll_back()
        else:
            landed.add_done_callback(roll_back)

    async def answer() -> None:
        await all_done(told)
        if landed is not None:
            await landed

    return answer()


def _stop(fanout: Fanout, client: Client, command: Cancel) -> list[Pending]:
    """A call that changes several partitions, one by one, runs to its end. Any other stops here."""
    if stops := command.call in client.queued:
        client.queued[command.call].leave(command.call)
    if (running := client.tasks.get(command.call)) is not None:
        call, task = running
        in_one_step = isinstance(call, Take | Claim | Change | Commit) or (
            isinstance(call, Write) and not call.transaction
        )
        if stops := in_one_step or not call.mutates or command.call in client.unbegun:
            task.cancel()
        elif client.within_reach() == fanout.everywhere:
            client.ahead.add(task)
            task.add_done_callback(client.ahead.discard)
    for partition in fanout.everywhere if stops else ():
        client.withdraw(partition, command.call)
    return client.ask_each(client.give_up(command.call), lambda: structs.replace(command))


def _span_of(fanout: Fanout, client: Client, number: int) -> Span | None:
    """None if no partition can have committed writes of this call for another."""
    everywhere, resent = fanout.everywhere, number in client.resent
    call: Command | None = client.tasks[number][0] if number in client.tasks else None
    if call is None:
        may_span = resent and number in client.unplaced and number not in client.queued
        unknown = Span(everywhere, everywhere, UNKNOWN_ORIGIN_SECONDS) if may_span else None
        return fanout.cancelled.get(name_of(client), {}).get(number, unknown)
    origins = [partition for partition, upstream in client.upstreams.items() if upstream.may_have_run(number)]
    if origins and isinstance(call, Commit):
        return Span(origins, everywhere, None)
    if origins and isinstance(call, Write) and not call.transaction:
        with suppress(SpaceError):  # then no partition has taken it either
            if len(targets := list(fanout.catalog_cache.placement.split(call.batches))) > 1:
                possible = targets if fanout.catalog_cache.placement.condition_in(call.batches) else targets[:1]
                return Span(possible if resent else origins, targets, None)
    return None


def _hold_back_later_calls(fanout: Fanout, client: Client, number: int, span: Span) -> "asyncio.Future[Any]":
    """Gives what is done once every target has its part."""
    remembered = fanout.cancelled.setdefault(name_of(client), {})
    remembered[number] = span
    # The question goes behind the call itself, and so shows that the origin has run it or never will.
    page = {
        origin: asyncio.create_task(_outbox(fanout.control, origin, client.ask(origin, Ping(0)), span.patience))
        for origin in span.origins
    }

    async def land(target: int) -> None:
        for origin in span.origins:
            if (unshipped := await asyncio.shield(page[origin])) is None:
                continue
            if unshipped.more:
                await fanout.couriers[origin].flush()
            elif target in unshipped.parcels:
                await _deliver(fanout.control, origin, target, unshipped)

    def forget(landed: "asyncio.Future[Any]") -> None:
        for task in page.values():
            task.cancel()
        if not landed.cancelled() and landed.exception() is None:
            remembered.pop(number, None)

    tasks = [client.hold_back(target, land(target)) for target in span.targets]
    (landed := asyncio.gather(*tasks)).add_done_callback(forget)
    return landed


async def _outbox(control: ControlClient, origin: int, settled: Pending, patience: float | None) -> OutboxPage | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            await settled
            while True:
                with suppress(SpaceError):
                    answer = await answer_of(control.ask(origin, FetchOutbox(0, [])))
                    return answer and _decode_page(answer.packed)
                await asyncio.sleep(RETRY_SECONDS)
    return None


async def _deliver(control: ControlClient, origin: int, target: int, page: OutboxPage) -> None:
    while True:
        with suppress(SpaceError):
            receipt = await answer_of(control.ask(target, Deliver(0, origin, page.parcels[target])))
            if (receipt if isinstance(receipt, int) else msgpack.decode(receipt.packed)) >= page.last[target]:
                return
        await asyncio.sleep(RETRY_SECONDS)


@routes(Bye)
async def bye(fanout: Fanout, client: Client, command: Bye) -> None:
    """What a take that is under way has got so far is given back, since nobody will receive it."""
    fanout.forget(name_of(client))
    taking = {number for number, (call, _) in client.tasks.items() if isinstance(call, Take | Claim)}
    for number in taking.union(client.queued):
        _stop(fanout, client, Cancel(0, number))
    await broadcast(client, client.within_reach(), command)
