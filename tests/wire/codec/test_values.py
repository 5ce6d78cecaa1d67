"""Packed data keeps its types, and untrusted bytes give only our errors."""

import enum
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import msgspec
import numpy as np
import pytest

from space.wire.codec.values import DECIMAL, TUPLE, pack, unpack
from space.wire.errors import SchemaError
from space.wire.limits import ENTRY_DEPTH

SCALARS = [
    None, True, 0, -(2**63), 2**63 - 1, 1.5, float("inf"), "", "é", b"\xcf", datetime(2027, 1, 2, 3, 4, 5, 6, UTC),
    datetime.min.replace(tzinfo=UTC), date.max, timedelta.min, timedelta.max, Decimal("-1.50"), UUID(int=9),
]  # fmt: skip


def random_value(rng, depth=0):
    size = rng.randrange(4)
    match rng.randrange(6) if depth < 4 else None:
        case 0:
            return [random_value(rng, depth + 1) for _ in range(size)]
        case 1:
            return tuple(random_value(rng, depth + 1) for _ in range(size))
        case 2:
            return {rng.choice([*SCALARS, (1, (date.min,))]): random_value(rng, depth + 1) for _ in range(size)}
    return rng.choice(SCALARS)


def nested(depth, wrap):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


def test_values_keep_their_types():
    rng = random.Random(1)
    for _ in range(3000):
        value = random_value(rng)
        assert repr(unpack(pack(value))) == repr(value)


def test_damaged_bytes_are_refused_or_can_be_packed_again():
    rng = random.Random(2)
    refused = 0
    for _ in range(20000):
        data = bytearray(pack(random_value(rng)))
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            value = unpack(bytes(data))
        except SchemaError:
            refused += 1
        else:
            pack(value)
    assert 2000 < refused < 18000


def test_enums_numpy_scalars_and_instances_become_plain():
    @dataclass
    class Point:
        x: int

    level = enum.IntEnum("Level", "LOW").LOW
    assert repr(unpack(pack([level, np.float64(2), np.bool_(1), Point(1)]))) == "[1, 2.0, True, {'x': 1}]"
    with pytest.raises(SchemaError, match=r"the value\[0\] is of type Point"):
        pack([Point(1)], classes=False)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [datetime(2027, 1, 2)]}, r"\['a'\]\[0\] is a naive datetime"),
        (datetime.min.replace(tzinfo=timezone(timedelta(hours=1))), "years 1 to 9999"),
        ([2**63], "64 bits"),
        (range(2), "type range"),
        (np.complex64(1), "cannot be stored"),
        ("\ud800", "surrogate"),
    ],
)
def test_what_cannot_be_packed_is_named(value, message):
    with pytest.raises(SchemaError, match=message):
        pack(value)


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: (inner,), lambda inner: {"k": inner}])
def test_depth_is_limited(wrap):
    assert unpack(pack(nested(ENTRY_DEPTH, wrap))) == nested(ENTRY_DEPTH, wrap)
    with pytest.raises(SchemaError, match="levels deep"):
        pack(nested(ENTRY_DEPTH + 1, wrap))


@pytest.mark.parametrize(
    "data",
    [
        b"\x91" * (ENTRY_DEPTH + 1) + b"\x00",
        b"\x91" * 100_000 + b"\x00",
        nested(3000, lambda inner: msgspec.msgpack.encode(msgspec.msgpack.Ext(TUPLE, b"\x91" + (inner or b"\x00")))),
        msgspec.msgpack.encode(2**63),
        msgspec.msgpack.encode(msgspec.msgpack.Ext(DECIMAL, pack("sNaN"))),
        b"\xdd\xff\xff\xff\xff",
        b"",
    ],
    ids=range(7),
)
def test_bytes_that_pack_would_not_write_are_refused(data):
    with pytest.raises(SchemaError):
        unpack(data)
