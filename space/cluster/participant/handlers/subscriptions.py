"""A partition's part in subscriptions. It keeps by itself one whose matches all lie here. For any other it offers what
each member could be dealt, and deals what a router's dispatcher (`coordinator/subscriptions.py`) chooses.
"""

from functools import partial

from space.cluster.participant.handlers.candidates import ChosenDequeue
from space.cluster.participant.handlers.fencing import Fence
from space.cluster.participant.shared_broker import LocalBroker, SharedBroker
from space.cluster.participant.survey import Allowances, SubqueueSurvey, first_heads
from space.cluster.placement import Place, Placement
from space.engine.handlers import subscribing
from space.engine.planning.selection import Selection
from space.engine.queueing.broker import Broker, Terms
from space.engine.queueing.dequeue import Dequeue, uses_subqueues
from space.engine.queueing.shares import MemberDequeue
from space.engine.runtime.core import Wait, WaitQueue
from space.engine.session import Session
from space.engine.state import Space
from space.wire.commands import Collect, Unsubscribe
from space.wire.coordination import AddMember, AwaitBroker, Bookmark, Deal, FindBroker, Heads, MemberReport, PollMembers
from space.wire.errors import HoldLost, QueryError, SpaceError
from space.wire.results import Answer, Entries, Subscribed


class SubscriptionHandlers:
    """The handlers of a partition's subscription commands, and the dispatchers that wait for its brokers."""

    def __init__(self, space: Space, place: Place, placement: Placement, fence: Fence) -> None:
        self._space, self._place, self._placement, self._fence = space, place, placement, fence
        self._waiting: dict[bytes, WaitQueue] = {}
        space.subscriptions.use_brokers(self._new_broker)

    def _new_broker(self, terms: Terms) -> Broker:
        if terms.shared:
            return SharedBroker(self._space, partial(self._wake_dispatchers, terms.broker))
        return LocalBroker(self._space, self._has_all)

    def _has_all(self, selection: Selection) -> bool:
        return self._placement.sole_home(selection) == self._place.partition

    def add_member(self, space: Space, session: Session, command: AddMember) -> Subscribed:
        selection = space.select(session, command.call.query)
        if not command.subscription and self._has_all(selection):
            return subscribing.subscribe(space, session, command.call)
        if selection.query.fair_by is not None:
            raise QueryError(
                "fair_by cannot be kept in a subscription that covers several partitions, or has a rate or concurrency "
                "that does; use a pool, or name one routing value in the query"
            )
        terms = subscribing.terms_of(space, session, command.call, shared=True)
        return Subscribed(space.subscriptions.subscribe(terms, command.subscription), self._place.partitions)

    def collect(self, space: Space, session: Session, command: Collect) -> Entries | None:
        terms = subscribing.subscriber_of(space, session, command.subscription).terms
        if not terms.shared and not self._has_all(space.select(session, terms.query)):
            subscribing.unsubscribe(space, session, Unsubscribe(0, command.subscription, command.after))
            raise HoldLost("the subscription has come to cover several partitions; subscribe again")
        return subscribing.collect(space, session, command)

    def find_broker(self, space: Space, session: Session, command: FindBroker) -> Answer:
        terms = subscribing.subscriber_of(space, session, command.subscription).terms
        return command.reply((terms.broker, terms.query))

    def poll(self, space: Space, session: Session, command: PollMembers) -> Answer:
        if not self._fence.admits(command.epoch):
            return None
        allowances = Allowances(self._fence.block_lists, command)
        if (broker := self._shared_broker(command.broker)) is None:
            return command.reply(MemberReport(0, Bookmark(), {}, allowances.offer({})))
        broker.rebalance(command.elsewhere, command.moves)
        offer = allowances.offer(broker.offers(partial(_heads_of, allowances, command.depth), command.only))
        bookmark, statuses = broker.statuses_after(command.known)
        return command.reply(MemberReport(broker.version, bookmark, statuses, offer))

    def deal(self, space: Space, session: Session, command: Deal) -> int:
        broker, dealt = self._shared_broker(command.broker), 0
        for subscription, seq, turn in command.entries:
            holder = space.subscriptions.open.get(subscription)
            if broker is None or holder is None or broker.members[member := holder.terms.member][0] is not holder:
                continue
            broker.file(member)  # or the next poll would not show that the member has gone away
            try:
                dequeue = ChosenDequeue(broker.share(member), [seq], True, None)
            except (SpaceError, Wait):
                continue  # the next poll finds out
            if holder.session.connected and self._fence.obeys(dequeue.selection, command.token):
                dealt += broker.deal(dequeue, member, turn) is not None
        return dealt

    def await_broker(self, space: Space, session: Session, command: AwaitBroker) -> None:
        name, broker = command.broker, self._shared_broker(command.broker)
        if command.version == (broker.version if broker else 0):
            raise Wait(self._waiting.setdefault(name, WaitQueue(on_empty=partial(self._waiting.__delitem__, name))))

    def _wake_dispatchers(self, name: bytes) -> None:
        if queue := self._waiting.get(name):
            self._space.core.wake(queue)

    def _shared_broker(self, name: bytes) -> SharedBroker | None:
        broker = self._space.subscriptions.brokers.get(name)
        return broker if isinstance(broker, SharedBroker) else None


def _heads_of(allowances: Allowances, depth: int, dequeue: Dequeue) -> Heads | None:
    """None if this partition has nothing for the dequeue, whatever the other partitions hold."""
    by_subqueues = isinstance(dequeue, MemberDequeue) or uses_subqueues(dequeue.selection)
    if not (pieces := dequeue.preview(1 if by_subqueues else depth)):
        return None
    if by_subqueues:
        return SubqueueSurvey(dequeue, allowances, depth, False).heads_of(0)
    return allowances.charged(first_heads(dequeue.selection, pieces, depth), dequeue)
