"""Routes for subscriptions. One that a single partition can keep is left to it. A steward deals to any other."""

from bisect import bisect_right
from contextlib import suppress
from functools import partial
from itertools import accumulate

from msgspec import msgpack, structs

from space.cluster.coordinator.subscriptions import SubscriptionDispatcher
from space.cluster.router.fanout import Fanout, Work, broadcast, routes
from space.cluster.router.merging import found, merged, order_of
from space.cluster.router.session import Client, all_done, answer_of, answers_of, first_of
from space.wire import limits
from space.wire.commands import Collect, Subscribe, Unsubscribe
from space.wire.coordination import Enrol, Enrolled
from space.wire.errors import HoldLost, Misrouted, SpaceError, Unavailable
from space.wire.results import Entries, Subscribed


@routes(Subscribe)
def subscribe(fanout: Fanout, client: Client, command: Subscribe) -> Work:
    home = fanout.catalog_cache.placement.sole_home(fanout.catalog_cache.select(client, command.query))
    return _subscribe(fanout, client, command, home)


async def _subscribe(fanout: Fanout, client: Client, command: Subscribe, home: int | None) -> Subscribed:
    home = next(iter(await fanout.recall(client, command)), home)
    answer: Subscribed | None = None
    if home is not None:
        with suppress(Misrouted):  # it knows of a change that this router does not
            answer = await answer_of(client.ask(home, command))
    if answer is None:
        answer = await answer_of(client.ask(0, Enrol(command.number, command, 0)))
    if answer.partitions > 1:
        try:
            await broadcast(client, fanout.everywhere[1:], Enrol(command.number, command, answer.id))
        except Unavailable:
            raise
        except SpaceError:
            await _unsubscribe(fanout, client, Unsubscribe(0, answer.id, [0] * fanout.count))
            raise
        await (await _dispatcher(fanout, client, answer.id)).catch_up(answer.id)
    return answer


async def _dispatcher(fanout: Fanout, client: Client, subscription: int) -> SubscriptionDispatcher:
    """A router that is new to a subscription learns of it from a partition."""
    if (known := fanout.subscriptions.setdefault(client, {}).get(subscription)) is None:
        answer = await answer_of(client.ask(0, Enrolled(0, subscription)))
        known = fanout.subscriptions[client][subscription] = msgpack.decode(answer.packed)
    broker, query = known
    if (dispatcher := fanout.stewards.get(broker)) is None:
        on_empty = partial(fanout.stewards.__delitem__, broker)
        dispatcher = fanout.stewards[broker] = SubscriptionDispatcher(
            fanout.control, fanout.catalog_cache, broker, on_empty
        )
    dispatcher.subscriptions[subscription] = client, query
    return dispatcher


@routes(Collect)
def collect(fanout: Fanout, client: Client, command: Collect) -> int | Work:
    return command.subscription % fanout.count if len(command.after) == 1 else _collect(fanout, client, command)


async def _collect(fanout: Fanout, client: Client, command: Collect) -> Entries | None:
    deadline = None if command.timeout is None else client.loop.time() + command.timeout
    try:
        dispatcher = await _dispatcher(fanout, client, command.subscription)
        query = dispatcher.subscriptions[command.subscription][1]
        if not (answers := await _fetch(fanout, client, command, dispatcher)):
            await dispatcher.catch_up(command.subscription)
            answers = await _fetch(fanout, client, command, dispatcher)
        while not answers:
            left = None if deadline is None else deadline - client.loop.time()
            if left is not None and left <= 0:
                return None
            await first_of(client, fanout.everywhere, partial(_part_of, command, left))
            answers = await _fetch(fanout, client, command, dispatcher)
    except HoldLost:  # one partition has given it up, so all must
        await _unsubscribe(fanout, client, Unsubscribe(0, command.subscription, command.after))
        raise
    selection = await order_of(fanout.catalog_cache, client, query, answers)
    entries = merged(selection, answers, None, keep_each=True)
    assert entries is not None
    fitting = bisect_right(list(accumulate(map(len, entries.rows))), limits.COMMIT_BYTES)
    return entries if fitting == len(entries.rows) else merged(selection, answers, fitting, keep_each=True)


def _part_of(command: Collect, timeout: float | None, _partition: int) -> Collect:
    return structs.replace(command, number=0, timeout=timeout)


async def _fetch(
    fanout: Fanout, client: Client, command: Collect, dispatcher: SubscriptionDispatcher
) -> dict[int, Entries]:
    """Never half of what a round has dealt, since the other half may come first."""
    while True:
        await dispatcher.resting.wait()
        dealt = dispatcher.dealt[command.subscription]
        answers = await answers_of([client.ask(one, _part_of(command, 0.0, one)) for one in fanout.everywhere])
        if dispatcher.dealt[command.subscription] == dealt:
            return found(fanout.everywhere, answers)


@routes(Unsubscribe)
def unsubscribe(fanout: Fanout, client: Client, command: Unsubscribe) -> int | Work:
    return command.subscription % fanout.count if len(command.after) == 1 else _unsubscribe(fanout, client, command)


def _unsubscribe(fanout: Fanout, client: Client, command: Unsubscribe) -> Work:
    """Sent at once, since a client does not wait for the answer before its next call."""
    broker, _ = fanout.subscriptions.get(client, {}).pop(command.subscription, (b"", b""))
    if dispatcher := fanout.stewards.get(broker):
        dispatcher.leave(command.subscription)
    return all_done(client.ask_each(fanout.everywhere, lambda: structs.replace(command)))
