"""A class's own code runs when a program makes an instance, and does not change it again when it is read."""

import enum
import gc
import re
import threading
from dataclasses import dataclass, field
from typing import Annotated
from uuid import UUID, uuid4

import attrs
import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field, PrivateAttr

from space_client import SchemaError, entry
from space_client.entries import instances

calls = []


def prefixed(path):
    calls.append(path)
    return f"in/{path}"


@dataclass
class Plain:
    path: str

    def __post_init__(self):
        self.path = prefixed(self.path)


@dataclass(frozen=True, slots=True)
class Frozen:
    path: str
    size: int = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "size", len(self.path))
        object.__setattr__(self, "path", prefixed(self.path))


class Struct(msgspec.Struct, frozen=True, cache_hash=True):
    path: str

    def __post_init__(self):
        msgspec.structs.force_setattr(self, "path", prefixed(self.path))


@attrs.define
class Attrs:
    path: str = attrs.field(validator=lambda *_: calls.append("validator"))

    def __attrs_post_init__(self):
        self.path = prefixed(self.path)


@attrs.frozen(cache_hash=True)
class Converted:
    path: str = attrs.field(converter=prefixed)


class Validated(BaseModel):
    path: Annotated[str, pydantic.AfterValidator(prefixed)]


class PostInit(BaseModel):
    path: str

    def model_post_init(self, context):
        self.path = prefixed(self.path)


class WholeModel(BaseModel):
    path: str
    _unrelated: int = 3

    @pydantic.model_validator(mode="after")
    def prefix(self):
        self.path = prefixed(self.path)
        return self


@pydantic.dataclasses.dataclass
class WithField:
    path: Annotated[str, pydantic.AfterValidator(prefixed)] = Field(min_length=1)
    tags: list[str] = Field(default_factory=list)
    size: int = Field(3, gt=0, alias="Size")


PREFIXING = [Plain, Frozen, Struct, Attrs, Converted, Validated, PostInit, WholeModel, WithField]


@pytest.mark.parametrize("cls", PREFIXING)
def test_nothing_runs_twice_in_an_entry_a_nested_class_or_a_result(read_back, as_result, cls):
    @dataclass
    class Outer:
        inner: dict[str, list[cls | None]]

    written = cls(path="a")
    calls.clear()
    assert read_back(written).path == "in/a"
    read_back(Outer({"k": [written, None]}))
    assert as_result([written], list[cls]) == [written]
    assert calls == []


@pytest.mark.parametrize("cls", [Frozen, Struct, Converted])
def test_an_entry_that_was_read_has_its_hash(read_back, cls):
    assert {read_back(cls("a")), read_back(cls("b"))} == {cls("a"), cls("b")}


class Upload(BaseModel):
    data: pydantic.Base64Bytes
    tags: list[str]
    size: int = Field(1, gt=0)

    @pydantic.field_validator("tags", mode="before")
    @classmethod
    def split(cls, text):
        return text.split(",")


def test_validators_that_take_another_form_than_they_give(read_back, as_result):
    written = Upload(data=b"YWJjZGVmZ2g=", tags="a,b")
    assert (read_back(written).data, as_result(written, Upload)) == (b"abcdefgh", written)


class Encoded(BaseModel):
    data: pydantic.Base64Bytes
    items: pydantic.Json[list[int]]


@pytest.mark.parametrize(
    "written",
    [*(cls(path="a") for cls in PREFIXING), Upload(data=b"/w==", tags="a,b"), Encoded(data=b"YQ==", items="[1]")],
    ids=lambda written: type(written).__name__,
)
def test_a_copy_made_by_name_is_not_converted_again(space, written):
    space.write(written)
    space.write(space.take(type(written).__name__), type=type(written).__name__)
    assert space.take(type(written)) == written


def at_most(limit, library):
    def check(self, *_):
        if self.size > limit:
            raise ValueError("too large")

    size = {"__annotations__": {"size": int}}
    return entry(name="Job")(
        {
            "dataclass": lambda: dataclass(type("Job", (), size | {"__post_init__": check})),
            "struct": lambda: msgspec.defstruct("Job", [("size", Annotated[int, msgspec.Meta(le=limit)])]),
            "attrs": lambda: attrs.make_class(
                "Job", {"size": attrs.field(type=int, validator=attrs.validators.le(limit))}
            ),
            "pydantic": lambda: pydantic.create_model("Job", size=(int, Field(le=limit))),
        }[library]()
    )


@pytest.mark.parametrize("library", ["dataclass", "struct", "attrs", "pydantic"])
def test_a_tightened_validator_refuses_only_entries_written_by_name(space, library, caplog):
    loose, tight = at_most(100, library), at_most(10, library)
    space.write(loose(size=50))
    space.write_many([{"size": 60}, {"size": 6}], type="Job")
    assert [job.size for job in space.take_many(tight)] == [50, 6]
    assert "passing over a stored Job" in caplog.text
    assert space.read_many("Job") == space.select("SELECT * FROM Job") == [{"size": 60}]
    space.change("Job", set={"size": 7})
    assert space.take(tight).size == 7


def test_nested_validators_check_an_entry_written_by_name(space):
    @dataclass
    class Batch:
        jobs: list[at_most(10, "pydantic")]

    space.define(Batch)
    space.write_many([{"jobs": [{"size": size}]} for size in (11, 10)], type="Batch")
    assert [batch.jobs[0].size for batch in space.take_many(Batch)] == [10]


@dataclass
class Search:
    pattern: str

    def __post_init__(self):
        self._prepare()

    def _prepare(self):
        self.derived = re.compile(self.pattern).pattern
        self.lock = threading.Lock()


