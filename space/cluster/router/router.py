"""Stands behind the doors in place of one partition, and makes several look like one.

A call that is evident to one partition is passed through. Any other is coordinated here, by its route (`routes/`).
The router keeps nothing durable. If it loses a partition it hangs up on the client, which resumes and resends.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

from space.cluster.router.fanout import ROUTES, RUN_ROUTES, Fanout, RunRoute, Work, name_of
from space.cluster.router.long_queries import long_query, plan_ahead
from space.cluster.router.peers import Peers
from space.cluster.router.routes import (  # noqa: F401 (they register)
    admin,
    cancelling,
    directions,
    finishing,
    reading,
    subscribing,
    taking,
    watching,
    writing,
)
from space.cluster.router.session import Client
from space.cluster.router.upstream import Asking, failed_with, number_of
from space.engine.clients import RESEND_MARGIN_SECONDS
from space.partition.link import Link
from space.wire import limits
from space.wire.collections import CollectionCommand
from space.wire.commands import Bye, Cancel, Command, Define, Ping, Write
from space.wire.errors import Denied, Full, ProtocolError, SpaceError, TooLarge, Unavailable
from space.wire.frames import Frame, Hello
from space.wire.results import Failure

log = logging.getLogger("space.cluster")

BACKLOG_CHECK_SECONDS = 0.005
OVERTAKE_SECONDS = 3.0
"""A cancelled call that runs to its end and takes longer than this is at a frozen partition. Later calls for that
partition are behind it anyway, and the rest no longer wait."""
UNCONFIRMED_CALLS = 2 * limits.CALLS_PER_CLIENT
"""A client that goes on calling when it is told that it has too many in flight is hung up on."""
UNSENT_BYTES = 64 * limits.MIB
"""Of one client's calls for a partition that is out of reach. Beyond it, its writes, reads and takes get `Full`."""
FORWARDED = object()


class Router:
    """A `Service`. It must be driven on an event loop, since replies also arrive between its steps."""

    def __init__(self, peers: Peers, counters: Sequence[int] | None = None) -> None:
        """`counters` are given if the partitions are on this machine. Then they have no other router."""
        self._fanout = Fanout(peers, counters)
        self._fanout.catalog_cache.on_change = self._reroute
        self._clients: dict[Link, Client] = {}
        self._links: dict[Client, Link] = {}
        self._named: dict[Hashable, Client] = {}
        self._inboxes: dict[Client, deque[Frame]] = {}
        self._chores: list[asyncio.Task[None]] = []

    def attach(self, link: Link, hello: Hello, read_only: bool) -> None:
        fanout = self._fanout
        client = Client(fanout.peers, fanout.control.clock, hello, read_only, link, self._closed)
        earlier = self._named.get(hello.client)
        if earlier is not None and earlier.read_only == read_only and not 0 < hello.attempt < earlier.hello.attempt:
            earlier.hang_up(Unavailable("the client has connected again", True))
        self._clients[link], self._links[client] = client, link
        self._named.setdefault(name_of(client), client)
        client.greet()

    def submit(self, link: Link, frame: Frame) -> None:
        if (client := self._clients.get(link)) is not None:
            self._inboxes.setdefault(client, deque()).append(frame)

    def backlogged(self, link: Link) -> bool:
        return self._clients.get(link) in self._inboxes

    def detach(self, link: Link) -> None:
        if (client := self._clients.get(link)) is not None:
            client.link = None
            self._run(client, self._inboxes.pop(client, deque()))
            client.loop.call_soon(client.close)  # after the routes of its last calls have begun

    def step(self) -> float | None:
        if not self._chores:
            self._chores = list(map(asyncio.create_task, self._fanout.chores()))
        for client in list(self._inboxes):
            if client.greeted and not client.congested:
                self._run(client, self._inboxes.pop(client))
        return BACKLOG_CHECK_SECONDS if self._inboxes else None

    def close(self) -> None:
        """The partitions are their owner's to stop."""
        with suppress(RuntimeError):  # the loop has closed, and the conversations with it
            for chore in [*self._chores, *(dispatcher.task for dispatcher in self._fanout.stewards.values())]:
                chore.cancel()
            for client in list(self._links):
                client.close()
            self._fanout.control.close()

    def _reroute(self) -> None:
        for client in list(self._links):
            taking.reroute(self._fanout, client)

    def _closed(self, client: Client) -> None:
        del self._clients[self._links.pop(client)]
        self._inboxes.pop(client, None)
        name = name_of(client)
        if self._named.get(name) is client:
            del self._named[name]
        if name in self._fanout.watches or name in self._fanout.cancelled:
            keep = min(client.hello.retry_for, limits.RETRY_FOR_SECONDS) + RESEND_MARGIN_SECONDS
            client.loop.call_later(keep if client.hello.client else 0, self._forget, name)

    def _forget(self, name: Hashable) -> None:
        if name not in self._named:
            self._fanout.forget(name)

    def _run(self, client: Client, frames: deque[Frame]) -> None:
        current = self._fanout.catalog_cache.is_current()
        client.overloaded = None
        for upstream in client.upstreams.values():
            if upstream.unconfirmed > UNCONFIRMED_CALLS:
                client.hang_up(TooLarge(f"a client has at most {limits.CALLS_PER_CLIENT:,} calls in flight"))
                return
            if upstream.unsent_bytes > min(UNSENT_BYTES, self._fanout.control.waiting_writes.most):
                client.overloaded = upstream
        for frame in frames:
            for kind, calls in groupby(frame.calls, type):
                alike, route = RUN_ROUTES.get(kind, (type, None))
                for _, some in groupby(calls, alike):
                    run = list(some)
                    if not (route and current and not _is_behind(client) and self._start_run(client, run, route)):
                        for command in run:
                            self._start(client, command, current)
            if frame.confirmed:
                client.confirm(frame.confirmed)
        client.flush()

    def _start_run(self, client: Client, run: list[Command], route: RunRoute) -> bool:
        numbers = set(map(number_of, run))
        new = len(numbers) == len(run) and min(numbers) > 0 and numbers.isdisjoint(client.resent)
        if not (new and client.tasks.keys().isdisjoint(numbers) and client.queued.keys().isdisjoint(numbers)):
            return False
        if _refusal(client, run[0], len(run)) or long_query(run[0]):
            return False
        try:
            return route(self._fanout, client, run)
        except Exception:
            return False  # each call finds out for itself

    def _start(self, client: Client, command: Command, current: bool) -> None:
        if command.number in client.tasks or command.number in client.queued:
            return
        if refusal := _refusal(client, command):
            if isinstance(refusal, ProtocolError) and command.number <= 0:
                client.hang_up(refusal)
            else:
                client.reply(command.number, Failure.of(refusal))
            return
        at_once = current and not _is_behind(client) and not long_query(command)
        if at_once or isinstance(command, Cancel | CollectionCommand):
            route = self._route_or_refresh(client, command)
        else:
            route = self._route_when_current(client, command, client.ahead.copy(), client.landing.copy())
            client.unbegun.add(command.number)
        if isinstance(route, int):
            client.forward(route, [command])
            client.unplaced.discard(command.number)
        else:
            task = client.loop.create_task(route)
            client.tasks[command.number] = command, task
            task.add_done_callback(partial(_finished, client, command.number))

    def _route(self, client: Client, command: Command) -> int | Work:
        if isinstance(command, CollectionCommand):
            return self._fanout.catalog_cache.placement.of_key(command.name)
        return ROUTES[type(command)](self._fanout, client, command)

    def _route_or_refresh(self, client: Client, command: Command) -> int | Work:
        try:
            return self._route(client, command)
        except Exception:  # perhaps only because the catalog has just changed
            return self._route_afresh(client, command)

    async def _route_when_current(
        self, client: Client, command: Command, ahead: set[asyncio.Task[object]], landing: dict[asyncio.Task[None], int]
    ) -> object:
        if ahead:
            await asyncio.wait(ahead, timeout=OVERTAKE_SECONDS)
            client.ahead -= ahead
        _planned = await plan_ahead(self._fanout.catalog_cache, client, command)
        await self._fanout.catalog_cache.become_current()
        route = self._route_or_refresh(client, command)
        only = route if isinstance(route, int) else command.partition if isinstance(command, Ping) else None
        if not isinstance(command, Bye) and (before := [task for task, at in landing.items() if only in (None, at)]):
            try:
                await asyncio.wait(before)
            except asyncio.CancelledError:
                if not isinstance(route, int):
                    route.close()
                raise
        client.unbegun.discard(command.number)
        return await _follow(client, command, route)

    async def _route_afresh(self, client: Client, command: Command) -> object:
        await self._fanout.catalog_cache.refresh()
        return await _follow(client, command, self._route(client, command))


