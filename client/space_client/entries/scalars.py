"""The forms of single values: numbers, text, times, enums, paths, URLs and their like."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from enum import Enum, Flag
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta

from space.wire import limits
from space.wire.codec import values
from space.wire.codec.conform import SCALARS, Leniency, conformer
from space.wire.codec.records import AwareDatetime, ExactFloat
from space.wire.codec.schema import Kind
from space.wire.codec.text_types import TextForm, library_name, text_form
from space.wire.codec.values import Misfit
from space_client.entries.form import Build, Form, optional

_SCALAR_NAMES = {cls: name for name, cls in SCALARS.items()}
_GUARDS = {
    "int": Annotated[int, Meta(ge=limits.INT_MIN, le=limits.INT_MAX)],
    "float": ExactFloat | Decimal,  # msgspec would round a Decimal. This way it stays one, and the encoder refuses it.
    "datetime": AwareDatetime,
    # msgspec would take a float for a Decimal, and bytes for a UUID.
    "decimal": None,
    "uuid": None,
}
_CONSTRAINED = {
    "pydantic.AwareDatetime": "datetime", "pydantic.PastDatetime": "datetime", "pydantic.FutureDatetime": "datetime",
    "pydantic.PastDate": "date", "pydantic.FutureDate": "date", "pydantic.EmailStr": "str",
}  # fmt: skip


def scalar_form(cls: Any, enum_values: bool) -> Form | None:
    """The form of a single value's class, or None. With `enum_values`, a field holds a member's value."""
    if cls in _SCALAR_NAMES:
        return _plain(_SCALAR_NAMES[cls])
    if library_name(cls) in _CONSTRAINED:
        return replace(_plain(_CONSTRAINED[library_name(cls)]), direct=False)
    if issubclass(cls, Flag):
        return _plain("int") if enum_values else _flag(cls)
    if issubclass(cls, Enum):
        return _enum(cls, enum_values) if len(cls) else None
    if text := text_form(cls):
        return _text(cls, text)
    if cls is bytearray:
        return replace(_plain("bytes"), build=bytearray, direct=False)
    for base in (int, float, str, bytes):
        with suppress(TypeError):  # The class is no subclass, or has a layout of its own.
            base.__new__(cls)
            return _subclass(cls, base)
    return None


def _plain(name: Any) -> Form:
    kind = Kind(name)
    return Form(kind, SCALARS[name], conformer(kind, Leniency()), guard=_GUARDS.get(name, SCALARS[name]), direct=True)


def _subclass(cls: type, base: Any) -> Form:
    plain = _plain(_SCALAR_NAMES[base])

    def write(value: Any) -> Any:
        if getattr(value, "__dict__", None):
            raise Misfit(f"has attributes, and only its {base.__name__} would be stored; use a dataclass")
        return plain.write(value)

    return Form(plain.kind, base, write, partial(base.__new__, cls))


def _text(cls: type, text: TextForm) -> Form:
    def write(value: Any) -> str:
        with suppress(ValueError, TypeError, AttributeError, LookupError):
            stored = text.format(value)
            back = text.parse(stored)
            # A time whose zone has no fixed offset equals one that has no zone.
            same_zone = (getattr(back, "tzinfo", None) is None) == (getattr(value, "tzinfo", None) is None)
            if type(stored) is str and back == value and same_zone:
                return stored
        if type(value) is cls:
            raise Misfit("has a value that its text would not give back; store its parts in other fields")
        raise Misfit(f"must be {cls.__name__}, not {type(value).__name__}; convert the value, or declare another type")

    return Form(Kind("str"), str, write, text.parse)


def _flag(cls: type[Flag]) -> Form:
    plain = _plain("int")

    def write(value: Any) -> Any:
        try:
            return cls(plain.write(value)).value
        except ValueError as error:
            raise Misfit(f"does not fit its annotation: {error}") from None

    return Form(plain.kind, cls, write, guard=cls, direct=True)


def _enum(cls: type[Enum], enum_values: bool) -> Form:
    if enum_values:
        return replace(choice_form([member.value for member in cls]), direct=False)
    form = choice_form(list(cls))
    if form.kind.choices and not form.nullable:
        return Form(form.kind, cls, form.write, guard=cls, direct=True)
    return form


def choice_form(options: Sequence[Any]) -> Form:
    """The form of the members of an enum, or of the values of a Literal."""
    present = [option for option in options if option is not None]
    stored = [values.simplified(option) for option in present]
    types = set(map(type, stored))
    if types not in ({str}, {int}):
        find = _finder(options)
        return Form(Kind("any"), Any, lambda value: values.packable(find(value)), find, nullable=None in options)
    # Sorted, because typing's cache may hand back an equal Literal that was written in another order.
    kind = Kind("str" if types == {str} else "int", choices=tuple(sorted(set(stored))))
    wire: Any = Literal[kind.choices]
    if any(isinstance(option, Enum) for option in present):
        form = Form(kind, wire, conformer(kind, Leniency()), _finder(present))
    else:
        form = Form(kind, wire, conformer(kind, Leniency()), guard=wire, direct=True)
    return optional(form) if len(present) < len(options) else form


def _finder(options: Sequence[Any]) -> Build:
    pairs = [(values.simplified(option), option) for option in options]

    def find(value: Any) -> Any:
        plain = values.simplified(value)
        for stored, option in pairs:
            if stored == plain:
                return option
        raise Misfit(f"is not one of {values.clip(repr(list(options)), 300)}")

    return find
