"""Routes for takes and claims, and for giving them up."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from msgspec import structs

from space.cluster.client import Client, Pending, answers_of
from space.cluster.desks import Asking, Caller, Desk, order_of, shared_rules
from space.cluster.fanout import Fanout, Work, broadcast, name_of, routes
from space.cluster.merging import found, merged
from space.wire import limits
from space.wire.commands import Bye, Cancel, Claim, Take, Write
from space.wire.errors import QueryError

ROOM_BYTES = (limits.FRAME_BYTES - limits.COMMIT_BYTES) // 4
"""Up to here, a reply has room for one more take."""


@routes(Take, Claim)
def take(fanout: Fanout, client: Client, command: Take | Claim) -> int | Work:
    selection = fanout.mirror.select(client, command.query)
    homes = fanout.mirror.placement.of_selection(selection)
    shared = shared_rules(fanout.mirror, selection)
    unlimited = isinstance(command, Claim) and not client.hello.client and command.time_limit is None
    if (len(homes) == 1 and not shared) or command.limit == 0 or unlimited:
        return homes[0]
    if selection.query.fair_by is not None:
        raise QueryError(
            f"fair_by cannot be kept across partitions, and {selection.name} is spread over them; "
            "name one routing value in the query, or use a type without an id, group or routing field"
        )
    if command.number in client.resent:
        return _take_again(fanout, client, command, homes)
    return queue(fanout, client, command, homes)


async def queue(fanout: Fanout, client: Client, command: Asking, homes: list[int]) -> Any:
    caller, transaction = Caller(client, command), getattr(command, "transaction", 0)
    private = transaction or client.read_only or client in fanout.particular
    key: Hashable = (type(command), command.query, transaction, client if private else None, *homes)
    if (desk := fanout.desks.get(key)) is None:
        on_empty = partial(fanout.desks.__delitem__, key)
        desk = fanout.desks[key] = Desk(fanout.office, fanout.mirror, caller, homes, on_empty)
    else:
        desk.join(caller)
    return await desk.wait(caller)


async def _take_again(fanout: Fanout, client: Client, command: Take | Claim, homes: list[int]) -> Any:
    """What some partitions have handed over already is part of the answer. The others may have the rest."""
    done = await fanout.recall(client, command)
    if not done:
        return await queue(fanout, client, command, homes)
    answers = found(done, await broadcast(client, done, command))
    left = None if command.limit is None else command.limit - sum(len(one.seqs) for one in answers.values())
    others = [partition for partition in homes if partition not in done]
    size = sum(len(row) for entries in answers.values() for row in entries.rows)
    if others and left != 0 and size <= ROOM_BYTES:
        rest = await queue(fanout, client, structs.replace(command, limit=left, timeout=0.0), others)
        answers |= found(others[:1], [rest])
    return merged(await order_of(fanout.mirror, client, command.query, answers), answers, None)


@routes(Cancel)
def cancel(fanout: Fanout, client: Client, command: Cancel) -> Work:
    """A call that changes several partitions runs to its end. Any other stops here, before it can take more."""
    if command.unreadable is not None:
        fanout.particular.add(client)
    if (running := client.tasks.get(command.call)) is not None:
        call, task = running
        waits_for_room = isinstance(call, Write) and call.timeout != 0 and not call.transaction
        if isinstance(call, Take | Claim) or waits_for_room or not call.mutates:
            task.cancel()
            for partition in fanout.everywhere:
                client.withdraw(partition, command.call)
    return _nothing(client.ask_each(fanout.everywhere, lambda: structs.replace(command)))


async def _nothing(pendings: list[Pending]) -> None:
    await answers_of(pendings)


@routes(Bye)
async def bye(fanout: Fanout, client: Client, command: Bye) -> None:
    fanout.watches.pop(name_of(client), None)
    for call, task in client.tasks.values():
        if isinstance(call, Take | Claim):
            task.cancel()
    await broadcast(client, fanout.everywhere, command)
