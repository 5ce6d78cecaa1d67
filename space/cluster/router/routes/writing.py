"""Routes for writes, changes and transactions."""

from typing import Any

from msgspec import msgpack, structs

from space.cluster.participant.handlers.forwarding import cannot_forward
from space.cluster.placement import Share, pick
from space.cluster.router.fanout import Fanout, Work, broadcast, routes, routes_runs, total
from space.cluster.router.routes.mistakes import checking_fields
from space.cluster.router.session import Client, all_done, answer_of, answers_of
from space.engine.writes.replacing import has_siblings
from space.wire import limits
from space.wire.commands import Batch, Begin, Change, Clear, Commit, Revive, Rollback, Target, Withdraw, Write
from space.wire.errors import QueryError, SpaceError, TooLarge
from space.wire.peers import (
    Clock,
    Conclude,
    Editable,
    Inspect,
    Join,
    Spread,
    Stage,
    Tally,
    TransactionPart,
    Validate,
    Vet,
)
from space.wire.results import Failure

_decode_footprint = msgpack.Decoder(TransactionPart).decode


@routes(Write)
def write(fanout: Fanout, client: Client, command: Write) -> int | Work:
    placement, batches = fanout.catalog_cache.placement, command.batches
    if (home := placement.of_types(batches)) is not None:
        return _write_in(fanout, client, command, home)
    several = sum(len(batch.rows) for batch in batches) > 1
    if several and not command.transaction and not placement.condition_in(batches):
        # Any partition could commit it, and sorts it out. The first row's is likeliest to have them all.
        placement.check_known(batches)
        first = next(batch for batch in batches if batch.rows)
        return _spread(fanout, client, command, placement.of_rows(first.target, first.rows[:1])[0])
    shares = placement.split(batches)
    if len(shares) <= 1:
        return _write_in(fanout, client, command, next(iter(shares), 0))
    conditions = {one: why for one, share in shares.items() if (why := placement.condition_in(share.batches))}
    if len(conditions) > 1 or (conditions and command.transaction) or any(one.awaited for one in batches):
        raise cannot_forward(next(iter(conditions.values())))
    if command.transaction:
        return _stage(fanout, client, command, shares)
    if conditions and command.timeout != 0:
        raise cannot_forward("it would wait for room")
    return _spread(fanout, client, command, next(iter(conditions or shares)))


def _write_in(fanout: Fanout, client: Client, command: Write, home: int) -> int | Work:
    placement = fanout.catalog_cache.placement
    needs_room = placement.needs_room(command.batches)
    if command.transaction or not (needs_room or command.number in client.resent):
        return home
    tables = [placement.catalog.table(batch.target) for batch in command.batches]
    if needs_room and command.timeout != 0 and any(map(placement.waits_for_room, tables)):
        raise QueryError(
            "one write cannot wait both for a capacity that partitions share and for one that they do not. "
            "Nothing was changed. Write each type by itself"
        )

    async def ushered() -> Any:
        return await fanout.capacities.submit(client, home, command, command.timeout)

    return ushered()


def _lone_target(command: Write) -> Target | None:
    batches = command.batches
    return batches[0].target if len(batches) == 1 and len(batches[0].rows) == 1 else None


@routes_runs(Write, alike=_lone_target)
def write_together(fanout: Fanout, client: Client, calls: list[Write]) -> bool:
    """Lone writes are placed as one batch, and each goes on as it came."""
    placement = fanout.catalog_cache.placement
    if (target := _lone_target(calls[0])) is None or placement.needs_room(calls[0].batches):
        return False
    if (home := placement.of_types(calls[0].batches)) is not None:
        client.forward(home, list(calls))
        return True
    for home, share in placement.split([Batch(target, [call.batches[0].rows[0] for call in calls])]).items():
        client.forward(home, list(pick(calls, share.positions)))
    return True


async def _spread(fanout: Fanout, client: Client, command: Write, home: int) -> int:
    placement, earlier = fanout.catalog_cache.placement, await fanout.recall(client, command)
    home = next(iter(earlier), home)
    if not earlier and any(has_siblings(placement.catalog.table(batch.target)) for batch in command.batches):
        shares = placement.split(command.batches)  # once forwarded, a write is past refusing
        await answers_of([client.ask(one, Vet(0, share.batches)) for one, share in shares.items() if one != home])
    spread = Spread(command.number, command.batches)
    if isinstance(answer := await answer_of(fanout.capacities.submit(client, home, spread, command.timeout)), int):
        return answer
    stored, ticket, others = msgpack.decode(answer.packed)
    tallies = await answers_of(client.ask_each(others, lambda: Tally(0, ticket)))
    if None in tallies:
        raise SpaceError("the write has happened, but how many entries it skipped is no longer known")
    return int(stored + sum(tallies))


async def _stage(fanout: Fanout, client: Client, command: Write, shares: dict[int, Share]) -> int:
    count = sum(len(share.positions) for share in shares.values())
    last = await answer_of(client.ask(0, Clock(0, client.clock.last_seq, count)))
    first = last - (count - 1) * fanout.count
    pendings = []
    for partition, share in shares.items():
        seqs = [first + position * fanout.count for position in share.positions]
        pendings.append(client.ask(partition, Stage(command.number, command.transaction, share.batches, seqs)))
    try:
        return sum(await answers_of(pendings))
    except SpaceError:
        await _roll_back(client, fanout.everywhere, command.transaction)  # or it could commit half of this write
        raise


