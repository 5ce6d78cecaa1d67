"""A partition's part in a subscription that covers several: it shows what each member could be dealt, and deals what a
router's steward (`cluster/coordinator/subscriptions.py`) chooses.
"""

from functools import partial
from itertools import islice

from msgspec import msgpack

from space.cluster.participant.handlers.candidates import Picking, Surveyor, preview
from space.cluster.participant.handlers.permits import Fences
from space.cluster.participant.heads import Account, pack_keys, sort_keys
from space.cluster.participant.shared_broker import SharedBroker
from space.cluster.participant.throttled import BlockList, Blocks
from space.cluster.placement import Place, Placement
from space.engine.handlers import subscribing
from space.engine.planning.selection import Selection
from space.engine.queueing.dequeue import Dequeue, uses_subqueues
from space.engine.queueing.shares import MemberDequeue
from space.engine.runtime.core import Wait, WaitQueue
from space.engine.session import Session
from space.engine.state import Space
from space.wire.coordination import Deal, Enrol, Enrolled, Roll, RollCall, Stirred, Survey
from space.wire.errors import QueryError, SpaceError
from space.wire.results import Data, Subscribed


class Dealing:
    def __init__(self, space: Space, place: Place) -> None:
        self._place = place
        self._placement = Placement(space.catalog, place.partitions)
        space.subscriptions.has_all = self._has_all

    def _has_all(self, selection: Selection) -> bool:
        return self._placement.sole_home(selection) == self._place.partition

    def enrol(self, space: Space, session: Session, command: Enrol) -> Subscribed:
        if space.select(session, command.call.query).query.fair_by is not None:
            raise QueryError(
                "fair_by cannot be kept in a subscription that covers several partitions, or has a rate or concurrency "
                "that does; use a pool, or name one routing value in the query"
            )
        terms = subscribing.terms_of(space, session, command.call, shared=True)
        return Subscribed(space.subscriptions.subscribe(terms, command.subscription), self._place.partitions)


def enrolled(space: Space, session: Session, command: Enrolled) -> Data:
    terms = subscribing.subscriber_of(space, session, command.subscription).terms
    return Data(msgpack.encode((terms.broker, terms.query)))


def _broker(space: Space, name: bytes) -> SharedBroker | None:
    broker = space.subscriptions.brokers.get(name)
    return broker if isinstance(broker, SharedBroker) else None


def roll(blocks: Blocks, space: Space, session: Session, command: Roll) -> Data:
    blocked, released = blocks.hear(command.news)
    if (broker := _broker(space, command.broker)) is None:
        return Data(msgpack.encode(RollCall(True, 0, (0, 0), {}, {}, {}, pack_keys([]), released)))
    steady, broker.token = broker.token == command.previous, command.token
    for member, count in command.elsewhere.items():
        broker.owners.note_elsewhere(member, count)
    if steady:
        broker.move(command.moves)
    held_back: set[Account] = set()
    common, own = broker.offers(partial(_offer, command, blocked, held_back), command.only)
    bookmark, standings = broker.standings_after(command.known)
    call = RollCall(steady, broker.version, bookmark, standings, common, own, pack_keys(list(held_back)), released)
    return Data(msgpack.encode(call))


def _offer(command: Roll, blocked: BlockList | None, held_back: set[Account], dequeue: Dequeue) -> bytes | None:
    """The packed heads that it could give, if it has any."""
    selection, limit = dequeue.selection, command.limit
    by_subqueues = isinstance(dequeue, MemberDequeue) or uses_subqueues(selection)
    dequeue.limit = 1 if by_subqueues else limit
    if not (pieces := preview(dequeue)):
        return None
    if by_subqueues:
        surveyor = Surveyor(dequeue, Survey(0, b"", "claim", 0, False, 1, limit, command.allowed), blocked)
        heads = list(islice(surveyor.heads_of(0), limit))
        held_back |= surveyor.all_held_back()
        return pack_keys(heads)
    accounts, heads = tuple((limiter.name, None) for limiter in selection.limiters), []
    for store, seqs in pieces:
        keys = [0] * len(seqs) if selection.bound.sort_key is None else sort_keys(selection, store, seqs)
        heads += [(key, seq, 0, accounts, 0) for key, seq in zip(keys, seqs)]
    return pack_keys(heads)


def deal(fences: Fences, space: Space, session: Session, command: Deal) -> int:
    broker, dealt = _broker(space, command.broker), 0
    if broker is None or broker.token != command.token:
        return 0
    for subscription, seq, turn in command.entries:
        holder = space.subscriptions.open.get(subscription)
        if holder is None or broker.members[member := holder.terms.member][0] is not holder:
            continue
        broker.file(member)  # or the next roll would not show that it has gone away
        try:
            picking = Picking(broker.share(member), [seq], True, None)
        except (SpaceError, Wait):
            continue  # the next roll finds out
        if holder.session.connected and fences.obeys(picking.selection, command.warrant):
            dealt += broker.deal(picking, member, turn) is not None
    return dealt


def stirred(space: Space, session: Session, command: Stirred) -> None:
    broker, lines = _broker(space, command.broker), space.subscriptions.stewards
    if command.version == (broker.version if broker else 0):
        raise Wait(lines.setdefault(command.broker, WaitQueue(on_empty=lambda: lines.__delitem__(command.broker))))
