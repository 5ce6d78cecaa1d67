"""Routes for subscriptions. A partition keeps one by itself if it can, and a dispatcher deals to any other."""

from bisect import bisect_right
from itertools import accumulate

from msgspec import structs

from space.cluster.coordinator.subscriptions import Subscription, SubscriptionDispatcher
from space.cluster.router.asking import all_done, answer_of, broadcast
from space.cluster.router.merging import found, merged, order_of
from space.cluster.router.routes.table import routes
from space.cluster.router.sessions.client import ClientSession
from space.cluster.router.sessions.conversations import first_of
from space.cluster.router.state import RouterState, Work
from space.wire import limits
from space.wire.commands import Collect, Subscribe, Unsubscribe
from space.wire.coordination import AddMember, FindBroker
from space.wire.errors import HoldLost, SpaceError, Unavailable
from space.wire.results import Entries, Subscribed
from space.wire.routing import partition_of_hold


@routes(Subscribe)
def subscribe(router: RouterState, client: ClientSession, command: Subscribe) -> Work:
    home = router.catalog_cache.placement.sole_home(router.catalog_cache.select(client, command.query))
    return _subscribe(router, client, command, home or 0)


async def _subscribe(router: RouterState, client: ClientSession, command: Subscribe, home: int) -> Subscribed:
    home = next(iter(await client.ran_in(command)), home)
    answer: Subscribed = await answer_of(client.ask(home, AddMember(command.number, command, 0)))
    if answer.partitions > 1:
        try:
            others = [partition for partition in router.everywhere if partition != home]
            await broadcast(client, others, AddMember(command.number, command, answer.id))
        except Unavailable:
            raise
        except SpaceError:
            await _unsubscribe(router, client, Unsubscribe(0, answer.id, [0] * router.count))
            raise
        await (await _subscription(router, client, answer.id)).dispatcher.catch_up(answer.id)
    return answer


async def _subscription(router: RouterState, client: ClientSession, number: int) -> Subscription:
    """Find a subscription. One that is new to this router joins the dispatcher of its broker, or starts it."""
    if (known := router.subscriptions.get(client, {}).get(number)) is None:
        broker, query = await client.call(0, FindBroker(0, number))
        if (dispatcher := router.dispatchers.get(broker)) is None:
            dispatcher = SubscriptionDispatcher(router.control, router.catalog_cache, broker, router.dispatchers)
        known = dispatcher.subscriptions.setdefault(number, Subscription(client, query, dispatcher))
        router.subscriptions.setdefault(client, {})[number] = known
    return known


@routes(Collect)
def collect(router: RouterState, client: ClientSession, command: Collect) -> int | Work:
    home = partition_of_hold(command.subscription, router.count)
    return home if len(command.after) == 1 else _collect(router, client, command)


async def _collect(router: RouterState, client: ClientSession, command: Collect) -> Entries | None:
    deadline = None if command.timeout is None else client.loop.time() + command.timeout
    try:
        subscription = await _subscription(router, client, command.subscription)
        if not (answers := await _fetch(router, command, subscription)):
            await subscription.dispatcher.catch_up(command.subscription)
            answers = await _fetch(router, command, subscription)
        while not answers:
            left = None if deadline is None else deadline - client.loop.time()
            if left is not None and left <= 0:
                return None
            await first_of(client, {one: structs.replace(command, number=0, timeout=left) for one in router.everywhere})
            answers = await _fetch(router, command, subscription)
    except HoldLost:  # one partition has given it up, so all must
        await _unsubscribe(router, client, Unsubscribe(0, command.subscription, command.after))
        raise
    selection = await order_of(router.catalog_cache, client, subscription.query, answers)
    entries = merged(selection, answers, None, keep_each=True)
    assert entries is not None
    fitting = bisect_right(list(accumulate(map(len, entries.rows))), limits.COMMIT_BYTES)
    return entries if fitting == len(entries.rows) else merged(selection, answers, fitting, keep_each=True)


async def _fetch(router: RouterState, command: Collect, subscription: Subscription) -> dict[int, Entries]:
    """Collect from every partition, but never half of what a round has dealt: the other half may come first."""
    at_once = structs.replace(command, number=0, timeout=0.0)
    while True:
        await subscription.dispatcher.between_rounds.wait()
        dealt = subscription.dealt
        answers = await broadcast(subscription.client, router.everywhere, at_once)
        if subscription.dealt == dealt:
            return found(router.everywhere, answers)


@routes(Unsubscribe)
def unsubscribe(router: RouterState, client: ClientSession, command: Unsubscribe) -> int | Work:
    home = partition_of_hold(command.subscription, router.count)
    return home if len(command.after) == 1 else _unsubscribe(router, client, command)


def _unsubscribe(router: RouterState, client: ClientSession, command: Unsubscribe) -> Work:
    """Sent at once, since a client does not wait for the answer before its next call."""
    if subscription := router.subscriptions.get(client, {}).pop(command.subscription, None):
        subscription.dispatcher.leave(command.subscription)
    return all_done(client.ask_each(router.everywhere, command))
