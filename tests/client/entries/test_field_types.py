"""The field types of an API's model, in entries, queries, changes and results."""

import enum
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass
from datetime import date, time
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType, TypedDict

from space_client import SchemaError, entry

T = TypeVar("T")


class Point(NamedTuple):
    x: int
    on: date = date(2027, 1, 2)


class Options(TypedDict):
    folder: Path
    note: "NotRequired[str | None]"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    born: date


class Dog(BaseModel):
    kind: Literal["dog", "puppy"]
    born: int = 0


class Page(BaseModel, Generic[T]):
    items: list[T]


@entry(id="path", hashed=["tags[*]", "pet.kind"])
class Signup(BaseModel):
    path: Path
    email: pydantic.EmailStr
    hook: pydantic.HttpUrl
    body: pydantic.JsonValue
    at: time
    tags: set[str]
    peers: frozenset[IPv4Address]
    point: Point
    options: Options
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None
    token: pydantic.SecretStr
    page: Page[date]
    names: pydantic.RootModel[list[str]]
    count: pydantic.PositiveInt | Literal["all"] = "all"


SIGNUP = Signup(
    path="a/b",
    email="a@example.com",
    hook="https://example.com/x",
    body={"a": [1, None]},
    at="09:30",
    tags=["b", "a"],
    peers=["192.0.2.1"],
    point=[1],
    options={"folder": "c"},
    pet={"kind": "cat", "born": "2020-01-01"},
    token="hunter2",
    page={"items": ["2027-01-02"]},
    names=["n"],
    count=3,
)
STORED = {
    "path": "a/b",
    "email": "a@example.com",
    "hook": "https://example.com/x",
    "body": {"a": [1, None]},
    "at": "09:30:00",
    "tags": ["a", "b"],
    "peers": ["192.0.2.1"],
    "point": (1, date(2027, 1, 2)),
    "options": {"folder": "c", "note": None},
    "pet": {"kind": "cat", "born": date(2020, 1, 1)},
    "token": "hunter2",
    "page": {"items": [date(2027, 1, 2)]},
    "names": {"root": ["n"]},
    "count": 3,
}


def test_an_apis_model_is_a_job_and_a_result(read_back, as_result):
    assert read_back(SIGNUP).model_dump() == SIGNUP.model_dump()
    assert as_result(SIGNUP, Signup) == SIGNUP
    assert read_back(SIGNUP.page).items == [date(2027, 1, 2)]


def test_its_values_serve_in_queries_and_changes(space):
    space.write(SIGNUP)
    assert space.read("Signup") == STORED
    assert space.get(Signup, Path("a/b")) == SIGNUP
    where = "hook = ? AND at < ? AND tags[*] = 'a' AND pet.kind = 'cat' AND pet.born = ? AND point = ?"
    assert space.count(Signup, where, SIGNUP.hook, time(10), date(2020, 1, 1), Point(1)) == 1
    changes = {"pet": Dog(kind="puppy"), "at": time(1), "peers": frozenset(), "point": Point(2)}
    space.change(Signup, set=changes, append={"tags": "a"})
    assert space.take(Signup) == SIGNUP.model_copy(update=changes)


def test_a_union_written_by_name_is_checked_by_its_tag(space):
    space.define(Signup)
    for pet, message in [({"kind": "fox"}, "needs the field 'kind'"), ({"kind": "cat"}, "pet.born is missing")]:
        with pytest.raises(SchemaError, match=message):
            space.write(STORED | {"pet": pet}, type="Signup")
    space.write(STORED | {"pet": {"kind": "cat", "born": "2020-01-01"}}, type="Signup")
    assert space.take(Signup, "pet.born < ?", date(2021, 1, 1)).pet == SIGNUP.pet


class Start(msgspec.Struct, tag=True):
    id: int


class Stop(msgspec.Struct, tag=True):
    id: int


class Move(msgspec.Struct, tag=True):
    to: Point


class Step(msgspec.Struct):
    action: Start | Stop | Move | str
    first: Start | None = None
    note: str | msgspec.UnsetType | None = msgspec.UNSET


def test_a_union_of_tagged_structs(space, read_back, as_result):
    for step in (Step(Stop(1), Start(2)), Step(Move(Point(1)), note=None), Step("wait", note="a")):
        assert as_result(read_back(step), Step) == step
    assert as_result(Stop(1), Start | Stop) == Stop(1)
    space.write(Step(Stop(1)))
    assert space.read("Step")["action"] == {"type": "Stop", "id": 1}
    with pytest.raises(SchemaError, match="needs the field 'type'"):
        space.change(Step, set={"action": Start(1)})
    space.change(Step, set={"action": Move(Point(2)), "first": Start(3)})
    assert space.take(Step) == Step(Move(Point(2)), Start(3))


def pets(*cat_fields, more=()):
    cat = make_dataclass("Cat", [("kind", Literal["cat"]), ("name", str), *cat_fields])
    union = cat | make_dataclass("Dog", [("kind", Literal["dog"])])
    for cls in more:
        union |= cls
    return entry(id="id")(make_dataclass("Home", [("id", int), ("pet", union)])), cat


