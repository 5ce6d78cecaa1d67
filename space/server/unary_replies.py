"""The engine's answers as the reply messages of proto/space.proto."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from space.server.unary_values import definition_of, fill, fill_fields
from space.wire import space_pb2 as pb
from space.wire.results import Data, Described, Entries, Events, Marks, Refusals, Selected, State
from space.wire.rows import codec_for
from space.wire.values import unpack

_LATEST_SECONDS = datetime(9999, 12, 31, tzinfo=UTC).timestamp()


def nothing(answer: object) -> pb.Nothing:
    if isinstance(answer, Refusals):
        raise answer.endings[0][1].error()
    return pb.Nothing()


def total(answer: int) -> pb.Total:
    return pb.Total(count=answer)


def verdict(answer: int | None) -> pb.Verdict:
    return pb.Verdict(yes=bool(answer))


def transaction(answer: int) -> pb.Transaction:
    return pb.Transaction(transaction=answer)


def definitions(answer: Described) -> pb.Definitions:
    return pb.Definitions(types=map(definition_of, answer.schemas))


def fields(answer: Data) -> pb.Fields:
    reply = pb.Fields()
    fill_fields(reply.fields, unpack(answer.packed))
    return reply


def explanation(answer: Data) -> pb.Explanation:
    return pb.Explanation(text=unpack(answer.packed))


def outcome(answer: Data | None) -> pb.Outcome:
    reply = pb.Outcome(done=answer is not None)
    if answer is not None:
        fill(reply.result, unpack(answer.packed))
    return reply


def table(answer: Selected) -> pb.Table:
    reply = pb.Table(columns=answer.columns)
    for part in answer.parts:
        for row in unpack(part):
            fill_fields(reply.rows.add().fields, dict(zip(answer.columns, row)))
    return reply


def tickets(answer: Entries | None) -> pb.Tickets:
    if answer is None:
        return pb.Tickets()
    return pb.Tickets(tickets=[pb.Ticket(type=_at(answer.types, n), seq=seq) for n, seq in enumerate(answer.seqs)])


def entries(answer: Entries | None) -> pb.Entries:
    return _entries(answer, status=answer is not None and answer.marks is not None)


def statuses(answer: Entries | None) -> pb.Entries:
    return _entries(answer, status=True)


def claims(answer: Entries | None) -> pb.Entries:
    return _entries(answer, status=True, hold=True)


def events(answer: Events) -> Iterator[pb.Event]:
    for place, kind in enumerate(answer.kinds):
        event = pb.Event(kind=kind)
        _fill_entry(event.entry, answer.entries, place)
        yield event


def _entries(answer: Entries | None, status: bool, hold: bool = False) -> pb.Entries:
    reply = pb.Entries()
    if answer is None:
        return reply
    for place, seq in enumerate(answer.seqs):
        if not seq:  # an absent id
            continue
        entry = reply.entries.add()
        _fill_entry(entry, answer, place)
        if status:
            marks = _at(answer.marks or [None], place) or Marks()
            _fill_status(entry.status, marks, answer.skew)
            if hold:
                entry.hold.CopyFrom(pb.Hold(type=entry.type, id=marks.hold, seq=seq))
    return reply


def _fill_entry(entry: pb.Entry, answer: Entries, place: int) -> None:
    entry.type, entry.seq = _at(answer.types, place), answer.seqs[place]
    assert answer.schemas is not None, "a call by name is answered with schemas"
    fill_fields(entry.fields, codec_for(answer.schemas[entry.type]).to_dicts([answer.rows[place]])[0])


def _fill_status(status: pb.EntryStatus, marks: Marks, skew: float) -> None:
    status.state = marks.state.name.lower()
    status.attempt = marks.attempts + (marks.state is State.HELD)
    status.redelivered = marks.redelivered
    status.reason = marks.reason or ""
    if marks.due is not None:
        status.due_at = datetime.fromtimestamp(min(marks.due + skew, _LATEST_SECONDS), UTC).isoformat()
    if marks.result is not None:
        fill(status.result, unpack(marks.result))


def _at(column: list[Any], place: int) -> Any:
    """A column has an item for each entry, or a single one for them all."""
    return column[place if len(column) > 1 else 0]
