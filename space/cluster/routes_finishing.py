"""Routes for how holds end, with the writes that ride on them."""

from space.cluster.client import Client
from space.cluster.fanout import Fanout, Work, routes
from space.wire.commands import Finish, Renew
from space.wire.errors import SpaceError
from space.wire.peers import Settle, Share
from space.wire.results import Failure, Refusals


@routes(Finish)
def finish(fanout: Fanout, client: Client, command: Finish) -> int | Work:
    positions: dict[int, list[int]] = {}
    for position, ending in enumerate(command.endings):
        positions.setdefault(ending.hold % fanout.count, []).append(position)
    calls = {one: _settling(fanout, one, command, some) for one, some in positions.items()}
    if len(calls) <= 1 and not any(_is_ushered(fanout, client, call) for call in calls.values()):
        return next(iter(calls), 0)
    pendings = [fanout.usher.submit(client, partition, call) for partition, call in calls.items()]

    async def gather_refusals() -> Refusals | Failure | None:
        answers, refusals = [await pending for pending in pendings], []
        if all(isinstance(answer, Failure) for answer in answers):
            return answers[0]  # type: ignore[no-any-return]
        for some, answer in zip(positions.values(), answers):
            if isinstance(answer, Failure):
                refusals += [(position, answer, command.endings[position].seqs) for position in some]
            elif answer is not None:
                refusals += [(some[at], failure, seqs) for at, failure, seqs in answer.endings]
        return Refusals(sorted(refusals, key=lambda refusal: refusal[0])) if refusals else None

    return gather_refusals()


def _is_ushered(fanout: Fanout, client: Client, call: Finish | Settle) -> bool:
    if isinstance(call, Settle) or call.number in client.resent:
        return True
    writes = (batch for ending in call.endings if ending.how == "done" for batch in ending.writes or ())
    return fanout.mirror.placement.needs_room(writes)


def _settling(fanout: Fanout, partition: int, command: Finish, positions: list[int]) -> Finish | Settle:
    """Writes are checked here, since only the router's catalog shows that every partition knows their types."""
    endings = [command.endings[position] for position in positions]
    writes: dict[int, dict[int, Share] | Failure] = {}
    for at, ending in enumerate(endings):
        if ending.writes and ending.how == "done":
            try:
                if (shares := fanout.mirror.placement.split(ending.writes)).keys() - {partition}:
                    writes[at] = shares
            except SpaceError as error:
                writes[at] = Failure.of(error)
    return Settle(command.number, endings, writes) if writes else Finish(command.number, endings)


@routes(Renew)
def renew(fanout: Fanout, client: Client, command: Renew) -> int:
    return command.hold % fanout.count
