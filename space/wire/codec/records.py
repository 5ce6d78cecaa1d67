"""The msgspec types that decode a schema's rows."""

from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, auto
from functools import partial
from typing import Annotated, Any, Literal
from uuid import UUID

import msgspec
from msgspec import Meta, msgpack

from space.wire.codec import values
from space.wire.codec.conform import SCALARS
from space.wire.codec.schema import HINTS, Field, Kind, as_written, attribute, has_classes, map_parts, variant_of
from space.wire.limits import INT_MAX

JOINED_ROW_BYTES = 1024
"""Copying a longer row, to decode it with others, costs more than a call of its own."""

_field: Any = msgspec.field  # Its stub says that it returns the default, which mypyc would check.
_CONTAINER_TYPES = {"class": (dict,), "dict": (dict,), "list": (list, tuple), "tuple": (list, tuple)}
_as_dicts = partial(msgspec.to_builtins, builtin_types=(bytes, datetime, date, timedelta, Decimal, UUID))
Int64 = Annotated[int, Meta(le=INT_MAX)]
AwareDatetime = Annotated[datetime, Meta(tz=True)]
ExactFloat = Annotated[float, Meta(gt=-(2**53), lt=2**53)]
"""The range in which msgspec turns an int into a float without rounding it."""


class Use(Enum):
    """What rows are decoded for, which decides how strict their record type is."""

    CHECK = auto()
    """Untrusted rows: everything is verified, and unknown fields are refused. Only the entry itself may have hints."""
    CHECK_HINTED = auto()
    """As CHECK, and nested classes may have hints too. Queries would see those as fields."""
    CONFORM = auto()
    """Rows written by name: as CHECK without hints, and an int in a float field becomes a float."""
    READ = auto()
    """As a class with this schema would: unknown fields are ignored."""
    DECODE = auto()
    """Stored rows: any field may be absent or null."""


def contains(kind: Kind, *names: str) -> bool:
    """Whether a kind is one of these, or a container of one. It does not look inside nested classes."""
    return kind.name in names or any(contains(item, *names) for item in kind.items)


def annotation(kind: Kind, use: Use, depth: int = 1) -> Any:
    if kind.name == "any":
        return Any
    result: Any
    integer: Any = int if use is Use.DECODE else Int64
    items = tuple(annotation(item, use, depth + 1) for item in kind.items)
    if kind.choices is not None and use is not Use.DECODE:
        result = Literal[kind.choices]
    elif kind.name == "class":
        result = record_type(kind.fields, use, depth + 1)
    elif kind.name in ("list", "tuple", "dict"):
        generic: Any = {"list": list, "tuple": tuple, "dict": dict}[kind.name]
        result = generic[items]
    elif kind.name == "float":  # A field that was widened keeps its stored integers exact.
        result = ExactFloat if use is Use.CONFORM else integer | float
    else:
        result = {"int": integer, "datetime": AwareDatetime}.get(kind.name) or SCALARS[kind.name]
    return result | None if kind.optional or use is Use.DECODE else result


def record_type(fields: Sequence[Field], use: Use, depth: int = 1) -> Any:
    """The Struct class for rows with these fields. `depth` counts the containers around them, this one included."""
    specs = []
    for field in map(as_written, fields) if use is Use.CONFORM else fields:
        declared = annotation(field.kind, use, depth)
        specs.append(
            (attribute(field.name), declared, _field(name=field.name, **_default_option(field, declared, use)))
        )
    if use is Use.CHECK_HINTED or (use is Use.CHECK and depth == 1):
        specs.append(("hints", dict[str, Int64] | None, _field(name=HINTS, default=None)))
    checks = use in (Use.CHECK, Use.CHECK_HINTED)
    audited = [field.name for field in fields if checks and contains(field.kind, "any", "decimal")]
    return msgspec.defstruct(
        "Record",
        specs,
        namespace={"__post_init__": _auditor(audited, depth)} if audited else None,
        kw_only=True,
        gc=False,
        forbid_unknown_fields=checks or use is Use.CONFORM,
    )


def _default_option(field: Field, declared: Any, use: Use) -> dict[str, Any]:
    """The keyword argument of `msgspec.field` that gives a field its default, if it has one."""
    if field.default is None:
        return {"default": None} if use is Use.DECODE else {}
    fresh = partial(msgpack.Decoder(declared, ext_hook=values.ext_hook).decode, field.default)
    default = fresh()
    return {"default": default} if default is None or field.kind.name in SCALARS else {"default_factory": fresh}


def _auditor(names: list[str], depth: int) -> Callable[[Any], None]:
    places = [(name, attribute(name)) for name in names]

    def audit(record: Any) -> None:
        for name, place in places:
            try:
                values.audit(getattr(record, place), depth)
            except values.Misfit as misfit:
                raise misfit.inside(f".{name}") from None

    return audit


def dict_maker(kind: Kind) -> Callable[[Any], Any] | None:
    """A function that turns the records in a decoded value into dicts; None if the kind has none."""
    if _has_unions(kind):
        return lambda value: _without_hints(kind, _as_dicts(value))
    return _as_dicts if has_classes(kind) else None


def _has_unions(kind: Kind) -> bool:
    return bool(kind.variants) or any(map(_has_unions, (*kind.items, *(field.kind for field in kind.fields))))


def _without_hints(kind: Kind, value: Any) -> Any:
    """A union's classes are decoded as plain dicts, which have their hints too."""
    kind = variant_of(kind, value) or kind
    if kind.variants or not has_classes(kind) or type(value) not in _CONTAINER_TYPES[kind.name]:
        return value
    parts = map_parts(_without_hints, kind, value)
    if kind.name == "class":
        parts.pop(HINTS, None)
    return type(value)(parts)


def bulk_decoder(record: Any) -> Callable[[Sequence[bytes]], list[Any]]:
    """Decodes rows that are each known to be one whole msgpack value."""
    one = msgpack.Decoder(record, ext_hook=values.ext_hook).decode
    many = msgpack.Decoder(list[record], ext_hook=values.ext_hook).decode

    def decode(rows: Sequence[bytes]) -> list[Any]:
        if len(rows) == 1:
            return [one(rows[0])]
        if rows and len(rows[0]) > JOINED_ROW_BYTES:
            return [one(row) for row in rows]  # `map` would end at a StopIteration from a default factory
        return many(b"".join([b"\xdd" + len(rows).to_bytes(4), *rows]))

    return decode
