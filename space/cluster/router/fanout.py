"""What the routes share, and the table in which they register."""

from collections.abc import Callable, Coroutine, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from msgspec import structs

from space.cluster.coordinator.capacity import CapacityCoordinator
from space.cluster.coordinator.catalog_changes import CatalogChanges
from space.cluster.coordinator.subscriptions import SubscriptionDispatcher
from space.cluster.router.backups import JoinedBackup
from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.control_client import ControlClient
from space.cluster.router.peers import Peers
from space.cluster.router.relay import OutboxRelay
from space.cluster.router.session import Client, answers_of
from space.cluster.router.taking.registry import TakeQueues
from space.cluster.router.watches import MergedWatch
from space.wire.commands import Command
from space.wire.peers import Recall

Work = Coroutine[Any, Any, Any]
Route = Callable[["Fanout", Client, Any], int | Work]
"""Gives the one partition that can answer a call by itself, or else the work that answers it.

If it raises before giving either, it has sent nothing.
"""
ROUTES: dict[type[Command], Route] = {}
R = TypeVar("R", bound=Route)


def routes(*commands: type[Command]) -> Callable[[R], R]:
    def register(route: R) -> R:
        ROUTES.update(dict.fromkeys(commands, route))
        return route

    return register


RunRoute = Callable[["Fanout", Client, list[Any]], bool]
"""Starts a frame's run of new calls of one kind, with no work for each. False if it has left them to their `Route`.

If it raises, it has started none.
"""
RUN_ROUTES: dict[type[Command], tuple[Callable[[Any], object], RunRoute]] = {}
"""With each, what the calls of a run must have in common."""
RR = TypeVar("RR", bound=RunRoute)


def routes_runs(*commands: type[Command], alike: Callable[[Any], object]) -> Callable[[RR], RR]:
    def register(route: RR) -> RR:
        RUN_ROUTES.update(dict.fromkeys(commands, (alike, route)))
        return route

    return register


class Span(NamedTuple):
    """The partitions that may have committed a cancelled call, and those that its writes may be on their way to."""

    origins: list[int]
    targets: list[int]
    patience: float | None
    """How long to wait for an origin's word."""


class Fanout:
    """None of this is durable: a client that resends to a new router gets the same answers."""

    def __init__(self, peers: Peers, counters: Sequence[int] | None) -> None:
        self.peers = peers
        self.count = peers.count
        self.everywhere = list(range(peers.count))
        self.control = ControlClient(peers)
        self.catalog_cache = CatalogCache(self.control, sole=counters is not None)
        self.changes = CatalogChanges(self.control, self.catalog_cache)
        self.couriers = [OutboxRelay(self.control, origin) for origin in self.everywhere]
        self.capacities = CapacityCoordinator(self.control, self.catalog_cache, self.couriers)
        self.take_queues = TakeQueues(self.control, self.catalog_cache, counters)
        self.watches: dict[Hashable, dict[int, MergedWatch]] = {}
        """By `name_of` the client."""
        self.cancelled: dict[Hashable, dict[int, Span]] = {}
        """By `name_of` the client, then by number: its cancelled calls whose writes may be on their way."""
        self.stewards: dict[bytes, SubscriptionDispatcher] = {}
        self.subscriptions: WeakKeyDictionary[Client, dict[int, tuple[bytes, bytes]]] = WeakKeyDictionary()
        """The broker and the query of those that have a steward."""
        self.backups: WeakKeyDictionary[Client, JoinedBackup] = WeakKeyDictionary()

    def chores(self) -> list[Work]:
        """What a router does all its life."""
        carrying = (relay.run() for relay in self.couriers)
        return [self.catalog_cache.follow(), self.changes.finish_abandoned(), self.capacities.run(), *carrying]

    def forget(self, name: Hashable) -> None:
        """This client will not be back."""
        self.watches.pop(name, None)
        self.cancelled.pop(name, None)

    async def recall(self, client: Client, command: Command) -> list[int]:
        """The partitions in which a resent call has had effect already."""
        if command.number not in client.resent:
            return []
        answers = await answers_of(client.ask_each(self.everywhere, lambda: Recall(0, command.number)))
        return [partition for partition, known in enumerate(answers) if known]


def name_of(client: Client) -> Hashable:
    return client.hello.client or client


async def broadcast(client: Client, partitions: list[int], command: Command) -> list[Any]:
    """The same call, under its own number, in each of them."""
    return await answers_of(client.ask_each(partitions, lambda: structs.replace(command)))


async def total(client: Client, partitions: list[int], command: Command) -> int:
    return sum(await broadcast(client, partitions, command))
