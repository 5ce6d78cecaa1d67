"""The plain RPCs of collections, through the generated stubs, beside the SDK."""

import grpc
import pytest

from space.server.unary.values import plain
from space.wire import space_pb2 as pb
from space.wire.space_pb2_grpc import SpaceStub
from space_client import connect
from tests.support import eventually
from tests.support.entries import background
from tests.support.raw import channel_to


@pytest.fixture
def rpc(shared_server):
    with channel_to(shared_server) as channel:
        yield SpaceStub(channel)


def integers(*numbers):
    return [pb.Value(integer=number) for number in numbers]


def values(items):
    return [plain(item.value) for item in items]


def test_a_deque(rpc, name):
    deque = pb.Collection(name=name, kind="deque")
    assert rpc.Push(pb.PushRequest(collection=deque, values=integers(1), only_if="exists")).added == 0
    assert rpc.Push(pb.PushRequest(collection=deque, values=integers(2, 3, 3, 4), unique=True)).added == 3
    pushed = rpc.Push(pb.PushRequest(collection=deque, values=integers(1), front=True, capacity=3, overflow=True))
    assert (pushed.length, values(pushed.evicted), rpc.Length(deque).count) == (3, [4], 3)
    assert values(rpc.Slice(pb.SliceRequest(collection=deque, start=1)).items) == [2, 3]
    assert values(rpc.Slice(pb.SliceRequest(collection=deque, stop=-1)).items) == [1, 2]
    assert rpc.IndexOf(pb.IndexOfRequest(collection=deque, values=integers(3, 4))).indexes == [2, -1]
    assert not rpc.TimeLeft(deque).HasField("seconds")
    assert rpc.Expire(pb.ExpireRequest(collection=deque, after=100)).yes
    assert 50 < rpc.TimeLeft(deque).seconds <= 100
    assert values(rpc.Pop(pb.PopRequest(collection=deque, back=True, limit=2)).items) == [3, 2]
    assert rpc.Destroy(deque).count == 1
    assert not rpc.Pop(pb.PopRequest(collection=deque)).items


def test_a_priority_queue_is_shared_with_the_sdk(rpc, name, shared_server):
    ranking = pb.Collection(name=name, kind="priority_queue")
    with connect(shared_server.address) as space:
        pop = background(rpc.Pop, pb.PopRequest(collection=ranking, timeout=60))
        eventually(lambda: name in space.stats()["collections"])
        space.priority_queue(name).push({"a": 0.5, "b": 7})
        assert [(plain(item.value), plain(item.score)) for item in pop.result(30).items] == [("a", 0.5)]
        rpc.Push(pb.PushRequest(collection=ranking, values=integers(1), scores=integers(2**63 - 1)))
        assert space.priority_queue(name)[:] == [("b", 7), (1, 2**63 - 1)]
    assert values(rpc.Between(pb.BetweenRequest(collection=ranking, low=pb.Value(integer=8))).items) == [1]


@pytest.mark.parametrize(
    ("kind", "fields", "error"),
    [
        ("heap", {}, "QueryError"),
        ("priority_queue", {}, "QueryError"),
        ("priority_queue", {"scores": [pb.Value(text="1")]}, "SchemaError"),
        ("queue", {"scores": integers(1)}, "QueryError"),
        ("queue", {"front": True}, "QueryError"),
        ("queue", {"only_if": "never"}, "QueryError"),
        ("queue", {"capacity": 0}, "Full"),
        ("stack", {"capacity": 1, "overflow": True}, "QueryError"),
    ],
)
def test_a_bad_push_is_refused(rpc, name, kind, fields, error):
    with pytest.raises(grpc.RpcError) as caught:
        rpc.Push(pb.PushRequest(collection=pb.Collection(name=name, kind=kind), values=integers(1), **fields))
    assert dict(caught.value.trailing_metadata())["space-error"] == error
    assert rpc.Length(pb.Collection(name=name, kind="queue")).count == 0
