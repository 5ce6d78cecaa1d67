"""Writing entries, and getting them back."""

import enum
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import msgspec
import pytest

from space.wire import limits
from space_client import Conflict, QueryError, SchemaError, TooLarge, entry
from tests.support.entries import Note, Order, ids, waiting
from tests.support.waiting import eventually


def test_read_leaves_an_entry_and_take_removes_it(space):
    assert space.write(Order(1, 7)) is True
    assert space.read(Order) == Order(1, 7)
    assert space.take(Order) == Order(1, 7)
    assert space.read(Order) is None
    assert space.take(Order) is None
    assert space.read_many(Order) == space.take_many(Order) == []


def test_batches_count_and_clear(space):
    assert space.write_many(Order(n, n % 3) for n in range(10)) == 10
    assert space.write_many([]) == 0
    assert ids(space.read_many(Order, limit=2)) == [0, 1]
    assert ids(space.take_many(Order, "priority = 1", limit=2)) == [1, 4]
    assert space.take_many(Order, limit=0) == []
    assert space.count(Order) == 8
    assert space.clear(Order, "priority = ?", 0) == 4
    assert ids(space.take_many(Order)) == [2, 5, 7, 8]


def test_one_batch_may_mix_types(space):
    assert space.write_many([Order(1), Note("a"), Note("a"), Order(2)]) == 4
    assert ids(space.take_many(Order)) == [1, 2]
    assert space.take_many(Note) == [Note("a"), Note("a")]


def test_an_id_names_one_entry(space):
    space.write_many([Order(1, 7), Order(2, 7)])
    assert space.write(Order(1, 7, "replaced"))
    assert not space.write(Order(1, 0), if_exists="skip")
    with pytest.raises(Conflict):
        space.write_many([Order(3), Order(1, 0)], if_exists="fail")
    assert space.get(Order, 1) == Order(1, 7, "replaced")
    assert space.get_many(Order, [2, 3, 1]) == [Order(2, 7), None, Order(1, 7, "replaced")]
    assert space.get(Order, 3) is None
    assert space.get_many(Order, []) == []
    assert ids(space.read_many(Order)) == [1, 2]


class Colour(enum.Enum):
    RED = "red"


class Place(msgspec.Struct):
    city: str


class Everything(msgspec.Struct):
    flag: bool
    big: int
    ratio: float
    blob: bytes
    at: datetime
    day: date
    span: timedelta
    price: Decimal
    key: UUID
    colour: Colour
    maybe: str | None
    pair: tuple[int, str]
    places: list[Place]
    scores: dict[str, float]


def test_every_kind_of_field_comes_back_as_it_went(space):
    at = datetime(2027, 1, 2, 3, 4, 5, 6, UTC)
    original = Everything(
        *(True, 2**63 - 1, 0.1, b"\0\xff", at, at.date(), timedelta(1, 2, 3), Decimal("1.10"), UUID(int=7)),
        *(Colour.RED, None, (1, "é"), [Place("Oslo")], {"a": 1.5}),
    )
    space.write(original)
    assert space.read("Everything")["at"] == at
    assert space.take(Everything, "at = ? AND price = ? AND colour = ?", at, Decimal("1.1"), Colour.RED) == original


def test_a_name_stands_for_a_class_and_gives_dicts(space):
    space.write(Order(1, 2))
    space.write({"id": 2, "priority": 1}, type="Order")
    assert space.get(Order, 2) == Order(2, 1)
    assert space.take("Order", "priority < 3") == {"id": 2, "priority": 1, "note": ""}
    assert space.get("Order", 1) == {"id": 1, "priority": 2, "note": ""}


def test_an_open_type_is_defined_described_and_dropped(space):
    space.define("Event", id="key", ordered=["at"], hashed=["kind"])
    assert space.write_many([{"key": "a", "at": 2}, {"key": "b", "at": 1, "more": [1]}], type="Event") == 2
    assert space.read("Event", "at > 0") == {"key": "b", "at": 1, "more": [1]}
    space.drop_index("Event", "kind")
    [schema] = space.describe("Event")
    assert (schema.name, schema.id, schema.ordered, schema.hashed) == ("Event", "key", (("at",),), ())
    assert space.drop_type("Event") == 2
    assert space.describe() == []


