"""A partition's part in a subscription that covers several: it shows what each member could be dealt, and deals what a
router's steward (`cluster/taking/stewards.py`) chooses.
"""

from itertools import islice

from msgspec import msgpack

from space.engine.broker import SharedBroker
from space.engine.core import Line, Wait
from space.engine.handlers import subscribing
from space.engine.handlers.peeking import Picking, Surveyor, preview
from space.engine.handlers.rationing import Fences
from space.engine.handout import Handout, goes_by_lanes
from space.engine.heads import Account, Head, pack_keys, sort_keys
from space.engine.placement import Place, Placement
from space.engine.selection import Selection
from space.engine.session import Session
from space.engine.state import Space
from space.wire.errors import QueryError, SpaceError
from space.wire.peers import Survey
from space.wire.results import Data, Subscribed
from space.wire.turns import Deal, Enrol, Enrolled, Roll, RollCall, Standing, Stirred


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


def roll(space: Space, session: Session, command: Roll) -> Data:
    if (broker := _broker(space, command.broker)) is None:
        return Data(msgpack.encode(RollCall(True, 0, {}, [], pack_keys([]))))
    steady, broker.token = broker.token == command.previous, command.token
    broker.elsewhere = command.elsewhere
    if steady and command.moves:
        broker.move(command.moves)
    offers = _Offers(command)
    shown = broker.visit(offers.show)
    standings = {
        member: Standing(
            holder.number,
            holder.terms.depth,
            len(space.core.dealt.get(holder.number, ())),
            holder.session.connected,
            broker.turns.get(member, holder.number),
            *broker.slots_of(member),
            shown.get(member),
        )
        for member, (holder, *_) in broker.members.items()
    }
    held_back = pack_keys(list(offers.held_back))
    return Data(msgpack.encode(RollCall(steady, broker.version, standings, offers.packed, held_back)))


class _Offers:
    """Members that would be dealt the same entries share one offer."""

    def __init__(self, command: Roll) -> None:
        self.packed: list[bytes] = []
        self.held_back: set[Account] = set()
        self._command = command
        self._positions: dict[int, int] = {}

    def show(self, handout: Handout) -> int | None:
        """Gives the position of its offer, or None if it must wait."""
        selection, limit = handout.selection, self._command.limit
        if id(selection) not in self._positions:
            by_lanes = goes_by_lanes(selection)
            handout.limit = 1 if by_lanes else limit
            if not (pieces := preview(handout)):
                return None
            heads: list[Head] = []
            if by_lanes:
                surveyor = Surveyor(handout, Survey(0, b"", "claim", 0, False, 1, limit, self._command.allowed))
                heads += islice(surveyor.heads_of(0), limit)
                self.held_back |= surveyor.held_back
            accounts = tuple((regulator.name, None) for regulator in selection.regulators)
            for shelf, seqs in () if by_lanes else pieces:
                in_order = selection.bound.sort_key is not None
                keys = sort_keys(selection, shelf, seqs) if in_order else [0] * len(seqs)
                heads += [(key, seq, 0, accounts, 0) for key, seq in zip(keys, seqs)]
            self._positions[id(selection)] = len(self.packed)
            self.packed.append(pack_keys(heads))
        return self._positions[id(selection)]


def deal(fences: Fences, space: Space, session: Session, command: Deal) -> int:
    broker, dealt = _broker(space, command.broker), 0
    if broker is None or broker.token != command.token:
        return 0
    for subscription, seq, turn in command.entries:
        holder = space.subscriptions.open.get(subscription)
        if holder is None or broker.members[holder.terms.member][0] is not holder:
            continue
        try:
            picking = Picking(broker.share(holder), [seq], True, None)
        except (SpaceError, Wait):
            continue  # the next roll finds out
        obeyed = holder.session.connected and fences.obeys(picking.selection, command.warrant)
        if obeyed and broker.deal(picking, holder.terms.member):
            broker.turns[holder.terms.member] = turn
            dealt += 1
    return dealt


def stirred(space: Space, session: Session, command: Stirred) -> None:
    broker, lines = _broker(space, command.broker), space.subscriptions.stewards
    if command.version == (broker.version if broker else 0):
        raise Wait(lines.setdefault(command.broker, Line(on_empty=lambda: lines.__delitem__(command.broker))))
