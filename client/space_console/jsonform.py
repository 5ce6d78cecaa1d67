"""Entries as JSON and back, with nothing lost.

Where a field's declaration says what a value is, it is written as plain text: "2027-01-02", "12.50". Elsewhere, a value
that JSON lacks is an object with one tag: {"$date": "2027-01-02"}.
"""

import math
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from space.wire.schema import Kind, Schema

_TEXTUAL: dict[str, type] = {
    "$bytes": bytes, "$date": date, "$datetime": datetime, "$decimal": Decimal, "$timedelta": timedelta, "$uuid": UUID,
}  # fmt: skip
_TAG_OF = {cls: tag for tag, cls in _TEXTUAL.items()}
_TAGS = {*_TEXTUAL, "$float", "$tuple", "$dict"}
_NATIVE = frozenset({type(None), bool, int, str})

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def is_declared(kind: Kind) -> bool:
    return kind.name != "any" and all(map(is_declared, [*kind.items, *(field.kind for field in kind.fields)]))


def tagged(value: Any, declared: bool = False) -> Any:
    """The form of a value that `encode` takes."""
    cls = type(value)
    if cls in _NATIVE:
        return value
    if cls is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if cls is list or cls is tuple:
        items = [tagged(item, declared) for item in value]
        return items if declared or cls is list else {"$tuple": items}
    if cls is not dict:
        return value if declared else {_TAG_OF[cls]: value}
    if all(type(key) is str for key in value) and not (len(value) == 1 and value.keys() <= _TAGS):
        return {key: tagged(item, declared) for key, item in value.items()}
    return {"$dict": [[tagged(key), tagged(item, declared)] for key, item in value.items()]}


def entry_encoder(schema: Schema | None) -> Callable[[dict[str, Any]], bytes]:
    declared = {field.name for field in (schema and schema.fields) or () if is_declared(field.kind)}

    def encode_entry(entry: dict[str, Any]) -> bytes:
        if len(entry) == 1 and entry.keys() <= _TAGS:
            return encode(tagged(entry))
        return encode(
            {name: item if type(item) in _NATIVE else tagged(item, name in declared) for name, item in entry.items()}
        )

    return encode_entry


def decode(text: str) -> Any:
    """Raises `ValueError`, with the end of a sentence about the text."""
    try:
        return _untagged(_decode(text)) if '"$' in text else _decode(text)
    except msgspec.DecodeError as error:
        raise ValueError(f"is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None


def _untagged(value: Any) -> Any:
    if type(value) is list:
        return list(map(_untagged, value))
    if type(value) is not dict:
        return value
    try:
        match list(value.items()) if len(value) == 1 else None:
            case [("$float", "nan" | "inf" | "-inf" as text)]:
                return float(text)
            case [("$tuple", list(items))]:
                return tuple(map(_untagged, items))
            case [("$dict", list(pairs))]:
                return dict(map(_untagged, pairs))
            case [(tag, str(text))] if tag in _TEXTUAL:
                return msgspec.convert(text, _TEXTUAL[tag])
    except (ValueError, TypeError, msgspec.ValidationError):
        pass  # Other programs use such keys for their own ends.
    return {key: _untagged(item) for key, item in value.items()}