def test_a_class_registers_again_after_its_type_is_dropped(space):
    space.write(Order(1))
    assert space.drop_type(Order) == 1
    space.write(Order(2))
    assert ids(space.read_many(Order)) == [2]


def test_a_lease_ends_and_a_delay_passes(space):
    space.write(Order(1), ttl=timedelta(milliseconds=30))
    space.write(Order(2), ttl=3600)
    space.write(Order(3), delay=datetime.now(UTC) + timedelta(hours=1))
    eventually(lambda: space.get(Order, 1) is None)
    assert ids(space.take_many(Order)) == [2]
    assert abs(space.status(Order, 3).due_at - datetime.now(UTC) - timedelta(hours=1)) < timedelta(minutes=1)
    began = time.monotonic()
    space.write(Order(4), delay=0.05)
    assert space.take(Order, timeout=10) == Order(4)
    assert time.monotonic() - began >= 0.045
    assert ids(space.read_many(Order, state="delayed")) == [3]


def test_a_wait_ends_with_its_timeout(space):
    began = time.monotonic()
    assert space.take(Order, timeout=timedelta(milliseconds=50)) is None
    assert time.monotonic() - began >= 0.045


def test_waiting_callers_are_served_in_arrival_order(space, other):
    reader = waiting(space, space.read, Order, timeout=None)
    takers = [waiting(space, space.take, Order, timeout=None) for _ in range(3)]
    rest = waiting(space, space.take_many, Order, timeout=30)
    other.write_many([Order(n) for n in range(5)])
    assert reader.result(10) == Order(0)
    assert [taker.result(10).id for taker in takers] == [0, 1, 2]
    assert ids(rest.result(10)) == [3, 4]


def test_a_result_beyond_four_mebibytes_arrives_whole(space):
    notes = [Note(letter * 3 * limits.MIB) for letter in "ab"]
    space.write_many(notes)
    assert space.take_many(Note) == notes


def test_a_long_backup_keeps_no_pieces_in_memory(space, tmp_path, monkeypatch):
    space.write_many([Note("x" * limits.MIB)] * 12)
    conversation, remembered = space._connection.conversation, []
    start = conversation.start
    monkeypatch.setattr(
        conversation, "start", lambda *args: remembered.append(len(conversation._calls)) or start(*args)
    )
    assert space.backup(tmp_path / "copy") > 12 * limits.MIB
    assert len(remembered) > 2
    assert max(remembered) == 0


def test_a_bad_write_stores_nothing(space):
    with pytest.raises(SchemaError, match="priority"):
        space.write_many([Order(1), Order(2, "high")])
    with pytest.raises(TooLarge, match="16 MiB"):
        space.write_many([Order(1), Order(2, note="x" * limits.ENTRY_BYTES)])
    with pytest.raises(SchemaError, match="type="):
        space.write({"id": 1})
    with pytest.raises(QueryError, match="iterable"):
        space.write_many(Order(1))
    for option in ({"ttl": -1}, {"ttl": "1"}, {"delay": datetime(2027, 1, 1)}, {"if_exists": "no"}, {"timeout": True}):
        with pytest.raises(QueryError, match=next(iter(option))):
            space.write(Order(1), **option)
    assert space.count(Order, state="any") == 0


@entry(name="Parcel", id="id")
@dataclass
class Parcel:
    id: int
    kilos: int


@entry(name="Parcel", id="id")
@dataclass
class LightParcel:
    id: int
    kilos: int

    def __post_init__(self):
        if self.kilos > 10:
            raise ValueError("too heavy for me")


def test_an_entry_that_a_class_refuses_stays_for_others(space, other, caplog):
    space.define(LightParcel)
    space.write_many([{"id": id, "kilos": 99 if id % 2 else 1} for id in range(1, 7)], type="Parcel")
    assert space.read(LightParcel) == LightParcel(2, 1)
    assert ids(space.scan(LightParcel)) == [2, 4, 6]
    assert space.take(LightParcel) == LightParcel(2, 1)
    assert ids(space.take_many(LightParcel, limit=2)) == [4]
    with space.claim(LightParcel) as parcel:
        assert parcel.id == 6
    assert space.take(LightParcel) is None
    assert "too heavy for me" in caplog.text
    assert [(claim.entry.id, claim.attempt) for claim in other.claim_many(Parcel)] == [(1, 1), (3, 1), (5, 1)]
