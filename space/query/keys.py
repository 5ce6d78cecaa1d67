"""Keys: hashable stand-ins for values, in the order that queries and indexes share.

A typed scalar is its own key. A dynamic value's key is (rank of its kind, value). Null is `NULL`, after all of them.
"""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from operator import neg
from typing import Any, Final
from uuid import UUID

from msgspec import Struct

Key = Any
Record = Any
Getter = Callable[[Record], Any]
Predicate = Callable[[Record], bool]


class _Last:
    """A sentinel above every real key. Real keys cannot compare with it, so Python uses its reflected methods."""

    __slots__ = ("_height", "_name")

    def __init__(self, name: str, height: int) -> None:
        self._name = name
        self._height = height

    def __lt__(self, other: object) -> bool:
        return type(other) is _Last and self._height < other._height

    def __le__(self, other: object) -> bool:
        return type(other) is _Last and self._height <= other._height

    def __gt__(self, other: object) -> bool:
        return type(other) is not _Last or self._height > other._height

    def __ge__(self, other: object) -> bool:
        return type(other) is not _Last or self._height >= other._height

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> str:
        return self._name


NULL: Final = _Last("NULL", 0)
TOP: Final = _Last("TOP", 1)

# The kinds that text can stand for are neighbours, so that one range of keys covers a comparison with text.
RANKS: Final[dict[type, int]] = {
    bool: 0, int: 1, float: 1, Decimal: 1, timedelta: 2, date: 3, datetime: 4, str: 5, UUID: 6, bytes: 7,
}  # fmt: skip
CONTAINERS: Final = (list, tuple, dict, Struct)


def present(value: Any) -> Any:
    """The value as a query sees it: None in place of NaN."""
    if type(value) is float:
        return value if value == value else None
    return None if type(value) is Decimal and value.is_nan() else value


def dynamic_key(value: Any) -> Key:
    rank = RANKS.get(type(value))
    return NULL if rank is None or (rank == 1 and present(value) is None) else (rank, value)


def plain(value: Any) -> Any:
    """A copy in which nested records are dicts under their fields' real names."""
    if not isinstance(value, CONTAINERS):
        return value
    if isinstance(value, Struct):
        return {_field_name(name): plain(getattr(value, name)) for name in value.__struct_fields__}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value))


def _field_name(attribute: str) -> str:
    return attribute[2:] if attribute.startswith("f_") else bytes.fromhex(attribute[2:]).decode()


def identity_of(value: Any) -> Key:
    """Like `dynamic_key`, but lists and dicts are told apart too. These keys are hashable and have no order."""
    if not isinstance(value, CONTAINERS):
        return dynamic_key(value)
    if isinstance(value, Struct):
        value = plain(value)
    if isinstance(value, dict):
        return frozenset(zip(map(identity_of, value), map(identity_of, value.values())))
    return ("list", *map(identity_of, value))


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FLIPPED = bytes(max(0, 0xFE - byte) for byte in range(256))


def _reversed_text(text: str) -> bytes:
    # UTF-8 keeps the order of characters and never uses 0xFF, which is left to put a prefix after its extensions.
    return text.encode("utf-8", "surrogatepass").translate(_FLIPPED) + b"\xff"


REVERSALS: Final[dict[type, Callable[[Any], Key]]] = {
    bool: neg,
    int: neg,
    float: neg,
    Decimal: Decimal.copy_negate,
    timedelta: lambda span: (-span.days, -span.seconds, -span.microseconds),
    date: lambda day: -day.toordinal(),
    datetime: lambda moment: _EPOCH - moment,
    str: _reversed_text,
    UUID: lambda uuid: -uuid.int,
    bytes: lambda data: _reversed_text(data.hex()),
}
"""For each type, a key that sorts the other way. All are built-in values, so comparing them calls no Python code."""
