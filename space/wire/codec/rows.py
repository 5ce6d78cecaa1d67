"""Rows: entries as msgpack maps from field name to value.

A typed value has msgspec's own encoding, so that one msgspec call decodes a batch. Untyped fields, and the rows of open
types, are packed data (`values.py`). A *record* is a decoded row: a Struct that keeps each field under
`schema.attribute(name)`, or a dict for an open type.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from math import inf
from typing import Any

from msgspec import Raw, msgpack

from space.wire.codec import values
from space.wire.codec.conform import (
    Conformer,
    Leniency,
    conformer,
    default_bytes,
    default_guard,
    encode_row,
    too_large,
)
from space.wire.codec.grafting import Grafter
from space.wire.codec.records import Use, bulk_decoder, dict_maker, record_type
from space.wire.codec.schema import ANY, BY_NAME, HINTS, Kind, Schema, has_classes
from space.wire.errors import SchemaError, TooLarge
from space.wire.limits import COMMIT_BYTES, ENTRY_BYTES, MIB

RowsDecoder = Callable[[Sequence[bytes]], list[Any]]

split_row: Callable[[bytes], dict[str, Any]] = msgpack.Decoder(dict[str, Raw]).decode
"""A row's fields, still encoded and not copied."""
_DECODERS_KEPT = 256
_SIMPLE_KINDS = frozenset({"bool", "int", "float", "str", "date", "datetime"})
"""What msgspec accepts for these, a conformer accepts too, and with the same result."""