def test_the_classes_of_a_union_have_versions(space):
    fox = make_dataclass("Fox", [("kind", Literal["fox"])])
    (old, old_cat), (new, new_cat) = pets(), pets(("lives", int, 9), more=[fox])
    space.write_many([new(1, new_cat("cat", "a", 3)), new(2, fox("fox"))])
    assert space.read_many(old) == [old(1, old_cat("cat", "a"))]
    space.write(old(1, old_cat("cat", "b")))
    assert space.get(new, 1).pet == new_cat("cat", "b", 3)
    with pytest.raises(SchemaError, match="stored as int and cannot become str"):
        space.read(pets(("lives", str, ""))[0])


@dataclass
class Box(Generic[T]):
    content: T


@dataclass
class PointBox(Box[Point]):
    pass


class UserId(str):
    pass


class Colour(enum.Enum):
    RED = "red"


Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))


def holder(annotation):
    return make_dataclass("Holder", [("value", annotation)])


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Box[Path], Box(Path("a"))),
        (PointBox, PointBox(Point(1))),
        (Pair[date], (date.min, date.max)),
        (UserId, UserId("a")),
        (bytearray, bytearray(b"a")),
        (ZoneInfo, ZoneInfo("UTC")),
        (Sequence[int] | None, (1, 2)),
        (str | list[str] | None, ["a"]),
        (int | float, 1.0),
        (IPv4Address | IPv6Address, IPv6Address("::1")),
        (pydantic.EmailStr | str, "a"),
        (Literal["auto"] | Path, Path("a")),
        (pydantic.Secret[date], pydantic.Secret[date](date.min)),
    ],
)
def test_a_value_keeps_its_type(read_back, annotation, value):
    assert type(read_back(holder(annotation)(value)).value) is type(value)


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Any, Colour.RED, "is of type Colour, which an untyped field cannot give back"),
        (dict, {"a": Box(1)}, r"value\['a'\] is of type Box"),
        (Path, "a", "must be Path, not str"),
        (set[int], [1], "must be set, not list"),
        (time, time(1, tzinfo=ZoneInfo("Europe/Oslo")), "its text would not give back"),
        (Box[int], {"content": 1}, "must be Box, not dict"),
        (Options, {"folder": Path(), "notes": ""}, "did you mean 'note'"),
        (Options, {}, "value.folder has no value"),
        (Literal["auto"] | Path, Path("auto"), "does not fit its annotation"),
        (Start | Stop, Move(Point(1)), "does not fit its annotation"),
        (Start | Stop, Stop("a"), "value.id must be int"),
        (Path | str, "a", "could not say which"),
        (list[int] | set[int], [1], "could not say which"),
        (Cat | Dog | dict[str, int], {}, "could not say which"),
    ],
)
def test_a_value_that_would_come_back_as_another_is_refused(space, annotation, value, message):
    with pytest.raises(SchemaError, match=message):
        space.write(holder(annotation)(value))


def test_none_in_a_union_is_not_replaced_by_the_factorys_value(read_back):
    @dataclass
    class Job:
        key: int | date | None = field(default_factory=date.today)

    assert read_back(Job(None)).key is None


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
@pytest.mark.parametrize(
    "head",
    [
        "@dataclasses.dataclass\nclass Job:",
        "@dataclasses.dataclass(slots=True)\nclass Job:",
        "@attrs.define\nclass Job:",
        "class Job(msgspec.Struct):",
        "class Job(pydantic.BaseModel):",
        "@pydantic.dataclasses.dataclass\nclass Job:",
    ],
)
@pytest.mark.parametrize("local", [False, True])
def test_a_forward_reference_needs_no_quotes_on_python_3_14(read_back, head, local, tmp_path, monkeypatch):
    body = f"""
@entry(id="id")
{head}
    id: int
    steps: list[Later] | None
class Later(typing.TypedDict):
    last: Last
class Last(typing.NamedTuple):
    n: int
job = Job(id=1, steps=[Later(last=Last(2))])
"""
    if local:
        body = "def make():" + body.replace("\n", "\n    ") + "return job\njob = make()"
    imports = "import attrs, dataclasses, msgspec, pydantic, typing\nfrom space_client import entry\n"
    (tmp_path / "forward.py").write_text(imports + body)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "forward", raising=False)
    assert read_back(__import__("forward").job).steps[0]["last"].n == 2


def test_tuple_keys_beside_nested_classes_outlast_an_old_classs_write_and_a_change(space):
    def board(*more):
        cell = pydantic.dataclasses.dataclass(make_dataclass("Cell", [("n", int), *more]))
        fields = [("id", int), ("cells", dict[tuple[int, int], cell])]
        return entry(id="id")(make_dataclass("Board", fields)), cell

    (old, cell), (new, wide) = board(), board(("links", dict[tuple[int], Any], field(default_factory=dict)))
    space.write(new(1, {(0, 0): wide(1, {(1,): (2,)})}))
    space.write(old(1, {(0, 0): cell(2), (0, 1): cell(3)}))
    space.change(new, remove={"cells": (0, 1)})
    assert space.take(new) == new(1, {(0, 0): wide(2, {(1,): (2,)})})
