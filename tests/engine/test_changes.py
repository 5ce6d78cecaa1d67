"""`change` works on the fields that it touches, and defaults cannot carry an entry past its limit."""

from dataclasses import dataclass, field

import msgspec
import pytest

from space.partition import partition
from space.wire.codec.rows import validate
from space.wire.codec.schema import Field, Kind, Schema
from space.wire.codec.values import pack
from space_client import SchemaError, TooLarge, connect, entry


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


@pytest.mark.parametrize("typed", [True, False], ids=["typed", "open"])
def test_a_large_entry_is_changed_in_the_journal_by_its_fields_alone(tmp_path, monkeypatch, typed):
    @entry(name="Film", id="id", hashed=["owner"])
    @dataclass
    class Film:
        id: int
        views: int = 0
        owner: int = 0
        tags: list[str] = field(default_factory=list)
        data: bytes = b""

    def everything(space):
        return [(one.state, list(one.entry.items())) for one in space.statuses("Film", state="any")]

    journaled, encode = [], partition.encode_record
    monkeypatch.setattr(partition, "encode_record", lambda record: journaled.append(encode(record)) or journaled[-1])
    with connect(tmp_path) as space:
        space.define(Film) if typed else space.define("Film", id="id", hashed=["owner"])
        films = [{"id": id, "views": 5, "owner": 1, "data": bytes([id]) * 100_000} for id in range(4)]
        space.write_many(films[:3], type="Film")
        space.write(films[3], type="Film", delay=1000)
        journaled.clear()
        assert space.change("Film", add={"views": 1}, append={"tags": "a"}, state="any") == 4
        assert space.change("Film", "id > 0", set={"owner": 2}, unset=["views"]) == 2
        assert space.take("Film", "owner = 2")["id"] == 1
        assert 0 < sum(map(len, journaled)) < 2000
        before = everything(space)
    assert [dict(fields).get("views", 0) for _, fields in before] == [6, 0, 6]
    with connect(tmp_path) as space:
        assert everything(space) == before
        assert space.count("Film", "owner = 2") == 1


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
