"""Routes for how holds end, with the writes that ride on them."""

import asyncio
from functools import partial

from space.cluster.participant.quotas import batches_in
from space.cluster.placement import pick
from space.cluster.router.fanout import Fanout, Work, routes, routes_runs
from space.cluster.router.session import Client
from space.cluster.router.upstream import Tray, failed_with
from space.wire.commands import Finish, Renew
from space.wire.errors import NoRoom, SpaceError, Unavailable
from space.wire.peers import Settle
from space.wire.results import Failure, Refusals


@routes(Finish)
def finish(fanout: Fanout, client: Client, command: Finish) -> int | Work:
    positions: dict[int, list[int]] = {}
    for position, ending in enumerate(command.endings):
        positions.setdefault(ending.hold % fanout.count, []).append(position)
    calls = {one: _settling(fanout, command, some) for one, some in positions.items()}
    if len(calls) <= 1 and not any(isinstance(call, Settle) for call in calls.values()):
        return next(iter(calls), 0)
    pendings = [fanout.capacities.submit(client, partition, call) for partition, call in calls.items()]

    async def gather_refusals() -> Refusals | Failure | None:
        answers, refusals = [await pending for pending in pendings], []
        failures = [answer for answer in answers if isinstance(answer, Failure)]
        for failure in failures:
            if failed_with(failure, Unavailable) or len(failures) == len(answers):
                return failure
        for some, answer in zip(positions.values(), answers):
            if isinstance(answer, Failure):
                refusals += [(position, answer, command.endings[position].seqs) for position in some]
            elif answer is not None:
                refusals += [(some[at], failure, seqs) for at, failure, seqs in answer.endings]
        return Refusals(sorted(refusals, key=lambda refusal: refusal[0])) if refusals else None

    return gather_refusals()


def _settling(fanout: Fanout, command: Finish, positions: list[int]) -> Finish | Settle:
    part = Finish(command.number, pick(command.endings, positions))
    if not batches_in(part):
        return part
    refused = {}
    for at, ending in enumerate(part.endings):
        try:
            fanout.catalog_cache.placement.check_known(ending.writes or ())
        except SpaceError as error:
            refused[at] = Failure.of(error)
    return Settle(command.number, part.endings, refused)


@routes_runs(Finish, alike=type)
def finish_together(fanout: Fanout, client: Client, calls: list[Finish]) -> bool:
    """Calls that each concern one partition. All that they forward from there is carried at once."""
    placement, runs = fanout.catalog_cache.placement, dict[int, list[Finish]]()
    for call in calls:
        if len(homes := {ending.hold % fanout.count for ending in call.endings}) != 1:
            return False
        runs.setdefault(homes.pop(), []).append(call)
    writes = {home: [batch for call in run for batch in batches_in(call)] for home, run in runs.items()}
    for batches in writes.values():
        placement.check_known(batches)
        if placement.needs_room({batch.target: batch for batch in batches}.values()):
            return False
    for home, run in runs.items():
        if writes[home]:
            tray = client.ask_all(home, [Settle(call.number, call.endings, {}) for call in run])
            fanout.couriers[home].follow(client, answered=tray.full).add_done_callback(partial(_reply, client, tray))
        else:
            client.forward(home, list(run))
    return True


def _reply(client: Client, tray: Tray, carried: "asyncio.Task[None]") -> None:
    """A partition that is refusing room has a capacity that is news here. A resent call goes by the usher."""

    def reply(_: object) -> None:
        for number, answer in tray.answers.items():
            if answer is not None and failed_with(answer, Unavailable, NoRoom):
                client.hold_up(number, Unavailable(answer.message, answer.may_have_happened))
            else:
                client.reply(number, answer)

    if not carried.cancelled():
        tray.full.add_done_callback(reply)


@routes(Renew)
def renew(fanout: Fanout, client: Client, command: Renew) -> int:
    return command.hold % fanout.count
