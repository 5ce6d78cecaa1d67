"""Plain data that keeps its types without a schema: parameters, results, untyped fields and rows of open types.

It is msgpack, with an extension code for each type that msgpack would lose. A datetime comes back in UTC.
"""

import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import UUID

from msgspec import UNSET, MsgspecError, Struct, msgpack
from msgspec.msgpack import Ext

from space.wire.codec.text_types import text_form
from space.wire.errors import SchemaError
from space.wire.limits import ENTRY_DEPTH, INT_MAX, INT_MIN

TUPLE, DATE, TIMEDELTA, DECIMAL, UUID_CODE = range(1, 6)
NIL = msgpack.encode(None)

_AS_THEY_ARE = frozenset({type(None), bool, float, str, bytes})
_PLAIN = _AS_THEY_ARE | {int, datetime, date, timedelta, Decimal, UUID, list, tuple, dict}
_TOO_DEEP = f"is nested more than {ENTRY_DEPTH} levels deep, or contains itself; flatten it"
NOT_UNICODE = "holds text with a lone surrogate, which is not valid Unicode; store it as bytes"
_TOO_WIDE = "is an integer beyond 64 bits; store it as a str or a Decimal"


class Misfit(Exception):
    """Raised for a value that cannot be stored, and collects the path to that value as it propagates."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path

    def inside(self, step: str) -> "Misfit":
        self.path = step + self.path
        return self

    def error(self, root: str) -> SchemaError:
        return SchemaError(f"{root}{clip(self.path, 300)} {self.problem}")


MALFORMED = (Misfit, MsgspecError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError)
"""What decoding untrusted bytes can raise."""


def clip(text: str, chars: int = 60) -> str:
    return text if len(text) <= chars else text[:chars] + "..."


def key_step(key: object) -> str:
    return f"[{clip(repr(key))}]" if isinstance(key, str) else f"[{type(key).__name__} key]"


@lru_cache(maxsize=1024)
def field_names(cls: type) -> tuple[str, ...] | None:
    """The fields of a dataclass, Struct, attrs class or pydantic model; None for any other class."""
    if issubclass(cls, Struct):
        return cls.__struct_fields__
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if (attributes := getattr(cls, "__attrs_attrs__", None)) is not None:
        return tuple(attribute.name for attribute in attributes)
    if hasattr(cls, "__pydantic_validator__"):
        return tuple(getattr(cls, "model_fields", ()))
    return None


def fields_of(value: object) -> dict[str, Any] | None:
    """The fields of an instance of an entry-like class; None for any other value."""
    cls: type = type(value)
    names = field_names(cls)
    if names is None:
        return None
    try:
        return {name: getattr(value, name) for name in names}
    except AttributeError as error:
        raise Misfit("has no value; set it before writing", f".{error.name}") from None


_BASES: tuple[tuple[type | tuple[type, ...], Callable[[Any], Any]], ...] = (
    (int, int.__int__),
    (float, float.__float__),
    (str, str.__str__),
    ((bytes, bytearray, memoryview), bytes),
    (datetime, lambda value: datetime.combine(value.date(), value.timetz())),
    (date, lambda value: date(value.year, value.month, value.day)),
    (timedelta, lambda value: timedelta(value.days, value.seconds, value.microseconds)),
    (Decimal, Decimal),
    (UUID, lambda value: UUID(int=value.int)),
    (list, list),
    (tuple, tuple),
    (dict, dict),
)


def simplified(value: Any) -> Any:
    """The plain value that an enum member, a NumPy scalar or an instance of a subclass stands for; else the value."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Enum):
        return simplified(value.value)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        # At nanosecond precision these two would give a bare integer.
        if isinstance(value, numpy.datetime64 | numpy.timedelta64) and isinstance(value.item(), int):
            return value.astype(f"{value.dtype.char}8[us]").item()
        return value.item()
    for base, plain in _BASES:
        if isinstance(value, base):
            return plain(value)
    return value


Simplifier = Callable[[Any], Any]
"""Gives the plain value that is stored for a value of another type, or else that value itself."""


def exactly(value: Any) -> Any:
    """As `simplified`, but refuses a value that would not be read back equal without an annotation."""
    plain = simplified(value)
    if (isinstance(value, Enum) and plain != value) or type(plain) not in _PLAIN:
        raise Misfit(
            f"is of type {type(value).__name__}, which an untyped field cannot give back; "
            "declare that type, or store a plain value such as a str, a list or a dict"
        )
    return plain


