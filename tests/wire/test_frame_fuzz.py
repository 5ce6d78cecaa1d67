"""Whatever the bytes, decoding gives a frame, a greeting or a `ProtocolError`."""

import random
import time
from collections import Counter

import pytest

from space.wire import commands
from space.wire.codec.schema import Field, Kind, Schema
from space.wire.errors import ProtocolError
from space.wire.frames import COMMANDS, Frame, Hello, decode_frame, decode_hello, encode

QUERY = encode(commands.Query("Order", where="priority < 3"))
BATCH = commands.Batch("Order", [b"\x80", b"\x81\xa1a\x01"], ttl=1.5)
SCHEMA = Schema("Order", (Field("tags", Kind("list", items=(Kind("str", choices=("a", 1)),))),), ordered=(("a", "b"),))
CALLS = [
    commands.Define(1, [SCHEMA]),
    commands.Write(2, [BATCH], timeout=None),
    commands.Take(3, QUERY, 10, 2.5),
    commands.Finish(4, [commands.Ending("Order", 1, [2**60], "fail", [None, b"\x01"], [BATCH], "why")]),
    commands.Select(5, "SELECT count(*) FROM Order"),
    commands.Cancel(6, 3, [7]),
]
SEEDS = [encode(Hello(client="abc", token="t", unconfirmed=[1])), *(encode(Frame([call], [9])) for call in CALLS)]
SPLICES = [
    *(bytes([marker]) + b"\xff" * 8 for marker in range(0xC0, 0xE0)),
    *(encode(command.__name__) for command in COMMANDS),
    b"\x91" * 3000,
    b"\x81\xa5items\x91" * 3000,
    b"\xa2\xff\xfe",
    b"\xc7\x0c\xff" + b"\x7f" * 12,
    encode(float("nan")),
]
VALUES = [None, True, 0, -1, 2**64 - 1, 0.5, float("inf"), "", "ready", b"", QUERY, [], [0], [[]], {}, {"a": 1}]


def make_input(rng):
    if rng.random() < 0.3:
        call = [rng.choice(COMMANDS).__name__, 1, *rng.choices(VALUES, k=rng.randrange(6))]
        return encode([[call], []])
    data = bytearray(rng.choice(SEEDS))
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.choice([0, 1, 1, 4])] = rng.choice([b"", rng.randbytes(1), rng.choice(SPLICES)])
    return bytes(data)


def fuzz(seed, seconds):
    rng, outcomes, deadline = random.Random(seed), Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline or outcomes.total() < 5000:
        data = make_input(rng)
        for decode in (decode_frame, decode_hello):
            try:
                outcomes[type(decode(data))] += 1
            except ProtocolError:
                outcomes[ProtocolError] += 1
            except Exception as error:
                error.add_note(f"seed {seed}, input {data[:300]!r}")
                raise
    assert set(outcomes) == {Frame, Hello, ProtocolError}


def test_mangled_frames():
    fuzz(1, 2)


@pytest.mark.soak
def test_mangled_frames_at_length(soak_seconds):
    fuzz(random.randrange(2**32), soak_seconds)
