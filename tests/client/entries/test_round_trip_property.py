"""What is read equals what was written, or the write is refused: on random classes from every supported library."""

import dataclasses
import enum
import itertools
import random
import re
import typing
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce
from ipaddress import IPv4Address, IPv4Interface, IPv6Network
from operator import or_
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest
import typing_extensions

from space_client import SchemaError, connect
from space_client.entries import classes, instances

LIBRARIES = ["dataclass", "attrs", "struct", "model", "pydantic dataclass"]
VALIDATING = ("model", "pydantic dataclass")


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Mixed(enum.Enum):
    HALF = 0.5
    NAMED = "named"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Type(NamedTuple):
    """An annotation, and what makes a value of it from a random generator."""

    annotation: Any
    make: Callable
    label: str
    hashable: bool = True


def choices(annotation, *options, label=None, hashable=True):
    return Type(annotation, lambda rng: rng.choice(options), label or str(annotation), hashable)


NOON = datetime(2027, 1, 2, 12, 0, 0, 5)
INT = choices(int, 0, -7, 2**63 - 1, -(2**63))
STR = choices(str, "", "a", "naïve", "2027-01-02")
BYTES = choices(bytes, b"", b"abcdefgh", b"\x00\xff")
DATE = choices(date, date(2027, 1, 2), date.min)
DECIMAL = choices(Decimal, Decimal("1.10"), Decimal("-1E+30"))
UUIDS = choices(UUID, UUID(int=7), UUID(int=2**127))
PATH = choices(Path, Path("a/b"), Path("/"), Path())
COLOUR = choices(Colour, *Colour)
KEYS = [INT, STR, DATE, UUIDS, PATH, COLOUR]
SCALARS = [
    *KEYS,
    BYTES,
    DECIMAL,
    choices(bool, True, False),
    choices(float, 0.1, -1e300, float("inf")),
    choices(datetime, NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=timezone(timedelta(hours=2)))),
    choices(time, time(9, 30), time(23, 59, 59, 1, UTC)),
    choices(timedelta, timedelta(0), timedelta(-3, 5, 7)),
    choices(Mixed, *Mixed),
    choices(Access, Access(0), Access.READ | Access.WRITE),
    choices(Literal["a", "b"], "a", "b"),
    choices(Literal[1, "a", None], 1, "a", None),
    choices(PureWindowsPath, PureWindowsPath("C:/a b")),
    choices(IPv4Address, IPv4Address("192.0.2.1")),
    choices(IPv4Interface, IPv4Interface("192.0.2.1/24")),
    choices(IPv6Network, IPv6Network("2001:db8::/32")),
    choices(Fraction, Fraction(1, 3)),
    choices(re.Pattern, re.compile("a+"), re.compile("(?i)b")),
    choices(pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/a?b=1"), pydantic.HttpUrl("http://example.com")),
    choices(pydantic.SecretStr, pydantic.SecretStr("hunter2")),
    choices(pydantic.JsonValue, None, "a", [1, {"b": [2.5, True]}], hashable=False),
    choices(Any, None, 1, (NOON.date(), [Decimal("2.50")]), {1: b"x"}, hashable=False),
]
ONLY_VALIDATED = [
    choices(pydantic.Base64Bytes, b"YWJjZGVmZ2g=", b"/w==", label="Base64Bytes"),
    choices(pydantic.Json[list[int]], "[1, 2]", label="Json", hashable=False),
    choices(pydantic.IPvAnyAddress, "192.0.2.1", "::1"),
    choices(pydantic.PostgresDsn, "postgres://u:p@a:1,b:2/db"),
    choices(pydantic.NaiveDatetime, NOON),
    choices(pydantic.ByteSize, "1KiB"),
    choices(pydantic.conint(gt=0), 1, "2", label="conint"),
    choices(pydantic.constr(to_upper=True, min_length=1), "a", label="constr"),
    choices(
        Annotated[list[str], pydantic.BeforeValidator(lambda t: t.split(","))], "a,b", label="split", hashable=False
    ),
    choices(Annotated[int, pydantic.PlainSerializer(lambda n: f"#{n}")], 3, label="serializer"),
]
LOSSY = [
    choices(Any, Colour.RED, {1}, Path("a"), hashable=False, label="lossy"),
    choices(datetime, NOON, label="lossy"),
    choices(int, 2**63, label="lossy"),
    choices(re.Pattern, re.compile("a", re.IGNORECASE), label="lossy"),
    choices(Path | str, Path("a"), "a", label="lossy"),
    choices(Colour | str, Colour.RED, "red", label="lossy"),
    choices(deque[int], deque([1], maxlen=1), hashable=False, label="lossy"),
    choices(list[Sequence[int]], [(1,)], hashable=False, label="lossy"),
]
"""Each has a value that would come back as another, unless it is refused."""
CONVERTERS = {int: lambda n: n // 2 + 1, str: lambda text: f"in/{text}", bytes: lambda data: data + b"!"}
"""None of them leaves its own result unchanged."""


class Generator:
    """Makes random classes, and notes which features they have."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.features = set()
        self._names = (f"C{seed}_{number}" for number in itertools.count())

    def chance(self, feature, probability):
        if happens := self.rng.random() < probability:
            self.features.add(feature)
        return happens

    def type(self, library, depth):
        if self.chance("lossy", 0.02):
            return self.rng.choice(LOSSY)
        if depth < 3 and self.rng.random() < 0.4:
            made = self.rng.choice(COMPOSITES)(self, partial(self.type, library, depth + 1), library, depth + 1)
        else:
            made = self.rng.choice(SCALARS + ONLY_VALIDATED * (library in VALIDATING))
        self.features.add(made.label)
        return made

    def optional(self, inner, *_):
        one = inner()
        return Type(typing.Optional[one.annotation], lambda rng: rng.choice([None, one.make(rng)]), "optional", False)  # noqa: UP045

    def sequence(self, inner, *_):
        one = inner()
        origin, cls = self.rng.choice(
            [(list, list), (deque, deque), (Sequence, list), (Sequence, tuple), (tuple, tuple)]
        )
        annotation = tuple[one.annotation, ...] if origin is tuple else origin[one.annotation]
        return Type(annotation, lambda rng: cls(several(one, rng)), f"{origin.__name__} as {cls.__name__}", False)

    def set(self, *_):
        one, cls = self.rng.choice([one for one in SCALARS if one.hashable]), self.rng.choice([set, frozenset])
        return Type(cls[one.annotation], lambda rng: cls(several(one, rng)), cls.__name__, False)

    def mapping(self, inner, *_):
        key, one = self.rng.choice(KEYS), inner()
        origin, cls = self.rng.choice([(dict, dict), (Mapping, dict), (OrderedDict, OrderedDict)])
        annotation = origin[key.annotation, one.annotation]
        return Type(annotation, lambda rng: cls(zip(several(key, rng), several(one, rng))), origin.__name__, False)

    def pair(self, inner, *_):
        a, b = inner(), inner()
        if self.rng.random() < 0.5:
            return Type(tuple[a.annotation, b.annotation], lambda rng: (a.make(rng), b.make(rng)), "pair", False)
        cls = NamedTuple(next(self._names), [("a", a.annotation), ("b", b.annotation)])  # noqa: UP014
        return Type(cls, lambda rng: cls(a.make(rng), b.make(rng)), "NamedTuple", False)

    def typed_dict(self, inner, *_):
        a, b = inner(), inner()
        cls = typing_extensions.TypedDict(
            next(self._names), {"a-1": a.annotation, "b": typing.NotRequired[b.annotation]}
        )
        return Type(cls, lambda rng: {"a-1": a.make(rng)} | rng.choice([{}, {"b": b.make(rng)}]), "TypedDict", False)

    def union(self, *_):
        listed = Type(list[Path], partial(several, PATH), "list")
        return one_of(self.rng.sample([INT, STR, BYTES, DATE, DECIMAL, UUIDS, listed], 3), "union")

    def nested(self, _, library, depth):
        return self.entry_class(self._nested_library(library), depth)

    def tagged_union(self, _, library, depth):
        library = self._nested_library(library)
        return one_of([self.entry_class(library, depth, tag) for tag in ("x", "y")], f"tagged {library}")

    def _nested_library(self, outer):
        return self.rng.choice(VALIDATING if outer in VALIDATING else LIBRARIES)

    def entry_class(self, library, depth=0, tag=None):
        """Some of its fields have a default, an alias or a converter."""
        self.features.add(library)
        fields = {}
        for number in range(self.rng.randint(1, 4 if depth == 0 else 2)):
            converted = self.chance(f"{library} converter", 0.25)
            one = self.rng.choice([INT, STR, BYTES]) if converted else self.type(library, depth)
            default = None
            if self.chance(f"{library} default", 0.3):
                default = partial(lambda one, seed: one.make(random.Random(seed)), one, self.rng.random())
            alias = f"Alias{number}" if library != "dataclass" and self.chance(f"{library} alias", 0.2) else None
            fields[f"f{number}"] = Spec(one, default, alias, CONVERTERS[one.annotation] if converted else None)
        if tag and library != "struct":
            fields["kind"] = Spec(choices(Literal[tag], tag), lambda: tag, None, None)
        frozen = self.chance(f"{library} frozen", 0.4)
        cls = MAKERS[library](next(self._names), fields, frozen, self.rng.random() < 0.5, tag)

        def make(rng):
            return cls(
                **{
                    name if library == "struct" else spec.alias or name: spec.type.make(rng)
                    for name, spec in fields.items()
                    if spec.default is None or rng.random() < 0.5
                }
            )

        return Type(cls, make, "nested", False)


COMPOSITES = [
    getattr(Generator, name)
    for name in ["optional", "sequence", "set", "mapping", "pair", "typed_dict", "union", "nested", "tagged_union"]
]


class Spec(NamedTuple):
    type: Type
    default: Callable | None
    alias: str | None
    converter: Callable | None

    def default_options(self, factory):
        if self.default is None:
            return {}
        return {"default": self.default()} if self.type.hashable else {factory: self.default}


def several(one, rng):
    return [one.make(rng) for _ in range(rng.randint(0, 3))]


def one_of(options, label):
    return Type(
        reduce(or_, [one.annotation for one in options]), lambda rng: rng.choice(options).make(rng), label, False
    )


def converting(fields, assign):
    converters = {name: spec.converter for name, spec in fields.items() if spec.converter}

    def post_init(self, *_):
        for name, convert in converters.items():
            assign(self, name, convert(getattr(self, name)))

    return post_init if converters else None


def make_dataclass(name, fields, frozen, slots, tag):
    specs = [
        (n, s.type.annotation, dataclasses.field(**s.default_options("default_factory"))) for n, s in fields.items()
    ]
    hook = converting(fields, object.__setattr__)
    namespace = {"__post_init__": hook} if hook else {}
    return dataclasses.make_dataclass(name, specs, namespace=namespace, frozen=frozen, slots=slots, kw_only=True)


def make_attrs(name, fields, frozen, slots, tag):
    namespace = {"__annotations__": {n: s.type.annotation for n, s in fields.items()}}
    for n, s in fields.items():
        namespace[n] = attrs.field(alias=s.alias, converter=s.converter, **s.default_options("factory"))
    return attrs.define(type(name, (), namespace), frozen=frozen, cache_hash=frozen, slots=slots, kw_only=True)


def make_struct(name, fields, frozen, array_like, tag):
    specs = [
        (n, s.type.annotation, msgspec.field(name=s.alias, **s.default_options("default_factory")))
        for n, s in fields.items()
    ]
    hook = converting(fields, msgspec.structs.force_setattr)
    namespace = {"__post_init__": hook} if hook else {}
    options = {"frozen": frozen, "cache_hash": frozen, "array_like": array_like, "tag": tag}
    return msgspec.defstruct(name, specs, namespace=namespace, kw_only=True, **options)


def pydantic_namespace(fields, by_validator):
    namespace = {"__annotations__": {}, "__module__": __name__}
    for n, s in fields.items():
        validated = s.converter and by_validator
        annotation = (
            Annotated[s.type.annotation, pydantic.AfterValidator(s.converter)] if validated else s.type.annotation
        )
        namespace["__annotations__"][n] = annotation
        namespace[n] = pydantic.Field(alias=s.alias, validate_default=True, **s.default_options("default_factory"))
    return namespace, None if by_validator else converting(fields, object.__setattr__)


def make_model(name, fields, frozen, by_validator, tag):
    namespace, hook = pydantic_namespace(fields, by_validator)
    namespace |= {"model_config": {"frozen": frozen}} | ({"model_post_init": hook} if hook else {})
    return type(name, (pydantic.BaseModel,), namespace)


def make_pydantic_dataclass(name, fields, frozen, by_validator, tag):
    namespace, hook = pydantic_namespace(fields, by_validator)
    namespace |= {"__post_init__": hook} if hook else {}
    return pydantic.dataclasses.dataclass(type(name, (), namespace), frozen=frozen, kw_only=True)


MAKERS = dict(zip(LIBRARIES, [make_dataclass, make_attrs, make_struct, make_model, make_pydantic_dataclass]))


def detail(value):
    """A value with all that `==` overlooks: its types, its digits, its hash, and which of a model's fields were set."""
    names = getattr(value, "__struct_fields__", None) or getattr(type(value), "__pydantic_fields__", None)
    names = names or [each.name for each in getattr(value, "__attrs_attrs__", ())]
    if names := names or getattr(value, "__dataclass_fields__", None):
        fields_set = set(value.model_fields_set) - {"kind"} if isinstance(value, pydantic.BaseModel) else None
        return type(value), [detail(getattr(value, name)) for name in names], fields_set, hash_of(value)
    if isinstance(value, dict):
        return type(value), {key: detail(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return type(value), list(map(detail, value)), getattr(value, "maxlen", None)
    return type(value), str(value) if isinstance(value, Decimal) else value


def hash_of(value):
    try:
        return hash(value)
    except TypeError:
        return None


def run(seeds):
    """How many classes were read back, refused and misread, and how many of the first had each feature."""
    outcomes, features, misread = Counter(), Counter(), []
    with connect("memory:") as space:
        for seed in seeds:
            generator = Generator(seed)
            made = generator.entry_class(LIBRARIES[seed % len(LIBRARIES)])
            written = [made.make(generator.rng) for _ in range(3)]
            try:
                space.write(written[0])
                space.write_many(written[1:])
            except SchemaError as error:
                outcomes["refused"] += 1
                # A tuple for a Sequence is stored only where it is a field's whole value.
                assert "lossy" in generator.features or "would come back as a list" in str(error), seed
                continue
            read = [space.take(made.annotation), *space.take_many(made.annotation)]
            if read == written and detail(read) == detail(written):
                outcomes["equal"] += 1
                features.update(generator.features)
            else:
                misread.append((seed, written, read))
            space.drop_type(made.annotation)
    return outcomes, features, misread


def test_what_is_read_equals_what_was_written():
    outcomes, features, misread = run(range(600))
    assert misread == []
    assert 10 < outcomes["refused"] < outcomes["equal"] / 8
    options = [f"{library} {each}" for library in LIBRARIES for each in ("converter", "default", "frozen")]
    options += [f"{library} alias" for library in LIBRARIES[1:]] + [f"tagged {library}" for library in LIBRARIES]
    composites = ["optional", "set", "frozenset", "NamedTuple", "TypedDict", "union", "nested", "Sequence as tuple"]
    assert {*options, *composites, *(one.label for one in SCALARS + ONLY_VALIDATED)} - features.keys() == set()


@pytest.mark.soak
def test_many_more_classes():
    assert run(range(600, 10_000))[2] == []


@pytest.mark.parametrize("fault", ["hooks run again", "hints are lost"])
def test_a_planted_fault_is_found(monkeypatch, fault):
    if fault == "hooks run again":
        view = classes.ClassView

        def hooked_view(members, restore, direct=False, hooks=(), config=None):
            def restore_and_run(given):
                instance = restore(given)
                for hook in hooks:
                    hook.run(instance)
                return instance

            return view(members, restore_and_run, direct, [], config)

        monkeypatch.setattr(classes, "ClassView", hooked_view)
    else:
        monkeypatch.setattr(instances, "SET", 0)
    assert run(range(60))[2] != []
