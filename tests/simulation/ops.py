"""The types that the simulation uses, and how its calls and their answers are put into words and read back."""

from msgspec import msgpack, structs

from space.wire.codec.schema import Field, Kind, Schema, shape_of
from space.wire.codec.values import pack, unpack
from space.wire.commands import Batch, Query
from space.wire.results import Failure, Refusals, spread
from space_client.transport.conversation import Call
from tests.simulation.inspection import to_row
from tests.simulation.model import Row, class_of

FIELDS = tuple(Field(name, Kind("int", optional=name == "code")) for name in Row._fields if name != "x")
SCHEMAS = {
    "Item": Schema("Item", FIELDS, id="id", unique=(("code",),)),
    "Job": Schema("Job", FIELDS, id="id", group="g"),
    "Log": Schema("Log", FIELDS),
    "SubItem": Schema("SubItem", FIELDS, id="id", unique=(("code",),), bases=("Item",), id_family="Item"),
    "SubJob": Schema("SubJob", FIELDS, id="id", group="g", bases=("Job",), id_family="Job", group_family="Job"),
    "SubLog": Schema("SubLog", FIELDS, bases=("Log",)),
}
NEW_SCHEMAS = {
    name: structs.replace(schema, fields=(*FIELDS, Field("x", Kind("int"), pack(0))))
    for name, schema in SCHEMAS.items()
}


class Op:
    """`step(model)` must give what `plain(answer)` does. `then(answer)` keeps the client's books.

    `if_cancelled` lists the runs of steps that may come of it if its caller goes away; None if the caller stays.
    A call that may wait has `must_wait(model)`, which must be true for as long as it does.
    """

    def __init__(self, client, command, step, plain=None, then=None, if_cancelled=None, must_wait=None):
        self.client, self.call, self.step = client, Call(command), step
        self.plain, self.then, self.if_cancelled, self.must_wait = plain, then, if_cancelled, must_wait
        self.cancelled = False
        self.needs_untaken = None
        """For a change or a clear, which waits for transactions: its search and state."""

    @property
    def outcome(self):
        answer = self.call.answer
        if isinstance(answer, Refusals):
            answer = answer.endings[0][1]
        return answer.code if isinstance(answer, Failure) else self.plain(answer) if self.plain else answer

    def __repr__(self):
        outcome = "cancelled" if self.cancelled else self.outcome
        return f"{self.client.name}: {self.call.command!r:.300} -> {outcome}"


def batch(type, rows, ttl, delay, if_exists, awaited=False):
    """Rows whose `x` is None come from the old version of their class. An `x` of 0 is left to its default."""
    name = class_of(type, rows[0])
    fields = [{field: value for field, value in row._asdict().items() if field != "x" or value} for row in rows]
    target = shape_of(SCHEMAS[name]) if rows[0].x is None else name
    return Batch(target, list(map(pack, fields)), ttl, delay, if_exists, awaited)


def query(search, state="ready"):
    return msgpack.encode(Query(search.target, where=search.where or None, state=state))


def rows_of(answer):
    return [to_row(row) for row in answer.rows if row] if answer else []


def claims_of(answer):
    meta = spread(answer.meta, len(answer.rows)) if answer else []
    return [(row, mark.attempts + 1, mark.redelivered) for row, mark in zip(rows_of(answer), meta)]


def table_of(answer):
    return [list(row) for part in answer.parts for row in unpack(part)]
