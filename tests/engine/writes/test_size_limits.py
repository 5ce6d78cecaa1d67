"""A call that grows in the space, by defaults or edits, is refused before it takes the memory."""

import tracemalloc
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec
import pytest

from space.wire import limits
from space.wire.codec import rows
from space.wire.codec.schema import Field, Kind, Schema
from space.wire.codec.validation import validate
from space.wire.codec.values import pack
from space_client import SchemaError, TooLarge, entry


@dataclass
class Line:
    note: str = "x" * 100_000


@entry(id="id")
@dataclass
class Invoice:
    id: int
    lines: list[Line] = field(default_factory=list)


@dataclass
class Padded:
    note: str = "x" * 100_000


@contextmanager
def refused_within(mebibytes):
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            yield
        assert tracemalloc.get_traced_memory()[1] < mebibytes * limits.MIB
    finally:
        tracemalloc.stop()


def test_nested_defaults_are_measured_before_they_are_filled_in(space):
    space.write(Invoice(1))
    with refused_within(8):
        space.write({"id": 2, "lines": [{}] * 1000}, type="Invoice")
    with refused_within(8):
        space.change(Invoice, set={"lines": [{}] * 1000})
    space.write({"id": 2, "lines": [{}, *[{"note": ""}] * 1000]}, type="Invoice")
    assert space.read_many(Invoice) == [Invoice(1), Invoice(2, [Line(), *[Line("")] * 1000])]


def test_a_batch_stops_growing_at_the_size_of_a_commit(space, monkeypatch):
    monkeypatch.setattr(rows, "COMMIT_BYTES", limits.MIB)
    space.define(Padded)
    with refused_within(8):
        space.write_many([{}] * 1000, type="Padded")
    space.define("Note")
    space.write_many([{}] * 1000, type="Note")
    monkeypatch.setattr(limits, "COMMIT_BYTES", limits.MIB)
    with refused_within(8):
        space.change("Note", set={"parts": ["x" * 50] * 2000})
    assert (space.count(Padded), space.count("Note", "parts IS NULL")) == (0, 1000)


def test_an_older_class_cannot_pass_the_limit_by_what_it_leaves_out(space):
    def version(*fields):
        line = msgspec.defstruct("Line", [("n", int), *fields])
        return line, entry(name="Order")(msgspec.defstruct("Order", [("lines", list[line])]))

    (line, order), (_, newer) = version(), version(("note", str, "x" * 100_000))
    space.define(order)
    space.define(newer)
    space.write(order([line(1)] * 100))
    with pytest.raises(TooLarge, match="with its defaults filled in"):
        space.write(order([line(1)] * 200))
    with pytest.raises(TooLarge, match="one commit"):
        space.write_many([order([line(1)] * 100)] * 30)
    with pytest.raises(TooLarge, match="with its defaults filled in"):
        space.change("Order", set={"lines": [{"n": 1}] * 200})
    assert [len(found.lines) for found in space.read_many(order)] == [100]


def test_defaults_within_defaults_cannot_multiply():
    field = Field("leaf", Kind("str"), pack("x" * 100))
    for depth in range(8):
        field = Field(f"level{depth}", Kind("list", items=(Kind("class", fields=(field,)),)), pack([{}] * 100))
    with pytest.raises(SchemaError, match="once it is filled in"):
        validate(Schema("Tree", (field,)))
