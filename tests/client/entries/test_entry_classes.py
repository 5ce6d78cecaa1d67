"""Classes of each library go to rows that the space accepts, and come back equal."""

import enum
import itertools
import subprocess
import sys
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NewType, TypeVar
from uuid import UUID, uuid4

import attrs
import msgspec
import numpy as np
import pydantic
import pytest

from space.wire.codec.rows import RowCodec
from space.wire.codec.values import pack
from space.wire.errors import SchemaError, TooLarge
from space.wire.limits import ENTRY_BYTES
from space_client.entries import entry, entry_type, from_packed, schema_for_open

T = TypeVar("T")
NOW = datetime(2027, 1, 2, 3, 4, 5, 678, timezone(timedelta(hours=2)))


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Ratio(enum.Enum):
    HALF = 0.5
    WHOLE = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Address:
    city: str
    since: date | None = None


@dataclass(frozen=True)
class LongAddress(Address):
    street: str = ""


@dataclass
class Box(Generic[T]):
    content: T


SAMPLES = [
    (bool, True),
    (int, -(2**63)),
    (int, 2**63 - 1),
    (float, 1.5),
    (str, "naïve"),
    (bytes, b"\x00\xff"),
    (datetime, NOW),
    (date, date(2027, 1, 2)),
    (timedelta, timedelta(days=-3, microseconds=7)),
    (Decimal, Decimal("1.10")),
    (UUID, UUID(int=7)),
    (Colour, Colour.BLUE),
    (Ratio, Ratio.HALF),
    (Access, Access.READ | Access.WRITE),
    (Literal["a", "b"], "b"),
    (Literal[1, None], None),
    (Literal[1, "a"], "a"),
    (Literal[Colour.RED], Colour.RED),
    (NewType("UserId", int), 4),
    (int | None, None),
    (int | str, "x"),
    (list[date], [date(2027, 1, 2)]),
    (tuple[int, ...], (1, 2)),
    (tuple[int, Decimal], (1, Decimal(2))),
    (dict[UUID, list[Colour]], {UUID(int=1): [Colour.RED]}),
    (dict[tuple[int, int], str], {(1, 2): "a"}),
    (dict, {"a": (1, date(2027, 1, 2)), UUID(int=1): None}),
    (Any, [Decimal("2.5"), (NOW,)]),
    (Address, Address("Oslo", date(2020, 1, 1))),
    (Address | None, None),
    (dict[str, list[Address]], {"a": [Address("Oslo")]}),
]


def dataclass_of(annotation):
    return make_dataclass("Sample", [("value", annotation)])


MAKERS = {
    "dataclass": dataclass_of,
    "struct": lambda annotation: msgspec.defstruct("Sample", [("value", annotation)]),
    "reshaped struct": lambda annotation: msgspec.defstruct(
        "Sample", [("value", annotation)], rename="upper", array_like=True, tag=True, omit_defaults=True
    ),
    "attrs": lambda annotation: attrs.define(type("Sample", (), {"__annotations__": {"value": annotation}})),
    "attr.ib": lambda annotation: attrs.make_class("Sample", {"value": attrs.field(type=annotation)}),
    "pydantic": lambda annotation: pydantic.create_model("Sample", value=(annotation, ...)),
}


def round_trip(instance):
    kind = entry_type(type(instance))
    rows = kind.encode([instance])
    assert kind.encode([instance, instance]) == rows * 2
    codec = RowCodec(kind.schema)
    codec.check(rows)
    assert codec.why_unreadable(rows[0]) is None
    first, second = kind.decode(rows + codec.from_dicts(codec.to_dicts(rows)))
    assert first == second == kind.decode(rows)[0]
    return first


