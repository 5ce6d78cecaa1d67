"""A write that could not be read back as it was is refused."""

import math
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from uuid import UUID, uuid4

import attrs
import pytest
from pydantic import BaseModel, Field, PrivateAttr

from space_client import SchemaError, entry


@dataclass
class Reading:
    value: float = 0
    series: list[float] = field(default_factory=list)
    labels: dict[float, str] = field(default_factory=dict)
    price: Decimal = Decimal("1.10")


@pytest.mark.parametrize("number", [2**53 + 1, -(2**53) - 1, Decimal("0.1"), "1.5"])
def test_a_float_field_rounds_nothing(space, number):
    for given in ({"value": number}, {"series": [1.5, number]}, {"labels": {number: "a"}}):
        with pytest.raises(SchemaError, match=r"more digits than a float holds|must be float"):
            space.write_many([Reading(), Reading(**given)])
    assert space.count(Reading) == 0


def test_a_float_field_rounds_nothing_in_a_write_by_name(space):
    space.define("Point", fields={"x": float})
    with pytest.raises(SchemaError, match=r"Point\.x is an int with more digits"):
        space.write({"x": 2**53 + 1}, type="Point")
    space.write({"x": 2**60}, type="Point")
    assert repr(space.take("Point")) == repr({"x": float(2**60)})


@pytest.mark.parametrize("number", [3, 2**53, 2**70, 1e300, -math.inf])
def test_a_float_field_takes_what_it_can_hold(read_back, number):
    assert type(read_back(Reading(number, [number], {number: "a"})).value) is float


def test_a_default_that_a_float_would_round_is_refused_only_where_it_is_written(space, read_back):
    @dataclass
    class Budget:
        most: float = sys.maxsize

    read_back(Budget(1.5))
    with pytest.raises(SchemaError, match="more digits"):
        space.write(Budget())


def test_a_model_knows_that_a_default_of_nan_was_not_set(space):
    class Sample(BaseModel):
        value: float = math.nan

    space.write(Sample())
    assert space.take(Sample).model_fields_set == set()


class Upload(BaseModel):
    path: str
    _owner: str
    _tries: int = 0
    _seen: list = PrivateAttr(default_factory=list)
    _suffix: str = ""

    def model_post_init(self, _):
        self._suffix = self.path[-3:]


class Batch(BaseModel):
    uploads: list[Upload]


@pytest.mark.parametrize(("name", "value"), [("_owner", "ann"), ("_tries", 1), ("_seen", [1])])
def test_a_private_attribute_that_would_be_lost_is_refused(space, read_back, name, value):
    upload = read_back(Upload(path="a.pdf"))
    setattr(upload, name, value)
    with pytest.raises(SchemaError, match=f"Upload.{name} is private"):
        space.write(upload)
    with pytest.raises(SchemaError, match=rf"Batch.uploads\[0\].{name} is private"):
        space.write(Batch(uploads=[upload]))


def test_a_private_attribute_that_each_instance_makes_for_itself_is_allowed(space):
    class Counter(BaseModel):
        count: int
        _lock = PrivateAttr(default_factory=threading.Lock)

    space.write(Counter(count=1))
    assert space.take(Counter).count == 1


@dataclass
class Line:
    key: UUID = field(default_factory=uuid4)


@dataclass
class Charge:
    lines: list[Line]
    at: float = field(default_factory=time.time)


def test_a_write_by_name_cannot_leave_a_field_to_its_factory(space):
    @dataclass
    class Tick:
        at: float = field(default_factory=time.time)

    space.write_many([Charge([]), Tick()])
    for name, given in [("Tick", {}), ("Charge", {"lines": []}), ("Charge", {"lines": [{}], "at": 1})]:
        with pytest.raises(SchemaError, match="cannot run its default_factory"):
            space.write(given, type=name)
    with pytest.raises(SchemaError, match="must be float, not None"):
        space.write({"at": None}, type="Tick")
    with pytest.raises(SchemaError, match="must be float, not None"):
        space.change(Tick, unset=["at"])
    space.write({"lines": [{"key": str(UUID(int=1))}], "at": 1}, type="Charge")
    assert space.take(Charge, "at = 1") == Charge([Line(UUID(int=1))], 1.0)


def test_a_write_by_name_may_leave_out_what_is_the_same_at_each_read(space, read_back):
    class Model(BaseModel):
        id: int
        twice: int = Field(default_factory=lambda fields: fields["id"] * 2)
        key: UUID | None = Field(default_factory=uuid4)

    @attrs.define
    class Attrs:
        id: int
        twice: int = attrs.Factory(lambda self: self.id * 2, takes_self=True)
        key: UUID | None = attrs.Factory(uuid4)

    for cls in (Model, Attrs):
        assert space.count(cls) == 0
        space.write({"id": 2}, type=cls.__name__)
        assert space.take(cls) == cls(id=2, key=None)


@pytest.mark.parametrize("order", [1, -1])
def test_adding_a_field_with_a_factory_does_not_stop_writers_by_name(space, order):
    @entry(name="Job")
    @dataclass
    class Old:
        id: int

    @entry(name="Job")
    @dataclass
    class New:
        id: int
        key: UUID = field(default_factory=uuid4)

    for cls in (Old, New)[::order]:
        space.write(cls(1))
    space.write({"id": 2}, type="Job")
    assert isinstance(space.take(New, "id = 2").key, UUID)


@dataclass
class Shapes:
    points: Sequence[Sequence[int]] = ((0, 0),)
    named: dict[str, list[Sequence[int] | None]] = field(default_factory=dict)


@pytest.mark.parametrize("outer", [list, tuple])
@pytest.mark.parametrize("inner", [list, tuple])
def test_a_sequence_in_a_container_keeps_its_class(read_back, outer, inner):
    read_back(Shapes(outer([inner([1, 2]), inner()]), {"a": [inner([3]), None]}))
    read_back(Shapes())


def test_sequences_of_both_classes_in_one_container_are_refused(space):
    with pytest.raises(SchemaError, match=r"Shapes\.points mixes lists and tuples"):
        space.write(Shapes([[1], (2,)]))