@dataclass
class PrefixedSearch(Search):
    tags: list[str] = field(default_factory=list)

    def __post_init__(self):
        self.pattern = prefixed(self.pattern)
        self.tags.append("seen")
        super().__post_init__()


@dataclass(frozen=True)
class FrozenSearch:
    pattern: str

    def __post_init__(self):
        object.__setattr__(self, "pattern", prefixed(self.pattern))
        object.__setattr__(self, "derived", self.pattern.upper())


class StructSearch(msgspec.Struct, dict=True):
    pattern: str

    def __post_init__(self):
        self.pattern = prefixed(self.pattern)
        self.derived = self.pattern.upper()


class ModelSearch(BaseModel):
    pattern: str
    size: int = 0
    _derived: str = PrivateAttr()
    _cache: dict = PrivateAttr(default_factory=dict)
    derived = property(lambda self: self._derived)
    model_config = {"ignored_types": (property,)}


class PostInitSearch(ModelSearch):
    def model_post_init(self, context):
        self.pattern = prefixed(self.pattern)
        self._derived = self.pattern.upper()


class ValidatorSearch(ModelSearch):
    @pydantic.model_validator(mode="after")
    def derive(self, info):
        self._derived = self.model_dump_json()
        return self


class InitSearch(ModelSearch):
    pattern: Annotated[str, pydantic.AfterValidator(prefixed)]

    def __init__(self, **given):
        super().__init__(**given)
        self._derived = self.pattern.upper()


@dataclass
class OwnInitSearch(Exception):
    pattern: str

    def __init__(self, pattern):
        self.pattern = prefixed(pattern)
        self.derived = self.pattern.upper()


def test_an_attribute_that_the_stored_values_cannot_give_is_refused(space):
    @dataclass
    class Job:
        path: str

        def __post_init__(self):
            self.given, self.path = self.path, prefixed(self.path)

    with pytest.raises(SchemaError, match=r"Job\.given is not a field"):
        space.write(Job("a"))


@pytest.mark.parametrize(
    "cls",
    [Search, OwnInitSearch, PrefixedSearch, FrozenSearch, StructSearch, PostInitSearch, ValidatorSearch, InitSearch],
)
def test_attributes_that_are_not_fields_are_derived_from_the_stored_values(read_back, cls):
    written = cls(pattern="a")
    read = read_back(written)
    assert read.derived == written.derived
    assert getattr(read, "model_fields_set", None) == getattr(written, "model_fields_set", None)


class Colour(enum.Enum):
    RED = "red"


class Patch(BaseModel, use_enum_values=True):
    id: UUID = Field(default_factory=uuid4)
    name: str | None = None
    colour: Colour = Colour.RED
    hook: pydantic.HttpUrl = "https://example.com"


@entry(id="id")
@dataclass
class Request:
    id: int
    patch: Patch
    tries: int = 0


@pytest.mark.parametrize("given", [{}, {"name": None}, {"name": "a", "colour": "red"}, {"hook": "https://example.com"}])
def test_a_model_remembers_which_fields_were_set(space, read_back, given):
    written = Patch(**given)
    assert read_back(written).model_fields_set == given.keys()
    space.write(Request(1, written))
    space.change(Request, add={"tries": 1})
    assert space.get(Request, 1).patch.model_fields_set == given.keys()
    assert space.take("Request")["patch"].keys() == Patch.model_fields.keys()


def test_a_changed_field_counts_as_set(space):
    space.write_many([Patch(), Request(1, Patch(name=None))])
    space.change(Patch, set={"id": UUID(int=1), "name": "a"})
    assert space.take(Patch).model_fields_set == {"id", "name"}
    space.change(Request, set={"patch.id": UUID(int=1)})
    assert space.take(Request).patch.model_fields_set == {"id", "name"}


def test_a_default_is_converted_once_where_a_stored_entry_lacks_it(space):
    @entry(name="Job")
    @attrs.define
    class Old:
        id: int

    @entry(name="Job")
    @attrs.define
    class New(Old):
        path: str = attrs.field(default="a", converter=prefixed)
        size: int = attrs.field(default="5", converter=int)
        twice: int = attrs.Factory(lambda self: self.id * 2, takes_self=True)

    space.write(Old(4))
    assert space.take(New, "path = 'in/a' AND size = 5") == New(4)


def test_a_descriptor_that_would_convert_again_is_refused(read_back):
    class Converting:
        def __init__(self, convert):
            self.convert = convert

        def __get__(self, instance, owner):
            return "" if instance is None else instance._path

        def __set__(self, instance, value):
            instance._path = self.convert(value)

    def job(convert):
        return dataclass(type("Job", (), {"__annotations__": {"path": str}, "path": Converting(convert)}))

    assert read_back(job(str.upper)("a")).path == "A"
    with pytest.raises(SchemaError, match="converts its value again"):
        read_back(job(prefixed)("a"))


def test_reading_a_struct_registers_no_subclass(read_back):
    registered = []

    class Base(msgspec.Struct):
        def __init_subclass__(cls):
            registered.append(cls)

    class Job(Base):
        path: str

        def __post_init__(self):
            self.path = prefixed(self.path)

    read_back(Job("a"))
    gc.collect()
    assert (registered, Job.__subclasses__()) == ([Job], [])


def test_a_plain_class_is_decoded_by_msgspec_alone(space, monkeypatch):
    def numbered():
        made = Search("a")
        made.number = 1
        return 1

    @dataclass(frozen=True)
    class Job:
        id: int = field(default_factory=numbered)

    monkeypatch.setattr(instances, "_builder", lambda *_: None)
    space.write(Job())
    assert space.take(Job) == Job()
