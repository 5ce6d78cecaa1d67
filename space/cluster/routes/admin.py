"""Routes for the calls about types and the whole space.

Every partition has the whole catalog. A new type reaches the last partition last, and a dropped one leaves it first, so
whatever the router's copy knows, every partition knows.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import structs

from space.cluster.backups import JoinedBackup
from space.cluster.client import Client, answer_of
from space.cluster.fanout import Fanout, broadcast, routes
from space.cluster.rules import copy_rules
from space.cluster.turns import KEEPER
from space.cluster.upstream import failed_with
from space.engine.handlers.admin import WAITING_QUERIES_SHOWN
from space.engine.session import Session
from space.engine.state import HANDLERS
from space.wire.commands import Backup, Define, Describe, DropIndex, DropType, Regulate, Stats
from space.wire.errors import Lagged, SchemaError
from space.wire.results import Data
from space.wire.values import pack, unpack

GREATEST = frozenset({"clients", "transactions", "oldest_ready_seconds", "disk_full"})
COUNTERS = ("written", "taken", "unreadable")
"""They start again with their partition, so each partition's are also given apart."""
ALIKE = frozenset({"rules", "inherited_rules", "paused_by", "indexes"})


@routes(Describe)
def describe(fanout: Fanout, client: Client, command: Describe) -> int:
    return fanout.count - 1


@routes(Define)
async def define(fanout: Fanout, client: Client, command: Define) -> None:
    mirror, everywhere = fanout.mirror, fanout.everywhere
    if client.read_only:
        await broadcast(client, everywhere, command)
        HANDLERS[Define](mirror.space, mirror.session(client), command)
        return
    await mirror.refresh()
    trial, placement = mirror.copy()
    HANDLERS[Define](trial, Session("", False, 0, {}), command)
    placement.check()
    for stage in (everywhere[:1], everywhere[1:-1], everywhere[1:][-1:]):  # the first settles who wins a race
        await broadcast(client, stage, command)
    await mirror.publish(client)


@routes(Regulate)
async def regulate(fanout: Fanout, client: Client, command: Regulate) -> Any:
    await fanout.mirror.refresh()
    trial, _ = fanout.mirror.copy()
    HANDLERS[Regulate](trial, Session("", False, 0, {}), command)  # so every partition knows the type and its fields
    # Or the first partition to end a pause would hand out its entries first.
    fanout.office.note_spreading(applied := client.loop.create_future())
    try:
        rules = await answer_of(client.ask(KEEPER, command))
        await copy_rules(client.ask, fanout.count)
    finally:
        applied.cancel()
    await fanout.mirror.publish(client)
    return rules


@routes(DropType, DropIndex)
async def drop(fanout: Fanout, client: Client, command: DropType | DropIndex) -> int | None:
    """A partition that has already dropped it is no obstacle, so that an interrupted drop can be finished."""
    answers = [await client.ask(fanout.count - 1, structs.replace(command))]
    await fanout.mirror.refresh()
    answers += [await one for one in client.ask_each(fanout.everywhere[:-1], lambda: structs.replace(command))]
    await fanout.mirror.publish(client)
    failures = [answer for answer in answers if not isinstance(answer, int | None)]
    for failure in failures:
        if len(failures) == len(answers) or not failed_with(failure, SchemaError):
            raise failure.error()
    return sum(answer for answer in answers if isinstance(answer, int)) if isinstance(command, DropType) else None


@routes(Stats)
async def stats(fanout: Fanout, client: Client, command: Stats) -> Data:
    each = [unpack(answer.packed) for answer in await broadcast(client, fanout.everywhere, command)]
    whole = _added("", each)
    for name, figures in whole["types"].items():
        waiting = Counter[str]()
        for crowd in figures["waiting"]:
            waiting[crowd["query"]] += crowd["waiters"]
        for desk in fanout.seating.desks.values():  # a partition sees one waiter for a whole desk
            if desk.lookouts and desk.selection and any(part.table.name == name for part in desk.selection.parts):
                unseen = desk.callers - len(desk.lookouts)
                waiting[desk.selection.in_words(not client.read_only)] += unseen
                figures["waiters"] = max(0, figures["waiters"] + unseen)
        crowds = (+waiting).most_common(WAITING_QUERIES_SHOWN)
        figures["waiting"] = [{"query": query, "waiters": waiters} for query, waiters in crowds]
    whole["partitions"] = [
        {
            "owner": owner,
            "entries": _entries(figures["types"].values()),
            "memory_bytes": figures["memory_bytes"],
            "counters": {name: {key: of_type[key] for key in COUNTERS} for name, of_type in figures["types"].items()},
        }
        for owner, figures in zip(fanout.peers.owners(), each)
    ]
    return Data(pack(whole))


def _entries(types: Iterable[dict[str, int]]) -> int:
    return sum(figures[state] for figures in types for state in ("ready", "delayed", "held", "dead", "done"))


def _added(name: str, values: list[Any], named_by_users: bool = False) -> Any:
    values = [value for value in values if value is not None]
    if not values or name in ALIKE or isinstance(values[0], str):
        return values[0] if values else None
    if isinstance(values[0], dict):
        keys = dict.fromkeys(key for value in values for key in value)
        return {
            key: _added("" if named_by_users else key, [one.get(key) for one in values], key == "types" and not name)
            for key in keys
        }
    if isinstance(values[0], list):
        return [item for value in values for item in value]
    return max(values) if name in GREATEST else sum(values)


@routes(Backup)
async def backup(fanout: Fanout, client: Client, command: Backup) -> Data | None:
    if command.piece == 0:
        fanout.backups[client] = JoinedBackup(fanout.count)
    if (joined := fanout.backups.get(client)) is None:
        raise Lagged("the backup was interrupted; start it again")
    return await joined.piece(client, command.piece)
