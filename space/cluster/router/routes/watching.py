"""Routes for the calls that follow entries over time: watches and drains."""

import asyncio
from functools import partial

from msgspec import structs

from space.cluster.router.asking import Pending, answers_of, broadcast, failed_with
from space.cluster.router.routes.table import routes
from space.cluster.router.sessions.client import ClientSession
from space.cluster.router.state import RouterState
from space.cluster.router.watches import MergedWatch
from space.engine.handlers.futures import DRAIN_POLL_SECONDS
from space.wire.commands import Drain, Poll, Unwatch, Watch
from space.wire.errors import Conflict, Lagged
from space.wire.frames import decode_query, encode
from space.wire.results import Events, Failure


@routes(Watch)
async def watch(router: RouterState, client: ClientSession, command: Watch) -> int:
    numbers: list[int] = await broadcast(client, router.everywhere, command)
    router.watches.setdefault(client.name, {})[numbers[0]] = MergedWatch(numbers, router.relays)
    return numbers[0]


@routes(Poll)
async def poll(router: RouterState, client: ClientSession, command: Poll) -> Events | None:
    if (merged_watch := router.watches.get(client.name, {}).get(command.watch)) is None:
        raise Lagged("the watch did not outlast a restart or a long disconnection; read the entries, and watch again")
    return await merged_watch.poll(client, command)


@routes(Unwatch)
async def unwatch(router: RouterState, client: ClientSession, command: Unwatch) -> None:
    if merged_watch := router.watches.get(client.name, {}).pop(command.watch, None):
        await answers_of([client.ask(one, Unwatch(0, number)) for one, number in enumerate(merged_watch.numbers)])


@routes(Drain)
async def drain(router: RouterState, client: ClientSession, command: Drain) -> int:
    deadline = None if command.timeout is None else client.loop.time() + command.timeout
    while not (await _each_is_drained(router, client, command) and await _all_are_drained(router, client, command)):
        if deadline is not None and client.loop.time() >= deadline:
            return 0
        await asyncio.sleep(DRAIN_POLL_SECONDS)
    return 1


async def _each_is_drained(router: RouterState, client: ClientSession, command: Drain) -> bool:
    """Entries that are stuck in one partition are an error only once no other has any that move."""
    states = [await check for check in client.ask_each(router.everywhere, Drain(0, command.query, 0.0))]
    for state in states:
        if isinstance(state, Failure) and not (failed_with(state, Conflict) and 0 in states):
            raise state.error()
    return 0 not in states


async def _all_are_drained(router: RouterState, client: ClientSession, command: Drain) -> bool:
    """Whether all were drained at one moment. Each answers at its own, so watches must show that no work has moved."""
    query = encode(structs.replace(decode_query(command.query), snapshot=True))  # a pool's query may have an order
    watches = client.ask_each(router.everywhere, Watch(0, query))
    try:
        await asyncio.wait(watches)  # which, if cancelled, leaves them to answer
        numbers = await answers_of(watches)
        await asyncio.gather(*(relay.flush() for relay in router.relays))
        if not await _each_is_drained(router, client, command):
            return False
        return not any(await answers_of([client.ask(one, Poll(0, watch, 0, 0.0)) for one, watch in enumerate(numbers)]))
    except Lagged:
        return False
    finally:
        for partition, opening in enumerate(watches):
            opening.add_done_callback(partial(_close_watch, client, partition))


def _close_watch(client: ClientSession, partition: int, opening: Pending) -> None:
    if isinstance(number := opening.result(), int):
        client.ask(partition, Unwatch(0, number))
