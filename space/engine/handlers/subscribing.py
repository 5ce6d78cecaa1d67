"""Joining a broker, collecting what it has dealt, and leaving."""

from msgspec import msgpack

from space.engine.broker import Delivery, Subscriber, Terms
from space.engine.core import Wait
from space.engine.handlers.answers import entries_of
from space.engine.session import Session
from space.engine.state import Space, handles
from space.engine.table import READY
from space.wire import limits
from space.wire.commands import Collect, Subscribe, Unsubscribe
from space.wire.errors import HoldLost, Lagged, QueryError
from space.wire.results import Entries


@handles(Subscribe)
def subscribe(space: Space, session: Session, command: Subscribe) -> int:
    if not session.client:
        raise QueryError("a subscription needs a stream to show that its member is alive; use claims instead")
    selection = space.select(session, command.query)
    if selection.states != [READY]:
        raise QueryError("only ready entries can be subscribed to")
    query = selection.query
    broker = msgpack.encode((selection.name, query.where, query.template, query.params))
    return space.subscriptions.subscribe(
        Terms(session.client, command.query, command.member, command.depth, command.sticky, broker)
    )


def _own(space: Space, session: Session, number: int) -> Subscriber | None:
    subscriber = space.subscriptions.open.get(number)
    return subscriber if subscriber is not None and subscriber.session is session else None


def _held_after(space: Space, subscriber: Subscriber, hold: int) -> list[Delivery]:
    dealt = space.core.dealt.get(subscriber.number, {})
    return [
        (table.name, seq, table.row_of(seq) or b"", marks)
        for seq, table in dealt.items()
        if (marks := table.marks[seq]).hold > hold
    ]


def _release(space: Space, deliveries: list[Delivery]) -> None:
    for name, seq, _, _ in deliveries:
        space.lifecycle.give_back(space.catalog.tables[name], [seq], "release")


@handles(Collect)
def collect(space: Space, session: Session, command: Collect) -> Entries | None:
    if (subscriber := _own(space, session, command.subscription)) is None:
        raise HoldLost("the subscription has ended")
    if subscriber.lagged:
        raise Lagged(f"this subscriber fell too far behind the one that holds {subscriber.terms.member!r}'s entries")
    selection = space.select(session, subscriber.terms.query)
    if subscriber.stalled:
        space.subscriptions.brokers[subscriber.terms.broker].stir()
    refused = set(command.unreadable)
    if refused and (unreadable := [one for one in _held_after(space, subscriber, 0) if one[1] in refused]):
        session.pass_over({seq: row for _, seq, row, _ in unreadable}, space.catalog.has_entry)
        for name, _, _, _ in unreadable:
            space.catalog.tables[name].passed_over += 1
        _release(space, unreadable)
    selection.report_unreadable(session)
    subscriber.forget_copies(command.after)
    deliveries = sorted(
        [*subscriber.copies, *_held_after(space, subscriber, command.after)], key=lambda one: one[3].hold
    )
    if not deliveries:
        if command.timeout == 0:
            return None
        raise Wait(subscriber.line, command.timeout)
    size, shares = 0, []
    for name, seq, row, marks in deliveries:
        shares.append((name, [seq], [row], marks))
        if (size := size + len(row)) > limits.UNREAD_REPLY_BYTES:
            break
    return entries_of(selection, list(shares))


@handles(Unsubscribe)
def unsubscribe(space: Space, session: Session, command: Unsubscribe) -> None:
    if subscriber := _own(space, session, command.subscription):
        space.subscriptions.unsubscribe(subscriber)
        _release(space, _held_after(space, subscriber, command.after))
