"""Instances of one class to rows and back. msgspec does the common case; Python does the rest and explains failures."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from space.wire import values
from space.wire.conform import Leniency, conformer, encode_row
from space.wire.errors import SchemaError
from space.wire.limits import ENTRY_BYTES
from space.wire.records import bulk_decoder, contains
from space_client.entries.forms import Form

_NEVER_FROM_TEXT = (bytes, datetime, date, timedelta, Decimal, UUID)


def row_encoder(name: str, form: Form) -> Callable[[Sequence[Any]], list[bytes]]:
    """`form` is one for writing."""
    # msgspec would take a float for a Decimal and bytes for a UUID.
    guards = {
        field: None if contains(member.kind, "decimal", "uuid") else member.guard for field, member in form.members
    }
    unguarded = [(field, conformer(member.kind, Leniency(), 1)) for field, member in form.members if not guards[field]]
    mirror: Any = msgspec.defstruct(name, [(field, guard or Any) for field, guard in guards.items()], gc=False)
    mirrors = list[mirror]
    textual = any(contains(member.kind, "bytes", "datetime", "date", "timedelta") for _, member in form.members)
    mirrored = _convert_textual if textual else _convert
    conform = conformer(form.kind, Leniency())
    read_back = _form_decoder(form) if form.narrower else None

    def conform_and_encode(record: Any) -> bytes:
        for field, conform_field in unguarded:
            setattr(record, field, conform_field(getattr(record, field)))
        return values.encode_packable(record)

    encode_record = conform_and_encode if unguarded else values.encode_packable

    def encode(entries: Sequence[Any]) -> list[bytes]:
        try:
            if len(entries) == 1:
                rows = [encode_record(mirrored(entries[0], mirror))]
            else:
                rows = list(map(encode_record, mirrored(entries, mirrors)))
            if len(rows[0] if len(rows) == 1 else max(rows, key=len, default=b"")) > ENTRY_BYTES:
                raise OverflowError
        except values.MALFORMED:
            rows = [encode_row(name, conform, entry) for entry in entries]
        if read_back:
            try:
                read_back(rows)
            except values.MALFORMED as error:
                raise SchemaError(f"a value does not fit its annotation in {name}: {error}") from None
        return rows

    return encode


def _convert(value: Any, mirror: Any) -> Any:
    return msgspec.convert(value, mirror, from_attributes=True)


def _convert_textual(value: Any, mirror: Any) -> Any:
    """Apart, since one more keyword costs a lone entry as much as encoding it."""
    return msgspec.convert(value, mirror, from_attributes=True, builtin_types=_NEVER_FROM_TEXT)


def row_decoder(name: str, cls: type, form: Form) -> Callable[[Sequence[bytes]], list[Any]]:
    careful = partial(_decode_carefully, name, _form_decoder(form))
    direct = None
    if form.direct:
        with suppress(TypeError, NameError, NotImplementedError):  # an annotation that msgspec does not take
            direct = bulk_decoder(cls)
    if direct is None:
        return careful

    def decode(rows: Sequence[bytes]) -> list[Any]:
        try:
            return direct(rows)
        except Exception:  # perhaps only a null that stands for a factory's value
            return careful(rows)

    return decode


def _form_decoder(form: Form) -> Callable[[Sequence[bytes]], list[Any]]:
    decode, build = bulk_decoder(form.wire), form.build
    return decode if build is None else lambda rows: list(map(build, decode(rows)))


def _decode_carefully(name: str, decode: Callable[[Sequence[bytes]], list[Any]], rows: Sequence[bytes]) -> list[Any]:
    try:
        return decode(rows)
    except Exception as error:  # the class's validators may raise anything
        reason = values.clip(f"{type(error).__name__}: {error}", 1000)
        raise SchemaError(f"{name} cannot read a stored value: {reason}") from error


def value_decoder(name: str, form: Form) -> Callable[[bytes], Any]:
    """Reads packed data as an annotation's type."""
    conform, decode = conformer(form.kind, Leniency()), _form_decoder(form)

    def from_packed(packed: bytes) -> Any:
        try:
            typed = values.encode_packable(conform(values.unpack(packed, name)))
        except values.Misfit as misfit:
            raise misfit.error(name) from None
        return _decode_carefully(name, decode, [typed])[0]

    return from_packed
