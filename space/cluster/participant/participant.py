"""What a partition does only when it is one of several. An engine that stands alone never meets this code."""

from collections.abc import Callable
from functools import partial

from space.cluster.participant.handlers import candidates, catalog_changes, catalog_leases, permits, subscriptions
from space.cluster.participant.handlers.forwarding import Forwarding
from space.cluster.participant.handlers.locks import Turns
from space.cluster.placement import Place
from space.engine.handlers import futures, reading, selecting, writing
from space.engine.handlers.answers import entries_of
from space.engine.planning.searches import Search
from space.engine.queueing.dequeue import within_reply_limit
from space.engine.runtime.core import SEQS_PER_SECOND, Core
from space.engine.session import Session
from space.engine.state import HANDLERS, Handler, Space
from space.engine.writes.write_set import WriteSet
from space.wire import coordination, limits, peers
from space.wire.commands import Command, Finish, Watch, Write
from space.wire.errors import TooLarge
from space.wire.results import Entries


def take_place(space: Space, place: Place) -> dict[type[Command], Handler]:
    """Make a space one partition of several, and give the handlers that it then needs."""
    space.core.new_seqs = _seqs_of(space.core, place)  # type: ignore[method-assign,assignment]
    forwarding, voucher, keeper = Forwarding(space, place), catalog_leases.CatalogLeases(space), permits.Keeper(space)
    quotas, rota, fences = forwarding.quotas, Turns(space.core), permits.Fences(space, place)
    change_log = catalog_changes.ChangeLog(space)
    return {
        Watch: partial(reading.watch, stamped=True),
        Write: quotas.guarding(HANDLERS[Write]),
        Finish: quotas.guarding(HANDLERS[Finish]),
        peers.Clock: clock,
        peers.Recall: recall,
        coordination.Peek: candidates.peek,
        coordination.Survey: partial(candidates.survey, fences.blocks),
        coordination.Pick: partial(candidates.pick, fences),
        coordination.Served: candidates.served,
        coordination.Occupied: fences.occupied,
        peers.Editable: editable,
        peers.Vet: vet,
        peers.Locate: locate,
        peers.Gather: gather,
        peers.Types: voucher.types,
        peers.LeaseCatalog: voucher.vouch,
        peers.Outlast: voucher.outlast,
        peers.BeginChange: change_log.begin,
        peers.EndChange: change_log.end,
        peers.ResumeChange: change_log.resume,
        peers.Retract: catalog_changes.retract,
        peers.ShowRules: catalog_changes.show_rules,
        peers.AdoptRules: catalog_changes.adopt_rules,
        coordination.Ration: keeper.ration,
        coordination.Spend: keeper.spend,
        peers.Spread: quotas.guarding(forwarding.spread),
        peers.Settle: quotas.guarding(forwarding.settle),
        peers.Tally: forwarding.tally,
        peers.FetchOutbox: forwarding.outbox,
        peers.Unshipped: forwarding.unshipped,
        peers.Deliver: forwarding.deliver,
        peers.Seal: forwarding.seal,
        peers.Join: forwarding.join,
        peers.Stage: forwarding.stage,
        peers.Searched: forwarding.searched,
        peers.Inspect: forwarding.inspect,
        peers.Validate: forwarding.validate,
        peers.Conclude: quotas.guarding(forwarding.conclude),
        coordination.Enrol: subscriptions.Dealing(space, place).enrol,
        coordination.Enrolled: subscriptions.enrolled,
        coordination.Roll: partial(subscriptions.roll, fences.blocks),
        coordination.Deal: partial(subscriptions.deal, fences),
        coordination.Stirred: subscriptions.stirred,
        coordination.TakeTurn: rota.take,
        coordination.EndTurn: rota.end,
        coordination.Census: quotas.census,
        coordination.Growth: quotas.growth,
        coordination.Admit: quotas.admit,
        coordination.Evict: quotas.evict,
        coordination.Lease: quotas.lease,
        coordination.Vacancy: quotas.vacancy,
        coordination.Unevicted: quotas.unevicted,
    }


def _seqs_of(core: Core, place: Place) -> Callable[[int], list[int]]:
    """A seq's remainder names the partition that gave it. So seqs are unique in the space, and a hold can be found."""
    partition, step = place

    def new_seqs(count: int) -> list[int]:
        first = max(core.last_seq + 1, int(core.now * SEQS_PER_SECOND))
        first += (partition - first) % step
        seqs = list(range(first, first + count * step, step))
        core.last_seq = seqs[-1] if seqs else core.last_seq
        return seqs

    return new_seqs


def clock(space: Space, session: Session, command: peers.Clock) -> int:
    core = space.core
    core.last_seq = max(core.last_seq, command.floor)
    if command.reserve:
        core.new_seqs(command.reserve)
    return core.last_seq


def recall(space: Space, session: Session, command: peers.Recall) -> int:
    return int(command.call in session.outcomes)


def editable(space: Space, session: Session, command: peers.Editable) -> int:
    selection, tx = space.match(session, command.query), space.transaction(session, command.transaction)
    if writing.editable(space, selection, tx):
        return 1
    if tx is not None:  # the change itself may go to another partition
        tx.searched(Search("change", command.query), selection, [])
    return 0


def vet(space: Space, session: Session, command: peers.Vet) -> None:
    write_set = WriteSet(space.catalog)
    write_set.write(command.batches)
    write_set.check_ids()


def locate(space: Space, session: Session, command: peers.Locate) -> int:
    return int(futures.holder_of(space, command.type, command.seq) is not None)


def gather(space: Space, session: Session, command: peers.Gather) -> Entries | None:
    bound, selection = selecting.statement_of(space, session, command)
    tx = space.transaction(session, command.transaction)
    pieces = selection.find(selection.stores(selection.parts), bound.needed, tx)
    if space.core.stored_bytes > limits.COMMIT_BYTES and within_reply_limit(pieces) != pieces:
        raise TooLarge(
            f"a select across partitions reads at most {limits.COMMIT_BYTES // limits.MIB} MiB of entries from each; "
            "narrow its WHERE clause"
        )
    if tx is not None:
        tx.searched(Search("select", (command.sql, command.params, command.state)), selection, pieces, bound.needed)
    return entries_of(selection, reading.shares_of(pieces, tx)) if pieces else None
