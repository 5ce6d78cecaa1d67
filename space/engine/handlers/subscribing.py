"""Calls about subscriptions: joining a broker, collecting what it has dealt, and leaving."""

from contextlib import suppress

from msgspec import msgpack

from space.engine.handlers.answers import AnswerPart, entries_of
from space.engine.queueing.broker import Delivery, Subscriber, Terms
from space.engine.runtime.core import Wait
from space.engine.session import Session
from space.engine.state import Space, handles
from space.engine.storage.table import READY
from space.wire import limits
from space.wire.commands import Collect, Cursor, Subscribe, Unsubscribe, is_after
from space.wire.errors import HoldLost, Lagged, QueryError
from space.wire.results import Entries, Subscribed


@handles(Subscribe)
def subscribe(space: Space, session: Session, command: Subscribe) -> Subscribed:
    return Subscribed(space.subscriptions.subscribe(terms_of(space, session, command, shared=False)), 1)


def terms_of(space: Space, session: Session, command: Subscribe, shared: bool) -> Terms:
    """Check a request to subscribe, and give what is stored of it."""
    if not session.client:
        raise QueryError("a subscription needs a stream to show that its member is alive; use claims instead")
    selection = space.select(session, command.query)
    if selection.states != [READY]:
        raise QueryError("only ready entries can be subscribed to")
    space.core.memory.check_room(2 * len(command.query), draining=True)
    query = selection.query
    broker = msgpack.encode((selection.name, query.where, query.template, query.params, shared))
    return Terms(session.client, command.query, command.member, command.depth, command.sticky, broker, shared)


def subscriber_of(space: Space, session: Session, number: int) -> Subscriber:
    subscriber = space.subscriptions.open.get(number)
    if subscriber is None or subscriber.session is not session:
        raise HoldLost("the subscription has ended")
    return subscriber


def _held_after(space: Space, subscriber: Subscriber, cursor: Cursor) -> list[Delivery]:
    dealt = space.storage.dealt.get(subscriber.number, {})
    return [
        (table.name, seq, table.row_of(seq) or b"", meta)
        for seq, table in dealt.items()
        if is_after((meta := table.meta[seq]).hold, cursor)
    ]


def _release(space: Space, deliveries: list[Delivery]) -> None:
    for name, seq, _, _ in deliveries:
        space.lifecycle.give_back(space.catalog.tables[name], [seq], "release")


@handles(Collect)
def collect(space: Space, session: Session, command: Collect) -> Entries | None:
    subscriber = subscriber_of(space, session, command.subscription)
    if subscriber.lagged:
        raise Lagged(f"this subscriber fell too far behind the one that holds {subscriber.terms.member!r}'s entries")
    if subscriber.lost_until and is_after(subscriber.lost_until, command.after):
        raise Lagged(f"the space restarted before this subscriber had all its copies of {subscriber.terms.member!r}")
    selection = space.select(session, subscriber.terms.query)
    if (broker := space.subscriptions.brokers[subscriber.terms.broker]).stalled:
        broker.notify()
    refused = set(command.unreadable)
    if refused and (unreadable := [one for one in _held_after(space, subscriber, [0]) if one[1] in refused]):
        session.pass_over({seq: row for _, seq, row, _ in unreadable}, space.catalog.has_entry)
        for name, _, _, _ in unreadable:
            space.catalog.tables[name].passed_over += 1
        _release(space, unreadable)
    selection.report_unreadable(session)
    subscriber.forget_copies(command.after)
    deliveries = [*subscriber.copies, *_held_after(space, subscriber, command.after)]
    if not deliveries:
        if command.timeout == 0:
            return None
        raise Wait(subscriber.queue, command.timeout)
    size, parts = 0, list[AnswerPart]()
    for name, seq, row, meta in sorted(deliveries, key=lambda delivery: delivery[3].hold):
        parts.append((name, [seq], [row], meta))
        if (size := size + len(row)) > limits.UNREAD_REPLY_BYTES:
            break
    return entries_of(selection, parts)


@handles(Unsubscribe)
def unsubscribe(space: Space, session: Session, command: Unsubscribe) -> None:
    with suppress(HoldLost):
        subscriber = subscriber_of(space, session, command.subscription)
        space.subscriptions.unsubscribe(subscriber)
        _release(space, _held_after(space, subscriber, command.after))