def _is_behind(client: Client) -> bool:
    """Its next call may have to wait for one that it has cancelled."""
    return bool(client.ahead or client.landing)


async def _follow(client: Client, command: Command, route: int | Work) -> object:
    if not isinstance(route, int):
        return await route
    client.forward(route, [command])
    client.unplaced.discard(command.number)
    return FORWARDED


def _refusal(client: Client, command: Command, count: int = 1) -> SpaceError | None:
    if command.number <= 0:
        return ProtocolError("a call's number must be positive")
    if type(command) not in ROUTES and not isinstance(command, CollectionCommand):
        return ProtocolError(f"a space with several partitions does not take {type(command).__name__} from a client")
    if command.mutates and client.read_only and not (isinstance(command, Define) and client.hello.client):
        return Denied("this token is read-only")
    if client.overloaded and command.number not in client.resent and isinstance(command, Write | Asking):
        return Full(f"too many of this client's calls wait already, since {client.overloaded.absence}")
    in_flight = len(client.tasks) + len(client.queued) + count
    if in_flight > limits.CALLS_PER_CLIENT and not isinstance(command, Cancel | Bye):
        return TooLarge(f"a client has at most {limits.CALLS_PER_CLIENT:,} calls in flight")
    return None


def _finished(client: Client, number: int, task: "asyncio.Task[object]") -> None:
    del client.tasks[number]
    client.unbegun.discard(number)
    if task.cancelled():
        return
    error = task.exception()
    answer = task.result() if error is None else error
    if isinstance(answer, Failure) and failed_with(answer, Unavailable):
        answer = answer.error()
    if isinstance(answer, Unavailable):
        client.hold_up(number, answer)
    elif isinstance(answer, SpaceError):
        client.reply(number, Failure.of(answer))
    elif error is not None:
        log.error("a call across partitions failed", exc_info=error)
        client.reply(number, Failure.of(Unavailable(f"internal error: {error!r:.500}", True)))
    elif answer is not FORWARDED:
        client.reply(number, answer)