class RowCodec:
    """Reads and writes the rows of one valid schema. Each part is built when it is first used.

    Keep this class uncompiled: under mypyc a `cached_property` is built again at each use.
    """

    def __init__(self, schema: Schema, merged: Schema | None = None) -> None:
        """`merged` is the stored type, if `schema` is one version of it."""
        self._grafter = Grafter(schema, merged or schema)
        self.schema = schema
        self._open = schema.fields is None
        self._fields = schema.fields or ()
        self._kind = Kind("class", fields=self._fields)
        self._kinds = {field.name: field.kind for field in self._fields}
        self._decoders: dict[frozenset[str], RowsDecoder] = {}

    # Reading

    def check(self, rows: Sequence[bytes], total: float = inf) -> list[Any]:
        """The records of untrusted rows. A row that passes can be decoded under any schema merged from this one.

        `total` is their size together, if that is known.
        """
        if total > ENTRY_BYTES and rows and len(longest := max(rows, key=len)) > ENTRY_BYTES:
            raise too_large(self.schema.name, longest)
        try:
            return [self._check_one(rows[0])] if len(rows) == 1 else list(map(self._check_one, rows))
        except values.MALFORMED:
            return self._check_hinted(rows)

    def _check_hinted(self, rows: Sequence[bytes]) -> list[Any]:
        """As `check`, for rows whose nested classes may have hints. The records come without the hints."""
        for row in rows:
            try:
                self._check_one_hinted(row)
            except values.MALFORMED as error:
                name = self.schema.name
                self.from_dicts([values.unpack(row, name)])  # These slower checks raise an error that says better why.
                raise SchemaError(f"an entry does not fit {name}: {values.clip(str(error), 500)}") from None
        return self.decode(rows)

    def check_defaults(self, rows: Sequence[bytes]) -> None:
        """Refuse untrusted rows that leave so much to the defaults of nested classes that they pass the limits."""
        if (guard := self._default_guard) is None:
            return
        growth = 1 + self._default_bytes  # a class takes at least a byte
        longest = max(rows, key=len)
        if len(longest) * growth <= ENTRY_BYTES and sum(map(len, rows)) * growth <= COMMIT_BYTES:
            return
        if len(longest) > ENTRY_BYTES:
            raise too_large(self.schema.name, longest)
        total = 0
        for row in rows:
            if (total := total + guard(values.unpack(row, self.schema.name), len(row))) > COMMIT_BYTES:
                raise commit_too_large()

    @cached_property
    def decode(self) -> RowsDecoder:
        """The records of stored rows. An absent field takes its default, or None."""
        return bulk_decoder(dict if self._open else record_type(self._fields, Use.DECODE))

    def decoder(self, fields: frozenset[str]) -> RowsDecoder:
        """Like `decode`, but the records may have only these fields."""
        if (decoder := self._decoders.get(fields)) is None:
            wanted = [field for field in self._fields if field.name in fields]
            whole = len(wanted) == len(self._fields)
            decoder = self.decode if whole else bulk_decoder(record_type(wanted, Use.DECODE))
            if len(self._decoders) >= _DECODERS_KEPT:
                self._decoders.clear()
            self._decoders[fields] = decoder
        return decoder

    def why_unreadable(self, row: bytes) -> str | None:
        """Why a class with exactly this schema could not read a stored row, if it could not."""
        try:
            self._read_one(row)
        except values.MALFORMED as error:
            return values.clip(str(error), 500)
        return None

    def to_dicts(self, rows: Sequence[bytes]) -> list[dict[str, Any]]:
        records = self.decode(rows)
        return list(map(self._as_dict, records)) if self._as_dict else records

    # Writing

    def from_plain(self, rows: Sequence[bytes]) -> list[bytes]:
        """Valid rows from untrusted packed dicts. Defaults are filled in, and text takes the type of its field."""
        if self._open:
            self.check(rows)
            return list(rows)
        rows = self._typed(rows)
        if not self.schema.checked:
            return rows
        return [encode_row(self.schema.name, _unchanged, split_row(row) | {HINTS: BY_NAME}) for row in rows]

    def _typed(self, rows: Sequence[bytes]) -> list[bytes]:
        name = self.schema.name
        if rows and len(longest := max(rows, key=len)) > 2 * ENTRY_BYTES:  # base64 shrinks, but not by half
            raise too_large(name, longest)
        if (decode_simple := self._decode_simple) and len(rows) * self._default_bytes <= COMMIT_BYTES:
            with suppress(*values.MALFORMED):  # The conformer may yet accept it, or else says better why not.
                conformed = list(map(values.encode_packable, map(decode_simple, rows)))
                if any(kind.name == "datetime" for kind in self._kinds.values()):
                    self.decode(conformed)  # Text with an offset can name a time that UTC lacks.
                if max(map(len, conformed)) <= ENTRY_BYTES:
                    return conformed
        return self._encode_all(self._conform_plain, map(partial(values.unpack, what=name), rows))

    def from_dicts(self, dicts: Iterable[dict[str, Any]]) -> list[bytes]:
        """The inverse of `to_dicts`, with the checks of `from_plain`."""
        if self._open:
            return self._encode_all(lambda fields: values.packable(_named_fields(fields)), dicts)
        return self._encode_all(conformer(self._kind, Leniency(text=True, keep_ints=True)), dicts)

    def keep_unknown(self, old_row: bytes, new_row: bytes) -> bytes:
        """`new_row`, with the fields of `old_row` that this schema does not know."""
        if self._open:
            return new_row
        merged = split_row(new_row)
        for name, old in split_row(old_row).items():
            if (kind := self._kinds.get(name)) is None:
                if name != HINTS:
                    merged.setdefault(name, old)
            elif name in merged and has_classes(kind):
                merged[name] = self._grafter.grafted(name, kind, bytes(old), bytes(merged[name]))
        return encode_row(self.schema.name, _unchanged, merged)

    def with_field(self, row: bytes, name: str, value: Any) -> bytes:
        conform = conformer(self._kinds.get(name, ANY), Leniency(), 1)
        fields = split_row(row)
        try:
            fields[name] = conform(value)
        except values.Misfit as misfit:
            raise misfit.error(f"{self.schema.name}.{name}") from None
        return encode_row(self.schema.name, _unchanged, fields)

    # Parts

    def _encode_all(self, conform: Conformer, dicts: Iterable[Any]) -> list[bytes]:
        """Encode rows, stopping at the limits: defaults and edits can make them far larger than their call."""
        name, guard = self.schema.name, self._default_guard
        rows, total = [], 0
        for fields in dicts:
            if guard is not None:
                guard(fields, 0)
            rows.append(encode_row(name, conform, fields))
            if (total := total + len(rows[-1])) > COMMIT_BYTES:
                raise commit_too_large()
        return rows

    @cached_property
    def _default_bytes(self) -> int:
        return default_bytes(self._kind)

    @cached_property
    def _default_guard(self) -> Callable[[Any, int], int] | None:
        return default_guard(self.schema.name, self._kind)

    @cached_property
    def _check_one(self) -> Callable[[bytes], Any]:
        if self._open:
            return lambda row: _named_fields(values.unpack(row, self.schema.name))
        return msgpack.Decoder(record_type(self._fields, Use.CHECK), ext_hook=values.ext_hook).decode

    @cached_property
    def _check_one_hinted(self) -> Callable[[bytes], Any]:
        if self._open:
            return self._check_one
        return msgpack.Decoder(record_type(self._fields, Use.CHECK_HINTED), ext_hook=values.ext_hook).decode

    @cached_property
    def _decode_simple(self) -> Callable[[bytes], Any] | None:
        if not all(kind.name in _SIMPLE_KINDS for kind in self._kinds.values()):
            return None
        return msgpack.Decoder(record_type(self._fields, Use.CONFORM)).decode

    @cached_property
    def _read_one(self) -> Callable[[bytes], Any]:
        return msgpack.Decoder(record_type(self._fields, Use.READ), ext_hook=values.ext_hook).decode

    @cached_property
    def _as_dict(self) -> Callable[[Any], Any] | None:
        return None if self._open else dict_maker(self._kind)

    @cached_property
    def _conform_plain(self) -> Conformer:
        return conformer(self._kind, Leniency(text=True))


def overlay(fields: dict[str, Any], names: Iterable[str], changed: dict[str, Any]) -> dict[str, Any]:
    """Give a split row's named fields their changed values. One that has none is removed."""
    for name in names:
        if name in changed:
            fields[name] = changed[name]
        else:
            fields.pop(name, None)
    return fields


def total_bytes(rows: Sequence[bytes]) -> int:
    return len(rows[0]) if len(rows) == 1 else sum(map(len, rows))


@lru_cache(maxsize=1024)
def codec_for(encoded_schema: bytes) -> RowCodec:
    return RowCodec(msgpack.decode(encoded_schema, type=Schema))


def commit_too_large() -> TooLarge:
    """The error for a commit that is past `limits.COMMIT_BYTES`, wherever that is found out."""
    return TooLarge(f"one commit holds at most {COMMIT_BYTES // MIB} MiB of entries; split it")


def _unchanged(value: Any) -> Any:
    return value


def _named_fields(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise values.Misfit(f"takes a dict of fields, not {type(value).__name__}")
    for name in value:
        if not isinstance(name, str):
            raise values.Misfit(f"has a field whose name is of type {type(name).__name__}; name fields with text")
    return value
