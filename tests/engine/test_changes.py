"""`change` works on the fields that it touches, and defaults cannot carry an entry past its limit."""

from dataclasses import dataclass

import msgspec
import pytest

from space.wire.rows import validate
from space.wire.schema import Field, Kind, Schema
from space.wire.values import pack
from space_client import SchemaError, TooLarge, entry


def test_untouched_fields_stay_as_they_were(space):
    @entry(name="Box", id="id")
    @dataclass
    class First:
        id: int
        count: int

    @entry(name="Box", id="id")
    @dataclass
    class Second(First):
        colour: str = "red"
        spare: int = 5

    @entry(name="Box", id="id")
    @dataclass
    class Third(First):
        colour: str = "blue"
        spare: int = 5

    space.write(First(1, 0))
    space.define(Second)
    assert space.change("Box", add={"count": 2, "spare": 1}) == 1
    assert space.read(Second) == Second(1, 2, "red", 6)
    assert space.read(Third) == Third(1, 2, "blue", 6)


def test_one_outline_serves_any_values_and_follows_the_type(space):
    space.define("Note", id="id", version="version")
    space.write({"id": 1, "gone": 1, "text": "a"}, type="Note")
    for value in (1, "b", [1], None):
        space.change("Note", set={"value": value}, unset=["gone", "never"])
        assert space.read("Note")["value"] == value
    assert space.read("Note") == {"id": 1, "text": "a", "version": 4, "value": None}
    space.drop_type("Note")

    @entry(name="Note", id="id")
    @dataclass
    class Note:
        id: int
        value: int
        gone: int = 7
        never: int | None = 3

    space.write(Note(1, 1, 1))
    with pytest.raises(SchemaError, match=r"Note\.value must be int, not str"):
        space.change("Note", set={"value": "b"}, unset=["gone", "never"])
    space.change("Note", set={"value": 2}, unset=["gone", "never"])
    assert space.read(Note) == Note(1, 2, 7, None)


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
