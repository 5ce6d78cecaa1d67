"""What a partition does only when it is one of several. An engine that stands alone never meets this code."""

from collections import deque
from collections.abc import Callable
from hashlib import blake2b
from itertools import islice
from math import inf

from msgspec import msgpack

from space.engine.catalog import RULES_TOPIC, SHAPE_TOPIC
from space.engine.core import SEQS_PER_SECOND, Core, Line, Wait
from space.engine.dealer import Dealer
from space.engine.effects import TYPE_TOPIC
from space.engine.handlers import futures, holding, reading, writing
from space.engine.handlers.answers import entries_of, wait_for_match
from space.engine.handlers.forwarding import Forwarding
from space.engine.handlers.turns import Turns
from space.engine.handout import Handout, within_reply_limit
from space.engine.placement import Place, Placement
from space.engine.regulator import Regulator, Rules
from space.engine.selection import Piece, Selection
from space.engine.session import Session
from space.engine.state import HANDLERS, Handler, Space
from space.engine.table import HELD, READY, Run, Table
from space.engine.watch import Watcher
from space.query import BoundSelect
from space.wire import limits, peers
from space.wire.commands import Command, Finish, Select, Watch, Write
from space.wire.errors import Lagged, TooLarge
from space.wire.results import Data, Entries, Events, Marks

CATALOG_TOPICS = (TYPE_TOPIC, SHAPE_TOPIC, RULES_TOPIC)
NEGLIGIBLE_BYTES = 1 * limits.MIB
"""A frame has room for this much from every partition, beside a full commit."""
RATION_CHECK_SECONDS = 0.05
RATION_SECONDS = 10.0
"""After this long, a router that has not spent its ration is taken for stuck."""


