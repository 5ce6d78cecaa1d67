"""Reaching a space, and losing it for a while."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import space_client
from space.wire.results import Welcome
from space.wire.tokens import user_token
from space_client import Denied, QueryError, Unavailable
from tests.support.entries import Note, Order, Proxy, background, ids, waiting
from tests.support.server import free_port
from tests.support.waiting import eventually

remote = pytest.mark.parametrize("interface", ["socket", "tcp", "grpc"])


def address_of(server, interface):
    return server.address if interface == "socket" else f"{interface}://{server.address}"


def link_of(space):
    return type(space._connection._active.link).__name__


@pytest.fixture
def proxy(shared_server, interface, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        monkeypatch.setenv("SPACE_TOKEN", user_token())  # Or each dial would be two connections.
        proxy = Proxy(shared_server, interface, Path(folder))
        yield proxy
        proxy.close()


def test_each_form_of_address(connect, shared_server, monkeypatch):
    assert link_of(connect(shared_server.address)) == "UnixLink"
    assert link_of(connect(f"unix:{shared_server.socket}")) == "UnixLink"
    assert link_of(connect(shared_server.tcp_address)) == "TcpLink"
    assert link_of(connect(shared_server.grpc_address)) == "StreamLink"
    assert link_of(connect(f"127.0.0.1:{free_port()}, {shared_server.address}")) == "UnixLink"
    monkeypatch.setenv("SPACE_ADDRESS", shared_server.grpc_address)
    assert connect().address == shared_server.grpc_address
    for wrong in ("", "http://localhost:1", "localhost:seven", "localhost:70000", "file:", 7410):
        with pytest.raises(QueryError):
            connect(wrong)


def test_a_folder_keeps_its_entries_and_memory_does_not(connect, tmp_path):
    with connect(tmp_path / "data") as space:
        space.write(Order(1))
    assert connect(f"file:{tmp_path / 'data'}", sync="second").read(Order) == Order(1)
    connect("memory:").write(Order(1))
    assert connect("memory:").read(Order) is None


def test_nobody_there_is_a_clear_error(connect):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=f"{address}.*space serve") as raised:
        connect(address, retry_for=0.05)
    assert not raised.value.may_have_happened


def test_a_token_is_checked_at_once(connect, start_server, monkeypatch):
    server = start_server(data=None, env={"SPACE_TOKEN": "a-long-enough-secret"})
    for address in (server.address, server.grpc_address, f"unix:{server.socket}"):
        with pytest.raises(Denied):
            connect(address, token="wrong", retry_for=3600)
    monkeypatch.setenv("SPACE_TOKEN", "a-long-enough-secret")
    assert link_of(connect(server.address)) == "UnixLink"


def test_a_socket_of_another_instance_is_not_used(shared_server):
    with space_client.connect(shared_server.address, token=user_token()) as space:  # Given one, it asks gRPC first.
        dialer = space._connection.dialer
        assert dialer._socket_of(dialer._offer) is not None
        assert dialer._socket_of(Welcome("behind a tunnel", dialer._offer.socket)) is None


def test_a_socket_in_another_network_namespace_is_not_taken_for_the_port(shared_server):
    code = f"import space_client; space_client.connect({shared_server.address!r}, retry_for=0)"
    if subprocess.run(["sh", "-c", "unshare --net true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    ended = subprocess.run(["unshare", "--net", sys.executable, "-c", code], capture_output=True, text=True)
    assert "Unavailable" in ended.stderr


@remote
def test_a_call_whose_reply_is_lost_has_one_effect(other, proxy, connect, interface):
    space = connect(proxy.address)
    other.write_many([Order(1, 0), Order(2, 0), Order(3, 0)])
    other.define(Note)

    def losing_the_reply(call, applied):
        proxy.muted = True
        result = background(call)
        eventually(applied)
        proxy.cut()
        return result.result(20)

    assert losing_the_reply(lambda: space.write(Note("once")), lambda: other.count(Note))
    assert losing_the_reply(lambda: space.take(Order), lambda: not other.get(Order, 1)) == Order(1, 0)
    assert losing_the_reply(lambda: space.change(Order, add={"priority": 1}), lambda: other.get(Order, 2).priority) == 2
    claim = losing_the_reply(lambda: space.claim(Order), lambda: other.count(Order, state="held"))
    losing_the_reply(claim.done, lambda: not other.get(Order, 2))
    assert proxy.connections == (12 if interface == "tcp" else 6)
    assert other.read_many(Note) == [Note("once")]
    assert other.read_many(Order, state="any") == [Order(3, 1)]


@remote
def test_giving_up_says_whether_the_call_may_have_happened(other, proxy, connect):
    space = connect(proxy.address, retry_for=0.2)
    other.write_many([Order(1), Order(2)])
    proxy.muted = True
    taker = background(space.take, Order)
    eventually(lambda: other.count(Order) == 1)
    proxy.refusing = True
    proxy.cut()
    assert taker.exception(20).may_have_happened
    with pytest.raises(Unavailable, match="changed nothing") as raised:
        space.write(Order(3))
    assert not raised.value.may_have_happened
    proxy.refusing = False
    eventually(lambda: other.count(Order) == 2)
    assert ids(space.read_many(Order)) == [1, 2]


@remote
def test_a_restart_is_invisible(server, interface, connect):
    space = connect(address_of(server, interface))
    space.write(Order(0, 0))
    urgent = space.snapshot(Order, "priority < 2")
    claim = space.claim(urgent)
    takers = [waiting(space, space.take, urgent, timeout=None) for _ in range(3)]
    server.kill()
    writer = background(space.write_many, [Order(n, 1) for n in (1, 2, 3)])
    server.start()
    assert writer.result(10) == 3
    assert [taker.result(10).id for taker in takers] == [1, 2, 3]
    assert not claim.lost
    claim.done()
    assert space.count(Order, state="any") == 0


def test_a_space_that_has_forgotten_the_client(start_server, connect):
    server = start_server(data=None)
    space = connect(server.address)
    space.write(Note("held"))
    claim = space.claim(Note)
    taker = waiting(space, space.take, Order, timeout=None)
    reader = waiting(space, space.read, Order, timeout=None)
    server.restart()
    eventually(lambda: claim.lost)
    assert taker.exception(10).may_have_happened
    space.write(Order(1))
    assert reader.result(10) == Order(1)


@pytest.mark.parametrize("interface", ["grpc"])
@pytest.mark.parametrize("sdk", ["blocking"])
@pytest.mark.parametrize("idle_seconds", [2.5, pytest.param(600, marks=[pytest.mark.soak, pytest.mark.timeout(700)])])
def test_an_idle_take_outlasts_keepalive_pings(other, proxy, connect, monkeypatch, idle_seconds):
    if idle_seconds < 60:
        monkeypatch.setattr("space_client.transport.links.stream.KEEPALIVE_MILLISECONDS", 200)
    space = connect(proxy.address)
    taker = waiting(space, space.take, Order, timeout=None)
    time.sleep(idle_seconds)
    other.write(Order(1))
    assert taker.result(10) == Order(1)
    assert proxy.connections == 1
