"""Routes for takes and claims."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec import structs

from space.cluster.coordinator.permits import shared_rules
from space.cluster.router.fanout import Fanout, Work, broadcast, routes, routes_runs
from space.cluster.router.merging import found, merged, order_of
from space.cluster.router.session import Client
from space.cluster.router.taking.batches import RequestBatch
from space.cluster.router.taking.take_queue import CALLERS_PER_ROUND
from space.cluster.router.upstream import Asking
from space.engine.planning.searches import last_of
from space.wire import limits
from space.wire.commands import Claim, Read, Take
from space.wire.errors import SpaceError, Unavailable
from space.wire.peers import Searched
from space.wire.results import Failure

ROOM_BYTES = (limits.FRAME_BYTES - limits.COMMIT_BYTES) // 4
"""Up to here, a reply has room for one more take."""


@routes(Take, Claim)
def take(fanout: Fanout, client: Client, command: Take | Claim) -> int | Work:
    homes, alone = _homes(fanout, client, command)
    if alone:
        return homes[0]
    again = command.number in client.resent
    work = partial(_take_again, fanout, client, command, homes) if again else partial(queue, fanout, client, command)
    return noted(client, command, homes, work) if isinstance(command, Take) and command.transaction else work()


async def noted(client: Client, command: Read | Take, homes: list[int], work: Callable[[], Work]) -> Any:
    """Tell every partition the answer that a transaction gets from them all, for its commit to check."""
    answer = await work()
    if not isinstance(answer, Failure):
        seqs, last = answer.seqs if answer else [], last_of(answer, command.limit)
        searched = Searched(0, command.transaction, "take" if command.mutates else "read", command.query, seqs, last)
        await broadcast(client, homes, searched)
    return answer


@routes_runs(Take, alike=attrgetter("query", "limit", "timeout", "transaction"))
@routes_runs(Claim, alike=attrgetter("query", "limit", "timeout", "time_limit"))
def take_together(fanout: Fanout, client: Client, calls: list[Any]) -> bool:
    homes, alone = _homes(fanout, client, calls[0])
    if alone:
        client.forward(homes[0], calls)
    elif getattr(calls[0], "transaction", 0):
        return False
    else:
        size = max(1, min(CALLERS_PER_ROUND, limits.MIB // (1 + len(calls[0].query))))  # a party waits whole, or not
        for start in range(0, len(calls), size):
            fanout.take_queues.seat(RequestBatch(client, calls[start : start + size], homes, None))
    return True


def _homes(fanout: Fanout, client: Client, command: Asking) -> tuple[list[int], bool]:
    """The partitions that can have a match, and whether the first can answer by itself."""
    selection = fanout.catalog_cache.select(client, command.query)
    homes = fanout.catalog_cache.placement.of_selection(selection)
    if len(homes) == 1 and not (
        selection.limiters and command.mutates and shared_rules(fanout.catalog_cache, selection)
    ):
        return homes, True
    refused = isinstance(command, Claim) and not client.hello.client and command.time_limit is None
    return homes, refused or command.limit == 0


async def queue(fanout: Fanout, client: Client, command: Asking, homes: list[int] | None = None) -> Any:
    homes = homes or _homes(fanout, client, command)[0]
    answer = client.loop.create_future()
    fanout.take_queues.seat(party := RequestBatch(client, [structs.replace(command)], homes, answer))
    try:
        return await answer
    finally:
        party.leave(command.number)


async def _take_again(fanout: Fanout, client: Client, command: Take | Claim, homes: list[int]) -> Any:
    """What some partitions have handed over already is part of the answer. The others may have the rest."""
    done = await fanout.recall(client, command)
    if not done:
        return await queue(fanout, client, command)
    answers = found(done, await broadcast(client, done, command))
    left = None if command.limit is None else command.limit - sum(len(one.seqs) for one in answers.values())
    others = [partition for partition in homes if partition not in done]
    size = sum(len(row) for entries in answers.values() for row in entries.rows)
    if others and left != 0 and size <= ROOM_BYTES:
        rest = await queue(fanout, client, structs.replace(command, limit=left, timeout=0.0), others)
        answers |= found(others[:1], [rest])
    return merged(await order_of(fanout.catalog_cache, client, command.query, answers), answers, None)


def reroute(fanout: Fanout, client: Client) -> None:
    """The catalog has changed. If a call of this client now waits in the wrong place, have it sent again."""
    places = {
        (type(call), call.query, upstream.partition): call
        for upstream in client.upstreams.values()
        for call in upstream.waiters.values()
    }
    waits = [(call, [partition], False) for (_, _, partition), call in places.items()]
    for party in {party for party in client.queued.values() if isinstance(party, RequestBatch)}:
        waits.append((party.first, party.partitions, True))
    for call, partitions, at_desk in waits:
        with suppress(SpaceError):  # its type has gone, which its partition tells it
            homes, alone = _homes(fanout, client, call)
            if not (alone or at_desk) or not set(homes) <= set(partitions):
                client.hang_up(Unavailable("a type or its rules have changed while this call waited", True))