@routes(Clear)
@checking_fields
def clear(fanout: Fanout, client: Client, command: Clear) -> int | Work:
    homes = fanout.catalog_cache.homes(client, command.query)
    return homes[0] if len(homes) == 1 else total(client, homes, command)


@routes(Revive)
@checking_fields
def revive(fanout: Fanout, client: Client, command: Revive) -> Work:
    catalog_cache, homes = fanout.catalog_cache, fanout.catalog_cache.homes(client, command.query)
    selection = catalog_cache.space.match(catalog_cache.session(client), command.query)
    limiters = {one for part in selection.parts for one in part.table.limiters}
    shared = [one.tables[0].name for one in limiters if catalog_cache.placement.shares_capacity(one)]

    async def revive_and_recount() -> int:
        revived = await total(client, homes, command)
        if revived and shared:
            await fanout.capacities.recount(shared)
        return revived

    return revive_and_recount()


@routes(Withdraw)
def withdraw(fanout: Fanout, client: Client, command: Withdraw) -> Work:
    return total(client, fanout.everywhere, command)


@routes(Change)
@checking_fields
def change(fanout: Fanout, client: Client, command: Change) -> int | Work:
    homes = fanout.catalog_cache.homes(client, command.query)

    async def change_in_one() -> Any:
        chosen = await fanout.recall(client, command)
        if not chosen:
            matching = await answers_of(client.ask_each(homes, lambda: Editable(0, command.query, command.transaction)))
            chosen = [partition for partition, matches in zip(homes, matching) if matches]
        if len(chosen) > 1:
            raise QueryError(
                "a change cannot be atomic across partitions, and this one has matches in several. "
                "Nothing was changed. Name one routing value in the query"
            )
        return await client.ask((chosen or homes)[0], command)

    return homes[0] if len(homes) == 1 else change_in_one()


@routes(Begin)
async def begin(fanout: Fanout, client: Client, command: Begin) -> int:
    transaction: int = await answer_of(client.ask(0, command))
    try:
        await broadcast(client, fanout.everywhere[1:], Join(command.number, transaction, command.time_limit))
    except SpaceError:
        await _roll_back(client, fanout.everywhere, transaction)
        raise
    return transaction


@routes(Rollback)
def rollback(fanout: Fanout, client: Client, command: Rollback) -> Work:
    """Sent at once, since a client may not wait for the answer before its next call."""
    return all_done(client.ask_each(fanout.everywhere, lambda: structs.replace(command)))


async def _roll_back(client: Client, partitions: list[int], transaction: int) -> None:
    for pending in client.ask_each(partitions, lambda: Rollback(0, transaction)):
        await pending


@routes(Commit)
async def commit(fanout: Fanout, client: Client, command: Commit) -> Failure | None:
    """One partition commits, and forwards the writes of the others. There the transaction is simply rolled back.

    First every partition is told that the commit has begun, and then the others check what it read in them. So of two
    transactions that each write what the other read, at least one finds the other's writes
    (`engine/writes/committing.py`).
    """
    homes, writes, backdated = await fanout.recall(client, command), dict[int, TransactionPart](), False
    try:
        if not homes:
            homes, writes, backdated = await _plan_commit(fanout, client, command.transaction)
            await answers_of(client.ask_each(homes[1:], lambda: Validate(0, command.transaction, backdated)))
    except SpaceError:
        await _roll_back(client, fanout.everywhere, command.transaction)
        raise
    staged = writes.pop(homes[0]).batches if homes[0] in writes else None
    conclude = Conclude(command.number, command.transaction, writes, backdated)
    outcome: Failure | None = await fanout.capacities.submit(client, homes[0], conclude, staged=staged)
    await _roll_back(client, [one for one in fanout.everywhere if outcome or one != homes[0]], command.transaction)
    return outcome


async def _plan_commit(
    fanout: Fanout, client: Client, transaction: int
) -> tuple[list[int], dict[int, TransactionPart], bool]:
    """The partition that commits, then those with reads to check; the writes; and whether it can be backdated."""
    answers = await answers_of(client.ask_each(fanout.everywhere, lambda: Inspect(0, transaction)))
    if sum(len(answer.packed) for answer in answers) > limits.COMMIT_BYTES + limits.ENTRY_BYTES:
        raise TooLarge(f"one commit holds at most {limits.COMMIT_BYTES // limits.MIB} MiB of entries; split it")
    footprints = dict(enumerate(_decode_footprint(answer.packed) for answer in answers))
    readers = [partition for partition, footprint in footprints.items() if footprint.read]
    writers = [partition for partition, footprint in footprints.items() if footprint.batches]
    if len(readers) > 1 and (writers or any(footprint.took for footprint in footprints.values())):
        raise QueryError(
            "a transaction's reads, takes and conditional writes must lie in one partition, and these lie in "
            f"{len(readers)}. It was rolled back. Give its entries one routing value"
        )
    takes = {footprint.take for footprint in footprints.values()} - {b""}
    took = any(footprint.took for footprint in footprints.values())
    backdated = len(takes) == 1 and None not in takes and (took or not writers)
    searchers = [] if backdated else [partition for partition, footprint in footprints.items() if footprint.searched]
    homes = list(dict.fromkeys([*(readers or writers[:1] or [0]), *searchers]))
    return homes, {partition: footprints[partition] for partition in writers}, backdated