@pytest.mark.parametrize("library", MAKERS)
def test_every_field_type_comes_back_with_its_type(library):
    for annotation, value in SAMPLES:
        cls = MAKERS[library](annotation)
        back = round_trip(cls(value=value))
        assert (type(back), type(back.value), back.value) == (cls, type(value), value), annotation
        assert entry_type(cls).schema.fields == entry_type(dataclass_of(annotation)).schema.fields


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (int, "1", "Sample.value must be int, not str"),
        (int, True, "must be int, not bool"),
        (int, 1.0, "must be int, not float"),
        (int, 2**63, "beyond 64 bits"),
        (int, -(2**63) - 1, "beyond 64 bits"),
        (float, 10**400, "out of the range"),
        (str, None, "declare it optional"),
        (str, "\ud800", "Sample.value holds text with a lone surrogate"),
        (bytes, "YQ==", "must be bytes, not str"),
        (datetime, datetime(2027, 1, 2), "Sample.value is a naive datetime; give it a time zone"),
        (datetime, "2027-01-02T00:00:00Z", "not str"),
        (date, NOW, "must be date, not datetime"),
        (timedelta, 5, "not int"),
        (Decimal, 0.1, "must be Decimal, not float"),
        (Decimal, Decimal("sNaN"), "signalling"),
        (UUID, bytes(16), "must be UUID, not bytes"),
        (Colour, "green", "use one of 'blue', 'red'"),
        (Ratio, 0.25, "is not one of"),
        (int | str, 1.5, "does not fit its annotation"),
        (Annotated[int, msgspec.Meta(gt=0)], 0, "does not fit its annotation"),
        (list[int], [1, "2"], r"Sample.value\[1\] must be int"),
        (list[str], "ab", "not str"),
        (tuple[int, int], (1,), "give it 2 items"),
        (Any, {"k": [object()]}, r"Sample.value\['k'\]\[0\] is of type object"),
        (Address, Address(7), "Sample.value.city must be str"),
        (Address, LongAddress("Oslo"), "must be Address, not LongAddress"),
    ],
)
def test_a_wrong_value_is_refused_by_name(annotation, value, message):
    cls = dataclass_of(annotation)
    for count in (1, 2):
        with pytest.raises(SchemaError, match=message):
            entry_type(cls).encode([cls(value)] * count)


@pytest.mark.parametrize(
    ("annotation", "value", "plain"),
    [
        (float, 3, 3.0),
        (float, np.float32(0.5), 0.5),
        (float, np.float64(0.5), 0.5),
        (int, np.int64(3), 3),
        (bool, np.True_, True),
        (str, np.str_("a"), "a"),
        (date, np.datetime64("2027-01-02"), date(2027, 1, 2)),
        (timedelta, np.timedelta64(2000, "ns"), timedelta(microseconds=2)),
        (list[int], [np.uint8(1)], [1]),
    ],
)
def test_numbers_and_numpy_scalars_serve_as_python_values(annotation, value, plain):
    back = round_trip(dataclass_of(annotation)(value)).value
    assert (type(back), back) == (type(plain), plain)


def test_an_entry_over_the_limit_is_too_large():
    cls = dataclass_of(bytes)
    with pytest.raises(TooLarge, match="16 MiB"):
        entry_type(cls).encode([cls(b""), cls(bytes(ENTRY_BYTES))])


def test_local_classes_with_postponed_annotations():
    def define():
        @dataclass
        class Address:  # hides the module's
            planet: "str"

        @entry(id="id")
        @dataclass
        class Parcel:
            class Size(enum.Enum):
                BIG = 1

            id: "int"
            to: "list[Address]"
            size: "Size"
            box: "Box[date]"

        return Parcel(1, [Address("Mars")], Parcel.Size.BIG, Box(date(2027, 1, 2)))

    parcel = define()
    assert round_trip(parcel) == parcel

    @dataclass
    class Inner:
        n: "int"

    class Undecorated(msgspec.Struct):
        inner: "Inner"

    assert round_trip(Undecorated(Inner(1))) == Undecorated(Inner(1))


def test_a_factory_that_varies_is_left_to_the_class():
    numbers = itertools.count()

    @dataclass
    class Ticket:
        number: int = field(default_factory=numbers.__next__)
        key: UUID = field(default_factory=uuid4)
        tags: list[str] = field(default_factory=lambda: ["new"])

    kind = entry_type(Ticket)
    codec = RowCodec(kind.schema)
    assert codec.to_dicts([pack({})]) == [{"number": None, "key": None, "tags": ["new"]}]
    null, absent = kind.decode([pack({"number": None, "key": None}), pack({})])
    assert (null.number, absent.number) == (0, 1)
    assert null.key != absent.key
    with pytest.raises(SchemaError, match="must be UUID, not None"):
        kind.encode([Ticket(key=None)])


def test_names_are_the_attributes_and_converters_run_once():
    class Model(pydantic.BaseModel):
        user_id: int = pydantic.Field(alias="userId")
        at: pydantic.AwareDatetime = NOW

    @attrs.define
    class Doubled:
        _secret: int = attrs.field(converter=lambda value: value * 2)

    for instance, name in ((Model(userId=1), "user_id"), (Doubled(2), "_secret")):
        assert round_trip(instance) == instance
        assert entry_type(type(instance)).schema.fields[0].name == name


