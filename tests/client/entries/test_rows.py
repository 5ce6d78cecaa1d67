"""The space's view of rows: checking, decoding, writing by name, and versions of a type side by side."""

import random
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import msgspec
import pytest

from space.wire.codec.evolution import inherit, knows_all, merge, reads_all
from space.wire.codec.rows import RowCodec, codec_for
from space.wire.codec.schema import Field, Kind, Schema
from space.wire.codec.validation import validate
from space.wire.codec.values import pack, unpack
from space.wire.errors import SchemaError, TooLarge
from space.wire.limits import ENTRY_BYTES
from space_client.entries import entry_type, schema_for_open


@dataclass
class Line:
    sku: str


@dataclass
class Order:
    id: int
    state: Literal["new", "paid"] = "new"
    at: datetime | None = None
    price: Decimal | None = None
    lines: list[Line] = field(default_factory=list)
    extra: Any = None


ORDERS = RowCodec(entry_type(Order).schema)
EVENTS = RowCodec(Schema("Event"))


def version(*fields):
    return entry_type(make_dataclass("T", fields, kw_only=True))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "Order.id is missing"),
        ({"id": "1"}, "Order.id must be int"),
        ({"id": 2**63}, "64 bits"),
        ({"id": 1, "extra": [2**63]}, "64 bits"),
        ({"id": 1, "state": "lost"}, "Order.state cannot be 'lost'"),
        ({"id": 1, "at": "2027-01-02T00:00:00"}, "Order.at is a naive datetime"),
        ({"id": 1, "price": "sNaN"}, "signalling"),
        ({"id": 1, "stat": "new"}, "did you mean 'state'"),
        ({"id": 1, "lines": [{"sku": "a", "n": 1}]}, r"Order.lines\[0\] has no field 'n'"),
        ({"id": 1, "extra": msgspec.Raw(b"\x91" * 100 + b"\x00")}, "levels deep"),
        ([1], "not list"),
    ],
)
def test_a_bad_row_is_refused_by_name(fields, message):
    for refuse in (ORDERS.check, ORDERS.from_plain):
        with pytest.raises(SchemaError, match=message):
            refuse([msgspec.msgpack.encode(fields)])


def test_rows_are_checked_one_by_one_and_for_size():
    row = pack({"id": 1})
    with pytest.raises(SchemaError):
        ORDERS.check([row + row[:2], row[2:]])
    for refuse in (ORDERS.check, ORDERS.from_plain, EVENTS.check):
        with pytest.raises(TooLarge):
            refuse([pack({"id": 1, "extra": bytes(ENTRY_BYTES)})])


def test_a_row_that_passes_never_breaks_a_later_step():
    rng = random.Random(3)
    whole = Order(1, "paid", datetime.now(UTC).replace(2027, 1, 2, 0, 0, 0, 0), Decimal("1.5"), [Line("a")], {1: (2,)})
    (row,) = entry_type(Order).encode([whole])
    passed = 0
    for codec in (ORDERS, EVENTS) * 10000:
        damaged = bytearray(row)
        damaged[rng.randrange(len(row))] = rng.randrange(256)
        rows = [bytes(damaged)] * 2
        try:
            codec.check(rows)
        except SchemaError:
            continue
        passed += 1
        assert len(codec.decoder(frozenset({"id"}))(rows)) == len(codec.from_dicts(codec.to_dicts(rows))) == 2
        assert codec.why_unreadable(codec.keep_unknown(*rows)) is None
    assert passed > 1000


def test_absent_fields_take_their_own_copy_of_the_default():
    first, second = ORDERS.decode([pack({"unknown": 1})] * 2)
    assert (first.f_id, first.f_state, first.f_lines) == (None, "new", [])
    assert first.f_lines is not second.f_lines
    assert not hasattr(ORDERS.decoder(frozenset({"id"}))([pack({"id": 1})])[0], "f_extra")


def test_text_takes_the_type_of_its_field():
    given_and_read = {
        datetime: ("2027-01-02T01:00:00+01:00", datetime(2027, 1, 2, tzinfo=UTC)),
        date: ("2027-01-02", date(2027, 1, 2)),
        timedelta: ("PT90S", timedelta(seconds=90)),
        Decimal: (0.1, Decimal("0.1")),
        UUID: (str(UUID(int=1)), UUID(int=1)),
        bytes: ("YQ==", b"a"),
        float: (1, 1.0),
        dict[int, str]: ({"1": "2"}, {1: "2"}),
    }
    for annotation, (given, read) in given_and_read.items():
        codec = codec_for(msgspec.msgpack.encode(schema_for_open("T", fields={"a b": annotation})))
        assert repr(codec.to_dicts(codec.from_plain([pack({"a b": given})]))) == repr([{"a b": read}])
        with pytest.raises(SchemaError, match=r"T\.a b must be"):
            codec.from_plain([pack({"a b": "?"})])


def test_open_rows_are_dicts_with_text_keys():
    row = EVENTS.with_field(pack({"on": date(2027, 1, 2)}), "version", 2)
    assert EVENTS.check([row]) == EVENTS.to_dicts([row]) == [{"on": date(2027, 1, 2), "version": 2}]
    for bad in ([], {1: 2}):
        with pytest.raises(SchemaError):
            EVENTS.check([pack(bad)])


