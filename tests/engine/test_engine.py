"""The engine through its interface alone: calls and the time go in, and effects, replies and a deadline come out."""

from math import inf

import pytest
from msgspec import msgpack

from space.engine.engine import Engine, EngineSettings
from space.engine.runtime.effects import Image, Put, SetMeta
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack
from space.wire.commands import Batch, Claim, Define, Query, Write
from space.wire.errors import StorageError
from space.wire.frames import Frame, Hello

JOBS = msgpack.encode(Query("Job"))


class Connection:
    congested = False


@pytest.fixture
def engine():
    return Engine(Image(), 0.0, 0, EngineSettings())


def connect(engine, name, read_only=False):
    engine.connect(connection := Connection(), Hello(client=name), read_only, 0.0)
    engine.step(0.0, 0.0, False)
    engine.committed()
    return connection


def step(engine, connection, *calls, now=0.0):
    engine.submit(connection, Frame(list(calls), []))
    return engine.step(now, now, False), engine.committed(), engine.idle()


def test_a_write_wakes_a_claim_within_its_own_commit(engine):
    worker, producer = connect(engine, "worker"), connect(engine, "producer")
    assert step(engine, worker, Claim(1, JOBS, 1, 30.0)) == ([], [], 30.0)
    step(engine, producer, Define(1, [Schema("Job")]))
    effects, replies, _ = step(engine, producer, Write(2, [Batch("Job", [pack({"id": 1})])]))
    assert [type(effect) for effect in effects if type(effect) in (Put, SetMeta)] == [Put, SetMeta]
    assert [connection for connection, _ in replies] == [worker, producer]


def test_a_claim_is_answered_at_its_deadline(engine):
    worker = connect(engine, "worker")
    step(engine, worker, Claim(1, JOBS, 1, 30.0))
    assert step(engine, worker, now=30.0) == ([], [(worker, [(1, None)])], inf)


def test_a_read_only_client_can_use_a_new_class_while_nothing_can_be_stored(engine):
    reader, writer = connect(engine, "reader", read_only=True), connect(engine, "writer")
    engine.freeze(StorageError("the disk is full"))
    assert step(engine, reader, Define(1, [Schema("Job")]))[1] == [(reader, [(1, None)])]
    [(_, [(_, refusal)])] = step(engine, writer, Define(1, [Schema("Job")]))[1]
    assert refusal.code == "StorageError"