def with_classes(value: Any) -> Any:
    """As `simplified`, and an instance of an entry-like class is a dict."""
    plain = simplified(value)
    return plain if type(plain) in _PLAIN or (fields := fields_of(value)) is None else fields


def as_declared(value: Any) -> Any:
    """What a field that is declared with the value's own type would hold."""
    cls: type = type(value)
    if (plain := with_classes(value)) is not value:
        if field_names(cls) is None:
            return plain
        extra = getattr(value, "__pydantic_extra__", None) or {}
        return {name: item for name, item in plain.items() if item is not UNSET} | extra
    if text := text_form(cls):
        return text.format(value)
    if isinstance(value, Set | deque):
        return in_stable_order(value)
    if is_secret(cls):
        return as_declared(value.get_secret_value())
    return dict(value) if isinstance(value, Mapping) else value


def with_tags(value: Any) -> Any:
    """As `as_declared`, and a tagged Struct has its tag, by which a union finds its class again."""
    plain = as_declared(value)
    if isinstance(value, Struct) and (config := value.__struct_config__).tag is not None:
        return {config.tag_field: config.tag} | plain
    return plain


def is_secret(cls: type) -> bool:
    return hasattr(cls, "get_secret_value") and any(base.__module__ == "pydantic.types" for base in cls.__mro__)


def in_stable_order(items: Iterable[Any]) -> list[Any]:
    """The items as a list. A set's own order differs between processes, so a set is sorted."""
    if not isinstance(items, Set):
        return list(items)
    try:
        return sorted(items)
    except (TypeError, ArithmeticError):
        return sorted(items, key=repr)


def checked_int(value: int) -> int:
    if INT_MIN <= value <= INT_MAX:
        return value
    raise Misfit(_TOO_WIDE)


def checked_datetime(value: datetime) -> datetime:
    if value.utcoffset() is None:
        raise Misfit("is a naive datetime; give it a time zone, as in datetime.now(UTC) or .replace(tzinfo=UTC)")
    try:
        return value.astimezone(UTC)
    except OverflowError:
        raise Misfit("lies outside the years 1 to 9999 in UTC; use a nearer time") from None


def checked_decimal(value: Decimal) -> Decimal:
    if value.is_snan():
        raise Misfit("is a signalling NaN, which cannot be compared; use Decimal('NaN')")
    return value


def packable(value: Any, depth: int = 0, simplify: Simplifier = with_classes) -> Any:
    """The form of a value that msgspec encodes as packed data. `depth` counts the containers around it."""
    cls = type(value)
    if cls in _AS_THEY_ARE:
        return value
    if cls is int:
        return checked_int(value)
    if cls is list:
        return _packable_list(value, depth + 1, simplify)
    if cls is dict:
        return _packable_dict(value, depth + 1, simplify)
    if cls is tuple:
        return packable_tuple(_packable_list(value, depth + 1, simplify))
    if cls is datetime:
        return checked_datetime(value)
    if cls is date:
        return _Extension(DATE, _encode(value))
    if cls is timedelta:
        return _Extension(TIMEDELTA, _encode(value))
    if cls is Decimal:
        return _Extension(DECIMAL, _encode(checked_decimal(value)))
    if cls is UUID:
        return _Extension(UUID_CODE, _encode(value.bytes))
    if type(plain := simplify(value)) in _PLAIN:
        return packable(plain, depth, simplify)
    raise Misfit(
        f"is of type {cls.__name__}, which cannot be stored; use None, bool, int, float, str, bytes, datetime, date, "
        f"timedelta, Decimal, UUID, list, tuple or dict{'' if simplify is simplified else ', or a dataclass of those'}"
    )


def packable_tuple(packable_items: list[Any]) -> Any:
    return _Extension(TUPLE, _encode(packable_items))


def packable_key(key: Any, depth: int, simplify: Simplifier = with_classes) -> Any:
    if type(key) is int:
        return checked_int(key)

    def hashable(value: Any) -> Any:
        if type(plain := simplify(value)) in (list, dict):
            raise Misfit(f"is of type {type(value).__name__}, which cannot be stored as a key; use a str or a tuple")
        return plain

    return packable(key, depth, hashable)


class _Extension:
    """An `Ext` that can be a dict's key."""

    __slots__ = ("ext",)

    def __init__(self, code: int, data: bytes) -> None:
        self.ext = Ext(code, data)


def _enc_hook(value: Any) -> Ext:
    if isinstance(value, _Extension):
        return value.ext
    raise TypeError(f"{type(value).__name__} is not packable")


def _refuse_decimal(value: Decimal) -> Any:
    raise TypeError("no Decimal is expected here")


