"""Routes for the calls that follow entries over time: watches and drains."""

import asyncio
from functools import partial

from msgspec import structs

from space.cluster.router.fanout import Fanout, broadcast, name_of, routes
from space.cluster.router.session import Client, answers_of
from space.cluster.router.upstream import Pending, failed_with
from space.cluster.router.watches import MergedWatch
from space.engine.handlers.futures import DRAIN_POLL_SECONDS
from space.wire.commands import Drain, Poll, Unwatch, Watch
from space.wire.errors import Conflict, Lagged
from space.wire.frames import decode_query, encode
from space.wire.results import Events, Failure


@routes(Watch)
async def watch(fanout: Fanout, client: Client, command: Watch) -> int:
    numbers: list[int] = await broadcast(client, fanout.everywhere, command)
    fanout.watches.setdefault(name_of(client), {})[numbers[0]] = MergedWatch(numbers, fanout.couriers)
    return numbers[0]


@routes(Poll)
async def poll(fanout: Fanout, client: Client, command: Poll) -> Events | None:
    if (merged_watch := fanout.watches.get(name_of(client), {}).get(command.watch)) is None:
        raise Lagged("the watch did not outlast a restart or a long disconnection; read the entries, and watch again")
    return await merged_watch.poll(client, command)


@routes(Unwatch)
async def unwatch(fanout: Fanout, client: Client, command: Unwatch) -> None:
    if merged_watch := fanout.watches.get(name_of(client), {}).pop(command.watch, None):
        await answers_of([client.ask(one, Unwatch(0, number)) for one, number in enumerate(merged_watch.numbers)])


@routes(Drain)
async def drain(fanout: Fanout, client: Client, command: Drain) -> int:
    deadline = None if command.timeout is None else client.loop.time() + command.timeout
    while not (await _each_is_drained(fanout, client, command) and await _all_are_drained(fanout, client, command)):
        if deadline is not None and client.loop.time() >= deadline:
            return 0
        await asyncio.sleep(DRAIN_POLL_SECONDS)
    return 1


async def _each_is_drained(fanout: Fanout, client: Client, command: Drain) -> bool:
    """Entries that are stuck in one partition are an error only once no other has any that move."""
    states = [await check for check in client.ask_each(fanout.everywhere, lambda: Drain(0, command.query, 0.0))]
    for state in states:
        if isinstance(state, Failure) and not (failed_with(state, Conflict) and 0 in states):
            raise state.error()
    return 0 not in states


async def _all_are_drained(fanout: Fanout, client: Client, command: Drain) -> bool:
    """At one moment. Each partition answers at its own, so watches must show that no work has moved in between."""
    query = encode(structs.replace(decode_query(command.query), snapshot=True))  # a pool's query may have an order
    watches = client.ask_each(fanout.everywhere, lambda: Watch(0, query))
    try:
        await asyncio.wait(watches)  # which, if cancelled, leaves them to answer
        numbers = await answers_of(watches)
        for done in [relay.flush() for relay in fanout.couriers]:
            await done
        if not await _each_is_drained(fanout, client, command):
            return False
        return not any(await answers_of([client.ask(one, Poll(0, watch, 0, 0.0)) for one, watch in enumerate(numbers)]))
    except Lagged:
        return False
    finally:
        for partition, opening in enumerate(watches):
            opening.add_done_callback(partial(_close_watch, client, partition))


def _close_watch(client: Client, partition: int, opening: Pending) -> None:
    if isinstance(number := opening.result(), int):
        client.ask(partition, Unwatch(0, number))
