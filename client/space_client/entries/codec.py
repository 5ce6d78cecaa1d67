"""Instances of one class to rows and back. msgspec does the common case; Python does the rest and explains failures."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any
from uuid import UUID

import msgspec

from space.wire.codec import values
from space.wire.codec.conform import Conformer, Leniency, encode_row
from space.wire.codec.records import bulk_decoder, contains
from space.wire.codec.schema import BY_NAME, HINTS
from space.wire.errors import SchemaError
from space.wire.limits import ENTRY_BYTES
from space_client.entries.checks import run_checks
from space_client.entries.form import Build, Form, same
from space_client.entries.forms import FormFinder

_NEVER_FROM_TEXT = (bytes, datetime, date, timedelta, Decimal, UUID)


def row_encoder(name: str, form: Form) -> Callable[[Sequence[Any]], list[bytes]]:
    """Makes the function that checks instances of exactly one class, and gives their rows.

    msgspec checks each entry by converting it to a *checker*, a Struct whose fields have the members' guards.
    """

    def encode_carefully(entries: Sequence[Any]) -> list[bytes]:
        return [encode_row(name, form.write, entry) for entry in entries]

    if form.needs_write:
        return encode_carefully
    specs: list[Any] = [(field, member.guard or Any) for field, member in form.members]
    if with_hints := form.with_hints:
        specs.append(("__hints__", Any, msgspec.field(name=HINTS, default=msgspec.UNSET)))
    checker: Any = msgspec.defstruct(name, specs, gc=False)
    checkers = list[checker]
    textual = any(contains(member.kind, "bytes", "datetime", "date", "timedelta") for _, member in form.members)
    convert = _convert_textual if textual else _convert
    encode_record = _record_encoder(form)

    def encode(entries: Sequence[Any]) -> list[bytes]:
        try:
            if len(entries) == 1:
                longest = encode_record(convert(with_hints(entries[0]) if with_hints else entries[0], checker))
                rows = [longest]
            else:
                given = list(map(with_hints, entries)) if with_hints else entries
                longest = max(rows := list(map(encode_record, convert(given, checkers))), key=len, default=b"")
            if len(longest) <= ENTRY_BYTES:
                return rows
        except values.MALFORMED:
            pass
        return encode_carefully(entries)  # Python may yet accept them, or else says better why not.

    return encode


def _record_encoder(form: Form) -> Callable[[Any], bytes]:
    """The encoder of a checker's instance, whose fields without a guard have yet to be checked."""
    has_floats = any(member.guard and contains(member.kind, "float") for _, member in form.members)
    encode = values.encode_without_decimals if has_floats else values.encode_packable

    def writer(member: Form) -> Conformer:
        if has_floats and contains(member.kind, "decimal", "class"):
            return lambda value: msgspec.Raw(values.encode_packable(member.write(value)))
        return member.write

    unguarded = [(field, writer(member)) for field, member in form.members if not member.guard]

    def write_and_encode(record: Any) -> bytes:
        for field, write in unguarded:
            setattr(record, field, write(getattr(record, field)))
        return encode(record)

    return write_and_encode if unguarded else encode


def _convert(value: Any, checker: Any) -> Any:
    return msgspec.convert(value, checker, from_attributes=True)


def _convert_textual(value: Any, checker: Any) -> Any:
    """As `_convert`, refusing text for dates and bytes. The extra keyword costs as much as encoding a lone entry."""
    return msgspec.convert(value, checker, from_attributes=True, builtin_types=_NEVER_FROM_TEXT)


def row_decoder(name: str, cls: type, form: Form, checked: bool) -> Callable[[Sequence[bytes]], list[Any]]:
    """Makes the function that gives an instance for each row, or raises `SchemaError` if the class refuses any."""
    decode_records, build = bulk_decoder(form.wire), form.build or same

    def check_and_build(record: Any) -> Any:
        if record.hints == BY_NAME:
            spare = build(deepcopy(record))
            form.write(spare)  # for its constraints
            run_checks(spare)
        return build(record)

    make = check_and_build if checked else build
    # Not `map`, which would take a StopIteration from the class's code for the end of the rows.
    careful = partial(_explained, name, lambda rows: [make(record) for record in decode_records(rows)])

    def decode(rows: Sequence[bytes]) -> Any:
        try:
            return direct(rows)
        except Exception:  # perhaps only a null that stands for a factory's value, or a tightened constraint
            return careful(rows)

    if form.direct:
        with suppress(TypeError, NameError, NotImplementedError):  # an annotation that msgspec does not take
            direct = bulk_decoder(cls)
            return decode
    return careful


def from_packed(packed: bytes, annotation: Any) -> Any:
    """A job's packed result as a value of the annotated type, such as a class or a list of them."""
    return _explained("the result", _result_reader(annotation), values.unpack(packed, "the result"))


@lru_cache(maxsize=256)
def _result_reader(annotation: Any) -> Build:
    return FormFinder("the result", tagged=True).form(annotation).reader(Leniency(partial=True, factories=True))


def _explained(name: str, read: Callable[[Any], Any], stored: Any) -> Any:
    """Read a stored value. Whatever the class's own code raises becomes a `SchemaError`."""
    try:
        return read(stored)
    except values.Misfit as misfit:
        raise misfit.error(name) from misfit
    except Exception as error:
        cause = values.clip(f"{type(error).__name__}: {error}", 1000)
        raise SchemaError(f"{name} cannot read a stored value: {cause}") from error