encode_packable = _encode = msgpack.Encoder(enc_hook=_enc_hook).encode
encode_without_decimals = msgpack.Encoder(enc_hook=_enc_hook, decimal_format=_refuse_decimal).encode


def _packable_list(items: Iterable[Any], depth: int, simplify: Simplifier) -> list[Any]:
    if depth > ENTRY_DEPTH:
        raise Misfit(_TOO_DEEP)
    result = []
    try:
        for item in items:
            cls = type(item)
            if cls in _AS_THEY_ARE or (cls is int and INT_MIN <= item <= INT_MAX):
                result.append(item)
            else:
                result.append(packable(item, depth, simplify))
    except Misfit as misfit:
        raise misfit.inside(f"[{len(result)}]") from None
    return result


def _packable_dict(items: dict[Any, Any], depth: int, simplify: Simplifier) -> dict[Any, Any]:
    if depth > ENTRY_DEPTH:
        raise Misfit(_TOO_DEEP)
    result = {}
    try:
        for key, item in items.items():
            cls = type(item)
            if cls not in _AS_THEY_ARE and not (cls is int and INT_MIN <= item <= INT_MAX):
                item = packable(item, depth, simplify)
            result[key if type(key) is str else packable_key(key, depth, simplify)] = item
    except Misfit as misfit:
        raise misfit.inside(key_step(key)) from None
    return result


def pack(value: Any, classes: bool = True, what: str = "the value", simplify: Simplifier = as_declared) -> bytes:
    """Encode plain data. Without `classes`, only what `simplified` takes is accepted. Errors begin with `what`."""
    try:
        return _encode(packable(value, 0, simplify if classes else simplified))
    except Misfit as misfit:
        raise misfit.error(what) from None
    except UnicodeEncodeError:
        raise SchemaError(f"{what} {NOT_UNICODE}") from None


def ext_hook(code: int, data: memoryview) -> Any:
    """Gives a msgspec decoder the extension types."""
    if code not in _EXTENSIONS:
        raise ValueError(f"unknown msgpack extension {code}")
    return _EXTENSIONS[code](data)


_decode_decimal = msgpack.Decoder(Decimal).decode
_EXTENSIONS: dict[int, Callable[[memoryview], Any]] = {
    TUPLE: msgpack.Decoder(tuple, ext_hook=ext_hook).decode,
    DATE: msgpack.Decoder(date).decode,
    TIMEDELTA: msgpack.Decoder(timedelta).decode,
    DECIMAL: lambda data: checked_decimal(_decode_decimal(data)),
    UUID_CODE: msgpack.Decoder(UUID).decode,
}
_decode = msgpack.Decoder(ext_hook=ext_hook).decode


def audit(value: Any, depth: int = 0) -> None:
    """Refuse what msgpack can carry but `pack` would not have written."""
    cls = type(value)
    if cls is int:
        checked_int(value)
    elif cls is Decimal:
        checked_decimal(value)
    elif cls is dict or cls is list or cls is tuple:
        if depth >= ENTRY_DEPTH:
            raise Misfit(_TOO_DEEP)
        for key, item in value.items() if cls is dict else enumerate(value):
            try:
                if cls is dict and type(key) is not str:
                    audit(key, depth + 1)
                if type(item) not in _AS_THEY_ARE:
                    audit(item, depth + 1)
            except Misfit as misfit:
                raise misfit.inside(key_step(key) if cls is dict else f"[{key}]") from None


_CONTAINER_BYTES = {*range(0x80, 0xA0), *range(0xDC, 0xE0)}
_UINT64_BYTE = 0xCF
_OTHER_BYTES = bytes(byte for byte in range(256) if byte not in _CONTAINER_BYTES)


def unpack(data: bytes, what: str = "the value") -> Any:
    """Decode what `pack` wrote. Safe for untrusted bytes."""
    try:
        value = _decode(data)
        if type(value) in _AS_THEY_ARE:
            return value
        # Most data shows by its bytes alone that it has no wide integer and too few containers to be too deep.
        if _UINT64_BYTE in data or (len(data) > ENTRY_DEPTH and len(data.translate(None, _OTHER_BYTES)) > ENTRY_DEPTH):
            audit(value)
    except Misfit as misfit:
        raise misfit.error(what) from None
    except RecursionError:
        raise SchemaError(f"{what} {_TOO_DEEP}") from None
    except MALFORMED as error:
        raise SchemaError(f"{what} is malformed: {clip(str(error), 200)}") from None
    return value