def test_a_version_cannot_pass_64_bits():
    assert unpack(ORDERS.with_field(pack({"id": 1}), "id", 2)) == {"id": 2}
    with pytest.raises(SchemaError, match="64 bits"):
        ORDERS.with_field(pack({"id": 1}), "id", 2**63)


@pytest.mark.parametrize(
    ("written", "kept"),
    [("ba", [2, 1]), ("b", [2]), ("ax", [1, 2]), ("xab", [None, 1, 2]), ("bx", [2, None]), ("x", [None])],
)
def test_unknown_fields_follow_their_list_items(written, kept):
    old = pack({"id": 1, "note": (1,), "lines": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2}]})
    (new,) = entry_type(Order).encode([Order(1, "paid", lines=list(map(Line, written)))])
    merged = unpack(ORDERS.keep_unknown(old, new))
    assert (merged["state"], merged["note"]) == ("paid", (1,))
    assert [(line["sku"], line.get("n")) for line in merged["lines"]] == list(zip(written, kept))


def deep(levels):
    return Kind("list", items=(deep(levels - 1),)) if levels else Kind("int")


@pytest.mark.parametrize(
    "schema",
    [
        Schema("a\nb"),
        Schema("T", bases=("T",)),
        Schema("T", id="a", id_family="Other"),
        Schema("T", hashed=((),)),
        Schema("T", id="a", version="a"),
        Schema("T", (), group="a"),
        Schema("T", (Field("a", Kind("int")),) * 2),
        Schema("T", (Field('"', Kind("int")),)),
        Schema("T", (Field("a", Kind("list")),)),
        Schema("T", (Field("a", Kind("int", choices=("x",))),)),
        Schema("T", (Field("a", Kind("str", choices=())),)),
        Schema("T", (Field("a", Kind("int"), pack("x")),)),
        Schema("T", (Field("a", Kind("any"), b"\xc1"),)),
        Schema("T", (Field("a", Kind("dict", items=(deep(1), deep(0)))),)),
        Schema("T", (Field("a", deep(200)),)),
        Schema("T", (Field("a", Kind("str"), pack("x" * 2**20)),)),
    ],
)
def test_a_senseless_schema_is_refused(schema):
    with pytest.raises(SchemaError):
        validate(schema)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (version(("a", str)).schema, "T.a is stored as int and cannot become str"),
        (version(("a", int), ("b", int)).schema, "T.b is new"),
        (version().schema, "cannot be left out"),
        (schema_for_open("T", id="a", fields={"a": int}), "stored with id=None"),
        (schema_for_open("T"), "stored with fields"),
    ],
)
def test_a_change_that_would_misread_entries_is_refused(other, message):
    with pytest.raises(SchemaError, match=message):
        merge(version(("a", int)).schema, other)


def test_a_widened_field_keeps_its_integers_for_the_old_class():
    old, new = version(("a", int)), version(("a", float))
    codec = RowCodec(merge(old.schema, new.schema))
    assert old.decode(codec.from_dicts(codec.to_dicts(old.encode([old.cls(a=2**60 + 1)]))))[0].a == 2**60 + 1
    with pytest.raises(SchemaError):
        merge(*(schema_for_open("T", id="a", fields={"a": number}) for number in (int, float)))


def test_random_versions_agree_with_what_their_classes_do():
    wide_line = make_dataclass("Line", [("sku", str), ("n", int, 0)], frozen=True)
    choices = {
        "number": [(int, [1]), (float, [1.5]), (int | None, [None, 2])],
        "state": [(Literal["a"], ["a"]), (Literal["a", "b"], ["b", "a"]), (str, ["c"])],
        "line": [(Line | None, [None, Line("s")]), (wide_line | None, [None, wide_line("s", 3)])],
    }
    rng = random.Random(4)
    outcomes = set()
    for _ in range(150):
        versions, rows = [], []
        for _ in range(2):
            picked = {name: rng.choice(options) for name, options in choices.items() if rng.random() < 0.8}
            kind = version(*((name, annotation, samples[0]) for name, (annotation, samples) in picked.items()))
            versions.append(kind)
            rows += kind.encode([kind.cls(**{name: each[n] for name, (_, each) in picked.items()}) for n in (0, -1)])
        merged = merge(versions[0].schema, versions[1].schema)
        validate(merged)
        codec = RowCodec(merged)
        codec.check(rows)
        for kind in versions:
            assert merge(merged, kind.schema) == merged
            own = RowCodec(kind.schema)
            readable = [row for row in rows if own.why_unreadable(row) is None]
            assert reads_all(kind.schema, merged) == (readable == rows)
            for row in set(rows) - set(readable):
                with pytest.raises(SchemaError):
                    kind.decode([row])
            for row, rewritten in zip(readable, kind.encode(kind.decode(readable))):
                kept = rewritten if knows_all(kind.schema, merged) else own.keep_unknown(row, rewritten)
                (after,), (before,) = codec.to_dicts([kept]), codec.to_dicts([row])
                assert all(after[name] == before[name] for name in unpack(row))
            outcomes.add((reads_all(kind.schema, merged), knows_all(kind.schema, merged)))
    assert len(outcomes) == 4


def test_a_subtype_gains_the_fields_that_its_base_has_gained():
    sub = inherit(version(("a", int), ("b", str), ("c", int, 5)).schema, version(("a", int)).schema)
    validate(sub)
    assert RowCodec(sub).to_dicts([pack({"a": 1})]) == [{"a": 1, "b": None, "c": 5}]
