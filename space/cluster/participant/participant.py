"""Attaches to an engine all that it needs to be one partition of several."""

from collections.abc import Callable
from functools import partial

from space.cluster.participant.guard import Guard
from space.cluster.participant.handlers import candidates, catalog_changes, catalog_leases, permits, subscriptions
from space.cluster.participant.handlers.forwarding import Forwarding
from space.cluster.participant.handlers.locks import Turns
from space.cluster.participant.shared_broker import LocalBroker, SharedBroker
from space.cluster.participant.shared_memory import SharedMemory
from space.cluster.participant.version_counters import VersionCounters
from space.cluster.placement import Place, Placement
from space.engine.engine import Connection
from space.engine.handlers import futures, holding, reading, subscribing, writing
from space.engine.handlers.answers import entries_of
from space.engine.planning.searches import Search
from space.engine.planning.selection import Selection
from space.engine.queueing.dequeue import within_reply_limit
from space.engine.runtime.core import SEQS_PER_SECOND
from space.engine.session import Session
from space.engine.state import Handlers, Space
from space.engine.writes.write_set import WriteSet
from space.wire import coordination, limits, peers
from space.wire.commands import Claim, Collect, Finish, Subscribe, Take, Unsubscribe, Watch, Write
from space.wire.errors import HoldLost, Misrouted, TooLarge
from space.wire.results import Entries, Subscribed


class Participant:
    """The `Extension` that makes an engine one partition of several."""

    def __init__(self, place: Place, shared_memory: SharedMemory | None = None) -> None:
        """The partitions of one machine have `shared_memory`, and may be reached without a router."""
        self._place, self._shared_memory = place, shared_memory
        self._guard: Guard | None = None
        self._counters: VersionCounters | None = None

    def allocate_seqs(self, first: int, count: int, are_ids: bool) -> list[int]:
        """An id's remainder names the partition that gave it, so that a hold can be found. Seqs never clash.

        With a shared counter a write's seqs lie in a row, so they run ahead of the time no sooner than in one
        partition.
        """
        partition, step = self._place
        if self._shared_memory is not None:
            first, step = self._shared_memory.reserve(first, count, partition if are_ids else None), 1
        else:
            first += (partition - first) % step
        return list(range(first, first + count * step, step))

    def handlers_for(self, connection: Connection) -> Handlers | None:
        return self._guard.handlers if self._guard and getattr(connection, "direct", False) else None

    def end_step(self) -> None:
        if self._counters is not None:
            self._counters.update()

    def attach(self, space: Space, handlers: Handlers) -> None:
        place, shared = self._place, self._shared_memory
        self._placement = Placement(space.catalog, place.partitions)
        if shared is not None:
            self._counters = VersionCounters(space, shared.counters)
            floor = max(space.core.last_seq + 1, int(space.core.now * SEQS_PER_SECOND))
            space.core.skip_seqs_to(shared.reserve(floor, 0) - 1)
        space.subscriptions.use_brokers(
            lambda terms: SharedBroker(space, terms.broker) if terms.shared else LocalBroker(space, self._has_all)
        )
        handlers |= self._handlers(space)
        if shared is not None:
            self._guard = Guard(space, place, shared, handlers)

    def _handlers(self, space: Space) -> Handlers:
        place = self._place
        forwarding, voucher, keeper = (
            Forwarding(space, place),
            catalog_leases.CatalogLeases(space),
            permits.Keeper(space),
        )
        quotas, rota, fences = forwarding.quotas, Turns(space.core), permits.Fences(space, place)
        change_log = catalog_changes.ChangeLog(space)
        return {
            Watch: partial(reading.watch, stamped=True),
            Write: quotas.guarding(writing.write),
            Finish: quotas.guarding(holding.finish),
            Take: partial(self._dequeue, holding.take),
            Claim: partial(self._dequeue, holding.claim),
            Subscribe: self._subscribe,
            Collect: self._collect,
            peers.Clock: self._clock,
            peers.Recall: recall,
            coordination.Peek: partial(candidates.peek, counters=self._counters),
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

    def _dequeue(
        self, handler: Callable[..., Entries | None], space: Space, session: Session, command: Take | Claim, *more: bool
    ) -> Entries | None:
        limiters = space.select(session, command.query).limiters
        if limiters and command.limit != 0 and any(map(self._placement.is_shared, limiters)):
            raise Misrouted("the type has just been given a rate or concurrency that covers several partitions")
        return handler(space, session, command, *more)

    def _has_all(self, selection: Selection) -> bool:
        return self._placement.sole_home(selection) == self._place.partition

    def _subscribe(self, space: Space, session: Session, command: Subscribe) -> Subscribed:
        if session.client and not self._has_all(space.select(session, command.query)):
            raise Misrouted("this partition cannot keep the subscription by itself")
        return subscribing.subscribe(space, session, command)

    def _collect(self, space: Space, session: Session, command: Collect) -> Entries | None:
        terms = subscribing.subscriber_of(space, session, command.subscription).terms
        if not terms.shared and not self._has_all(space.select(session, terms.query)):
            subscribing.unsubscribe(space, session, Unsubscribe(0, command.subscription, command.after))
            raise HoldLost("the subscription has come to cover several partitions; subscribe again")
        return subscribing.collect(space, session, command)

    def _clock(self, space: Space, session: Session, command: peers.Clock) -> int:
        space.core.skip_seqs_to(command.floor)
        if command.reserve:  # a router spaces out the seqs that it has set aside, as it must in a cluster
            space.core.new_seqs(command.reserve * (self._place.partitions if self._shared_memory else 1))
        return space.core.last_seq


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
    bound, selection = space.queries.statement(session, command.sql, command.params, command.state)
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
