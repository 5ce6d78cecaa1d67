"""Gives a literal or a parameter the type of the field that it is compared with, or says why it cannot have it."""

import re
import reprlib
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from space.query.keys import CONTAINERS, RANKS, plain, present
from space.query.parsing.faults import Fault, listed, shorten
from space.wire.codec.schema import Kind
from space.wire.limits import ENTRY_DEPTH, INT_MAX, INT_MIN

ANY = Kind("any", optional=True)
CONTAINER_KINDS = frozenset({"list", "tuple", "dict", "class"})
NUMBER_KINDS = frozenset({"int", "float", "decimal"})


def itself(value: Any) -> Any:
    return value


def _whole(number: float) -> int | float:
    return int(number) if number.is_integer() and INT_MIN <= number <= INT_MAX else number


def _seconds(value: Any) -> timedelta:
    return timedelta(seconds=float(value) if type(value) is Decimal else value)


_duration = partial(msgspec.convert, type=timedelta, strict=False)
_CONVERSIONS: dict[str, dict[type, Callable[[Any], Any]]] = {
    "bool": {bool: itself},
    "int": {int: itself, float: _whole, Decimal: itself},
    "float": {int: itself, float: itself, Decimal: float},
    "decimal": {int: Decimal, float: lambda number: Decimal(repr(number)), Decimal: itself, str: Decimal},
    "str": {str: itself},
    "bytes": {bytes: itself},
    "datetime": {datetime: itself, str: datetime.fromisoformat},
    "date": {date: itself, str: date.fromisoformat},
    "timedelta": {timedelta: itself, int: _seconds, float: _seconds, Decimal: _seconds, str: _duration},
    "uuid": {UUID: itself, str: UUID},
    "any": dict.fromkeys(RANKS, itself),
}

_ALWAYS_COMPARABLE = frozenset({bool, int, str, bytes, date, timedelta, UUID})
"""The types whose values are never NaN and never lack a time zone."""

_DESCRIPTIONS = {
    "bool": "a bool (TRUE or FALSE)",
    "int": "an int",
    "float": "a float",
    "decimal": "a Decimal",
    "str": "a str",
    "bytes": "bytes (such as x'00ff')",
    "datetime": "a datetime (such as '2027-01-02T00:00:00Z')",
    "date": "a date (such as '2027-01-02')",
    "timedelta": "a timedelta (seconds, or such as 'PT1H30M')",
    "uuid": "a UUID",
    "list": "a list",
    "tuple": "a tuple",
    "dict": "a dict",
    "class": "a nested class",
    "any": "a single value",
}


def describe(kind: Kind) -> str:
    return _DESCRIPTIONS[kind.name]


def show(value: Any) -> str:
    return reprlib.repr(value) if isinstance(value, (*CONTAINERS, str, bytes)) else shorten(str(value))


def _mismatch(kind: Kind, value: Any, path: str, at: int) -> Fault:
    return Fault(
        f"{shorten(path)} is {describe(kind)} and cannot be compared with the {type(value).__name__} {show(value)}", at
    )


def unchanged_types(kind: Kind) -> frozenset[type]:
    """The types of the values that `coerce` always gives back as they are."""
    conversions = _CONVERSIONS.get(kind.name, {}) if kind.choices is None else {}
    return _ALWAYS_COMPARABLE.intersection(cls for cls, convert in conversions.items() if convert is itself)


def coerce(kind: Kind, value: Any, path: str, at: int, *, equality: bool) -> Any:
    """A scalar that compares with the field's values, or None for null and NaN."""
    if present(value) is None:
        return None
    convert = _CONVERSIONS[kind.name].get(type(value))
    if convert is None:
        raise _mismatch(kind, value, path, at)
    try:
        coerced = present(convert(value))
    except (ValueError, ArithmeticError, msgspec.ValidationError):
        raise _mismatch(kind, value, path, at) from None
    if type(coerced) is datetime and coerced.utcoffset() is None:
        remedy = "write it as in '2027-01-02T00:00:00Z'" if type(value) is str else "give it a tzinfo, such as UTC"
        raise Fault(f"the datetime {show(value)} given for {shorten(path)} has no time zone; {remedy}", at)
    if equality and kind.choices is not None and coerced not in kind.choices:
        raise Fault(f"{shorten(path)} is never {show(value)}; its values are {listed(kind.choices)}", at)
    return coerced


def coerce_whole(kind: Kind, value: Any, path: str, at: int, depth: int = 0) -> Any:
    """Like `coerce`, for a list or dict that is compared as a whole."""
    if not isinstance(value, CONTAINERS):
        if kind.name in CONTAINER_KINDS and value is not None:
            raise _mismatch(kind, value, path, at)
        return coerce(kind, value, path, at, equality=True)
    if depth == ENTRY_DEPTH:
        raise Fault(f"the value given for {shorten(path)} nests more than {ENTRY_DEPTH} levels deep", at)

    def part(part_kind: Kind, item: Any) -> Any:
        return coerce_whole(part_kind, item, f"part of {path}" if depth == 0 else path, at, depth + 1)

    if isinstance(value, msgspec.Struct):
        value = plain(value)
    if isinstance(value, dict):
        if kind.name in ("dict", "any"):
            key_kind, item_kind = kind.items or (ANY, ANY)
            return {_hashable(part(key_kind, key)): part(item_kind, item) for key, item in value.items()}
        if kind.name == "class":
            if value.keys() != {field.name for field in kind.fields}:
                names = listed(field.name for field in kind.fields)
                raise Fault(f"to compare {shorten(path)} as a whole, give exactly its fields: {names}", at)
            return {field.name: part(field.kind, value[field.name]) for field in kind.fields}
    elif kind.name in ("list", "any"):
        return [part(kind.items[0] if kind.items else ANY, item) for item in value]
    elif kind.name == "tuple" and len(value) == len(kind.items):
        return list(map(part, kind.items, value))
    raise _mismatch(kind, value, path, at)


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def equal_numbers(value: Any) -> tuple[Any, ...]:
    """A float and the Decimal that is written the same way count as equal, though few are so exactly."""
    if type(value) is float and (decimal := Decimal(repr(value))) != value:
        return value, decimal
    if type(value) is Decimal and (number := float(value)) != value and Decimal(repr(number)) == value:
        return value, number
    return (value,)


may_spell = re.compile(r"-?P(?:T|[0-9])|[0-9]{4}-?(?:W|[0-9]{2}-?)[0-9]{2}|(?:urn:uuid:|{)?[-0-9a-fA-F]{32}").match
"""False for nearly all text that is no time, duration or UUID, at far less cost than trying to read it as each."""


def readings(value: Any) -> dict[int, Any]:
    """What a scalar may equal in an untyped field, by rank: text is also the time, duration or UUID it spells."""
    found = {RANKS[type(value)]: value}
    if type(value) is str and len(value) <= 64 and may_spell(value):
        if value[:4].isdigit():
            with suppress(ValueError):
                found[RANKS[date]] = date.fromisoformat(value)
            with suppress(ValueError):
                if (moment := datetime.fromisoformat(value)).tzinfo is not None:
                    found[RANKS[datetime]] = moment
        elif "P" in value[:2]:
            with suppress(msgspec.ValidationError):
                found[RANKS[timedelta]] = msgspec.convert(value, timedelta)
        if len(value) >= 32:
            with suppress(ValueError):
                found[RANKS[UUID]] = UUID(value)
    return found