def take_place(space: Space, place: Place) -> dict[type[Command], Handler]:
    """Make a space one partition of several, and give the handlers that it then needs."""
    space.core.new_seqs = _seqs_of(space.core, place)  # type: ignore[method-assign,assignment]
    forwarding, member = Forwarding(space, place), Member(space, place)
    quotas, turns = forwarding.quotas, Turns()
    return {
        Watch: watch,
        Write: quotas.guarding(HANDLERS[Write]),
        Finish: quotas.guarding(HANDLERS[Finish]),
        peers.Clock: clock,
        peers.Recall: recall,
        peers.Peek: peek,
        peers.Occupied: occupied,
        peers.Editable: editable,
        peers.Locate: locate,
        peers.Gather: gather,
        peers.Types: member.types,
        peers.Ration: member.ration,
        peers.Spend: member.spend,
        peers.Spread: quotas.guarding(forwarding.spread),
        peers.Settle: quotas.guarding(forwarding.settle),
        peers.Tally: forwarding.tally,
        peers.Outbox: forwarding.outbox,
        peers.Unshipped: forwarding.unshipped,
        peers.Deliver: forwarding.deliver,
        peers.Shipped: forwarding.shipped,
        peers.Ledger: forwarding.ledger,
        peers.Seal: forwarding.seal,
        peers.Join: forwarding.join,
        peers.Stage: forwarding.stage,
        peers.Inspect: forwarding.inspect,
        peers.Conclude: quotas.guarding(forwarding.conclude),
        peers.TakeTurn: turns.take,
        peers.EndTurn: turns.end,
        peers.Census: quotas.census,
        peers.Growth: quotas.growth,
        peers.Admit: quotas.admit,
        peers.Evict: quotas.evict,
        peers.Lease: quotas.lease,
        peers.Vacancy: quotas.vacancy,
        peers.Unevicted: quotas.unevicted,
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


def occupied(space: Space, session: Session, command: peers.Occupied) -> int:
    return sum(table.shelves[HELD].rows.size for table in space.catalog.family(command.type))


def editable(space: Space, session: Session, command: peers.Editable) -> int:
    selection, tx = space.match(session, command.query), space.transaction(session, command.transaction)
    return int(bool(writing._editable(space, selection, tx)))


def locate(space: Space, session: Session, command: peers.Locate) -> int:
    return int(futures._holder_of(space, command.type, command.seq) is not None)


def peek(space: Space, session: Session, command: peers.Peek) -> Entries | None:
    selection, tx = space.select(session, command.query), space.transaction(session, command.transaction)
    handout = None
    if command.purpose == "read":
        pieces = selection.find(selection.shelves(selection.readable), command.limit, tx)
    else:
        to_hold = command.purpose == "claim" or tx is not None
        handout = Handout(selection, command.limit, to_hold, tx, command.one_caller)
        pieces = _preview(handout)
        if not pieces and tx is not None:
            holding._refuse_if_held(selection, tx)
    selection.report_unreadable(session)
    if pieces:
        return _heads(selection, pieces, handout is None)
    if command.timeout == 0:
        return None
    purpose = ("peek", command.purpose, command.transaction)
    line = selection.line(purpose) if handout is None else handout.line(purpose)
    if selection.states != [READY]:
        space.core.wake_at(space.core.now + reading.STATE_POLL_SECONDS, line)
    raise wait_for_match(line, command.timeout, tx)


def _heads(selection: Selection, pieces: list[Piece], to_read: bool) -> Entries:
    if to_read and selection.catalog.core.stored_bytes > limits.COMMIT_BYTES and within_reply_limit(pieces) != pieces:
        raise reading._too_large()
    entries = entries_of(selection, reading._shares(pieces, None))
    if selection.bound.sort_key is None:
        sizes, entries.rows = list(map(len, entries.rows)), []
        if sum(sizes) > NEGLIGIBLE_BYTES:
            entries.marks = [Marks(place=size) for size in sizes]
    return entries


def _preview(handout: Handout) -> list[Piece]:
    """What a handout would give, with no rate spent."""
    selection, limit = handout.selection, handout.limit
    regulators = selection.regulators
    by_lanes = regulators and (len(selection.parts) > 1 or any(regulator.columns for regulator in regulators))
    if by_lanes:
        handout.limit = 1  # such a handout finds its next entry only once the last has been removed
    spent = [regulator.spent_until for regulator in regulators]
    for regulator in regulators:
        regulator.spent_until = dict(regulator.spent_until)
    try:
        pieces = list(handout)
    finally:
        for regulator, before in zip(regulators, spent):
            regulator.spent_until = before
    return _allowed_in_lanes(handout, limit) if by_lanes and pieces and limit != 1 else pieces


def _allowed_in_lanes(handout: Handout, limit: int | None) -> list[Piece]:
    found = []
    for part in handout.selection.readable:
        table, lanes = part.table, 0
        dealer = part.plan(table.offered).use(handout._view(part), lasting=True).store
        assert isinstance(dealer, Dealer)
        for *_, (value, keys) in dealer.heads():
            keyed = zip(table.regulators, keys)  # type: ignore[call-overload]
            allowed = min([limit or inf, *(one.allowance(key, handout.to_hold) for one, key in keyed)])
            lane = islice(dealer._lanes[value][keys], None if allowed == inf else int(allowed))
            found += [(key, seq, table.offered) for key, seq in lane]
            if (lanes := lanes + bool(allowed)) == limit:
                break
    return [(shelf, [seq]) for _, seq, shelf in sorted(found)[:limit]]


def bind_select(space: Space, session: Session, command: Select | peers.Gather) -> tuple[BoundSelect, Selection]:
    return space.queries.statement(session, command.sql, command.params, command.state)


def gather(space: Space, session: Session, command: peers.Gather) -> Entries | None:
    bound, selection = bind_select(space, session, command)
    space.await_timers(selection)
    tx = space.transaction(session, command.transaction)
    pieces = selection.find(selection.shelves(selection.parts), bound.needed, tx)
    if space.core.stored_bytes > limits.COMMIT_BYTES and within_reply_limit(pieces) != pieces:
        raise TooLarge(
            f"a select across partitions reads at most {limits.COMMIT_BYTES // limits.MIB} MiB of entries from each; "
            "narrow its WHERE clause"
        )
    return entries_of(selection, reading._shares(pieces, tx)) if pieces else None


class StampedWatcher(Watcher):
    """Gives each event's time as its `Marks.place`, by which a router merges the events of all partitions."""

    def __init__(self, select: Callable[[], Selection]) -> None:
        super().__init__(select)
        self._stamps: deque[int] = deque()
        self._last_stamp = 0

    def observe(self, table: Table, old: Run | None, new: Run | None, gone: str) -> None:
        super().observe(table, old, new, gone)
        if (count := len(self._events) - len(self._stamps)) > 0:
            now = 0 if old is None else table.core.new_seq()
            for _, _, seq, _ in reversed(list(islice(reversed(self._events), count))):
                self._last_stamp = max(self._last_stamp, now or seq)
                self._stamps.append(self._last_stamp)

    def after(self, seen: int) -> Events | None:
        events = super().after(seen)
        while len(self._stamps) > len(self._events):
            self._stamps.popleft()
        if events is not None:
            events.entries.marks = [Marks(place=stamp) for stamp in islice(self._stamps, len(events.kinds))]
        return events


def watch(space: Space, session: Session, command: Watch) -> int:
    number = reading.watch(space, session, command)
    session.watchers[number].close(Lagged("the watch is closed"))
    session.watchers[number] = StampedWatcher(lambda: space.match(session, command.query, wait=False))
    return number


def digest_of(notes: bytes) -> bytes:
    return blake2b(notes, digest_size=16).digest()


class Member:
    """What one partition keeps for all: routers copy the catalog from one, and share out rates through one."""

    def __init__(self, space: Space, place: Place) -> None:
        self._placement = Placement(space.catalog, place.partitions)
        self._changed = Line()
        self._rates: dict[str, Regulator] = {}
        self._rationed: dict[str, tuple[Session, bytes, float]] = {}
        self._spent = Line()
        space.catalog.on_change[lambda: space.core.wake(self._changed)] = None

    def types(self, space: Space, session: Session, command: peers.Types) -> Data:
        notes = msgpack.encode({topic: space.core.notes[topic] for topic in CATALOG_TOPICS})
        if digest_of(notes) == command.digest:
            raise Wait(self._changed)
        return Data(notes)

    def ration(self, space: Space, session: Session, command: peers.Ration) -> int | None:
        core, rates = space.core, self._shared(space, session, command.query)
        for name in rates:
            if (other := self._rationed.get(name)) and other[0].connected and other[2] > core.now:
                core.wake_at(core.now + RATION_CHECK_SECONDS, self._spent)
                raise Wait(self._spent)
        self._rationed.update(dict.fromkeys(rates, (session, command.query, core.now + RATION_SECONDS)))
        allowed = min((rate.allowance(None, False) for rate in rates.values()), default=inf)
        return None if allowed == inf else int(allowed)

    def spend(self, space: Space, session: Session, command: peers.Spend) -> None:
        for name, (holder, query, _) in list(self._rationed.items()):
            if holder is session and query == command.query:
                del self._rationed[name]
                self._rates[name].spend(None, command.count)
        space.core.wake(self._spent)

    def _shared(self, space: Space, session: Session, query: bytes) -> dict[str, Regulator]:
        """The whole space's rates. Each partition also keeps the same rules for its own entries, which never binds."""
        rates = {}
        for regulator in filter(self._placement.is_shared, space.select(session, query).regulators):
            name, rules = regulator.tables[0].name, Rules(rate=regulator.rules.rate)
            if name not in self._rates or self._rates[name].rules != rules:
                self._rates[name] = Regulator(space.core, rules, [])
            rates[name] = self._rates[name]
        return rates