def test_subclasses_inherit_declarations_on_either_side_of_dataclass():
    @dataclass
    @entry(id="id", ordered=["rank"])
    class Shape:
        id: int
        rank: int

    assert entry_type(Shape).subclasses() == ()

    @entry(name="Round", hashed=[("rank", "radius")], group="rank")
    @dataclass(slots=True)
    class Circle(Shape):
        radius: float

    @dataclass(slots=True)
    @entry(unique="hole")
    class Ring(Circle):
        hole: float

    @dataclass
    class Broken(Shape):
        members: complex

    assert [sub.cls for sub in entry_type(Shape).subclasses()] == [Circle, Ring]
    ring = entry_type(Ring)
    assert [schema.name for schema in ring.lineage] == ["Shape", "Round", "Ring"]
    assert msgspec.structs.astuple(ring.schema)[2:12] == (
        "id", (("rank", "radius"),), (("rank",),), (("hole",),), "rank", None, None,
        ("Round", "Shape"), "Shape", "Round",
    )  # fmt: skip
    with pytest.raises(SchemaError, match="its base Shape has id='id'"):
        entry(id="rank")(make_dataclass("Other", [], bases=(Shape,)))
    with pytest.raises(SchemaError, match="but int in its base Shape"):
        entry(make_dataclass("Other", [("rank", str)], bases=(Shape,)))


def test_the_newest_subclass_of_a_name_wins_and_library_roots_are_not_bases():
    for root in (msgspec.Struct, pydantic.BaseModel):
        base = entry(type(root)("Base", (root,), {"__annotations__": {"n": int}, "__module__": __name__}))
        versions = [type(root)("Sub", (base,), {"__module__": __name__}) for _ in range(2)]
        assert entry_type(base).schema.bases == ()
        assert [sub.cls for sub in entry_type(base).subclasses()] == versions[1:]


@dataclass
class Tree:
    children: "list[Tree]"


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: entry("Order"), "only keywords"),
        (lambda: entry(id=["a", "b"]), "one name"),
        (lambda: entry(ordered=[3]), "list of fields"),
        (lambda: entry(id="valeu")(dataclass_of(int)), "did you mean 'value'"),
        (lambda: entry(ordered=["valeu.x"])(dataclass_of(int)), "did you mean 'value'"),
        (lambda: entry(version="value")(dataclass_of(str)), "must be a plain int"),
        (lambda: entry(id="value")(dataclass_of(list[int])), "cannot be the id"),
        (lambda: entry(dataclass_of(complex)), "Sample.value is declared as complex"),
        (lambda: entry(dataclass_of(Address | Box)), "could not say which"),
        (lambda: entry(make_dataclass("A", [("n", int, None)])), "the default of A.n must be int"),
        (lambda: entry(make_dataclass("A", [("n", InitVar[int])])), "InitVar"),
        (lambda: entry_type(dataclass_of("Nowhere")), "cannot be resolved"),
        (lambda: entry_type(Tree), "contain itself"),
        (lambda: entry_type(dict), "type="),
        (lambda: entry_type(Address("Oslo")), "not an entry type"),
        (lambda: schema_for_open(""), "type's name"),
    ],
)
def test_a_bad_declaration_says_what_is_wrong(declare, message):
    with pytest.raises(SchemaError, match=message):
        declare()


def test_a_type_without_a_class():
    assert schema_for_open("Event", id="key", ordered=["at"]).fields is None
    codec = RowCodec(schema_for_open("Event", id="key", fields={"key": int, "on day": date | None}))
    assert codec.to_dicts(codec.from_plain([pack({"key": 1})])) == [{"key": 1, "on day": None}]


def test_packed_results_take_the_type_asked_for():
    for annotation, value in SAMPLES:
        assert from_packed(pack(value), annotation) == value
    with pytest.raises(SchemaError, match="the result must be int, not str"):
        from_packed(pack("1"), int)


def test_shapes_are_the_same_in_every_process_and_no_optional_library_is_loaded():
    program = """
import dataclasses, datetime, sys, time, typing
from space_client.entries import entry, entry_type
@entry(hashed={"a", "b", "c"})
@dataclasses.dataclass
class Job:
    a: typing.Literal["x", "y", "z"]
    b: int = dataclasses.field(default_factory=__import__("os").getpid)
    c: float = dataclasses.field(default_factory=time.time)
print(entry_type(Job).shape, {"pydantic", "attr", "numpy"} & set(sys.modules))
"""
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    }
    assert len(outputs) == 1
    assert outputs.pop().endswith(" set()\n")


def test_a_datetime_comes_back_in_utc():
    assert round_trip(dataclass_of(datetime)(NOW)).value.tzinfo is UTC
