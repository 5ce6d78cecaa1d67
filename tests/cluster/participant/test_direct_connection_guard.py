"""A partition's own listeners, with a client that guesses wrongly: each such call is refused, and changes nothing."""

from itertools import count
from types import SimpleNamespace

import grpc
import pytest

from space.wire import commands, peers
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack
from space.wire.collections import CollectionKind, Push
from space.wire.commands import Batch, Claim, Ending, Finish, Get, Take, Write
from space.wire.routing import stable_hash
from space_client import connect
from tests.support import Server, eventually
from tests.support.direct import listeners_of, pid_of, stopped
from tests.support.entries import background
from tests.support.raw import RawSocket, channel_to, query
from tests.support.server import free_port

HERE, ELSEWHERE = ([key for key in range(60) if stable_hash(key) % 3 == partition] for partition in range(2))
numbers = count(1)


@pytest.fixture(scope="module")
def server():
    with Server(None, "--partitions", 3) as server:
        yield server


@pytest.fixture
def space(server):
    with connect(server.address) as space:
        space.define("Item", id="id")
        yield space
        space.drop_type("Item")


@pytest.fixture
def direct(server):
    """A client of partition 0."""
    with RawSocket(listeners_of(server)[0]) as client:
        client.greet()
        yield client


def rows(*ids, type="Item"):
    return [Batch(type, [pack({"id": id}) for id in ids])]


def answers(client, *calls):
    """Sent in one frame, so that alike calls are served as a batch. A failure is given as its code."""
    for call in calls:
        call.number = next(numbers)
    client.submit(*calls)
    replies = {}
    while len(replies) < len(calls):
        replies.update(client.receive())
    return [getattr(replies[call.number], "code", replies[call.number]) for call in calls]


def test_only_a_partitions_own_rows_are_stored(space, direct):
    mixed = [Write(0, rows(id)) for id in (HERE[0], HERE[1], ELSEWHERE[0], HERE[2])]
    assert answers(direct, *mixed) == [1, 1, "Misrouted", 1]
    batches = Write(0, rows(HERE[3], ELSEWHERE[1])), Write(0, rows(HERE[4]) + rows(ELSEWHERE[2]))
    assert answers(direct, *batches) == ["Misrouted"] * 2
    assert space.read_many("Item") == [{"id": id} for id in HERE[:3]]


def test_calls_that_concern_other_partitions_are_refused(space, direct):
    space.write_many(items := [{"id": id} for id in HERE[:4]], type="Item")
    spanning, foreign = query("Item"), query("Item", f"id = {ELSEWHERE[0]}")
    calls = [
        *(kind(0, where) for kind in (Take, Claim, commands.Clear) for where in (spanning, spanning, foreign)),
        commands.Count(0, spanning),
        commands.Read(0, query("Unknown"), timeout=None),
        commands.Change(0, spanning, pack({"set": {"seen": True}})),
        Get(0, spanning, pack([HERE[0], ELSEWHERE[0]])),
        Take(0, query("Item", f"id = {HERE[0]}"), transaction=2),
        Write(0, rows(HERE[5]), transaction=2),
        Push(0, next(name for name in "abcdef" if stable_hash(name) % 3), CollectionKind.QUEUE, [pack(1)]),
        commands.Define(0, [Schema("Sly")]),
        commands.DropType(0, "Item"),
        commands.Regulate(0, "Item", pack({"paused": True})),
        commands.Begin(0),
        commands.Stats(0),
        peers.SyncSeq(0, 2**62),
        peers.BlockForwarded(0, 60),
    ]
    assert answers(direct, *calls) == ["Misrouted"] * len(calls)
    assert space.read_many("Item") == items and len(space.describe()) == 1


def test_an_ending_with_a_write_to_another_partition_leaves_the_entry_held(space, direct):
    space.write_many([{"id": id} for id in HERE[:2]], type="Item")
    claims = answers(direct, *(Claim(0, query("Item", f"id = {id}")) for id in HERE[:2]))

    def done(*ids):
        endings = [Ending("Item", one.meta[0].hold, one.seqs, writes=rows(id)) for one, id in zip(claims, ids)]
        return answers(direct, *(Finish(0, [ending]) for ending in endings))

    assert done(*ELSEWHERE[:2]) == ["Misrouted"] * 2
    assert space.count("Item", state="held") == space.count("Item", state="any") == 2
    assert done(*HERE[2:4]) == [None] * 2
    assert space.read_many("Item", state="any") == [{"id": id} for id in HERE[2:4]]


@pytest.mark.parametrize("rule", ["rate", "concurrency"])
def test_a_rule_for_the_whole_space_is_left_to_the_router(space, direct, rule):
    space.write({"id": HERE[0]}, type="Item")
    mine = query("Item", f"id = {HERE[0]}")
    space.regulate("Item", **{rule: 100})
    assert answers(direct, Claim(0, mine), Claim(0, mine)) == ["Misrouted"] * 2
    space.regulate("Item", **{rule: None})
    space.regulate("Item", per="id", **{rule: 100})
    assert answers(direct, Take(0, mine))[0].rows


def test_a_type_is_served_only_once_every_partition_knows_it(space, direct):
    assert answers(direct, Write(0, rows(HERE[0]))) == [1]
    with stopped(pid_of(space, 1)):
        defining = background(space.define, "Fresh", id="id")
        eventually(lambda: answers(direct, Write(0, rows(HERE[0], type="Fresh"))) == ["Misrouted"])
        assert answers(direct, Write(0, rows(HERE[1]))) == [1]
    defining.result()
    assert answers(direct, Write(0, rows(HERE[0], type="Fresh"))) == [1]
    assert space.drop_type("Fresh") == 1


def test_a_partitions_port_has_no_plain_rpcs(server):
    with channel_to(SimpleNamespace(address=f"127.0.0.1:{listeners_of(server)[0].port}")) as channel:
        with pytest.raises(grpc.RpcError) as raised:
            channel.unary_unary("/spacegrid.v1.Space/Stats")(b"")
        assert raised.value.code() is grpc.StatusCode.UNIMPLEMENTED
    with channel_to(server) as channel:
        assert channel.unary_unary("/spacegrid.v1.Space/Stats")(b"")


def test_the_ports_can_be_fixed(start_server):
    first = free_port(in_a_row=2)
    server = start_server("--partitions", 2, "--partition-port", first, data=None)
    assert [listener.port for listener in listeners_of(server)] == [first, first + 1]
    for port, why in ((first, "is in use.*--partition-port"), (65535, "must end by 65535")):
        with pytest.raises(ChildProcessError, match=why):
            start_server("--partitions", 2, "--partition-port", port, data=None)
    with pytest.raises(ChildProcessError, match="is for --partitions"):
        start_server("--partition-port", first, data=None)
