"""The TCP port, which gRPC and the SDK's frames share."""

import secrets
import socket
import sys
import time
from contextlib import suppress

import psutil
import pytest

from space.wire.commands import Stats
from space.wire.frames import ALPN_NAME, Hello, encode
from space.wire.results import Data, Welcome
from space.wire.tokens import user_token
from space_client import connect
from tests.support import Server, eventually
from tests.support.entries import Note
from tests.support.raw import RawSocket, RawStream

PATCHES = """
import runpy, sys, time
from space.partition.partition import Partition
from space.server.listeners import conversation
conversation.GREETING_SECONDS = 2
attach = Partition.attach
def stalling(self, link, hello, read_only):
    time.sleep(7 * (hello.client == "stall"))
    attach(self, link, hello, read_only)
Partition.attach = stalling
del sys.argv[:3]
runpy.run_module("space_console", run_name="__main__")
"""


@pytest.fixture(scope="module")
def server():
    """A server that waits 2 seconds for a greeting, and whose loop stalls when the client "stall" greets it."""
    with Server(prefix=[sys.executable, "-c", PATCHES]) as server:
        yield server
        assert "Traceback" not in server.log


def raw_tcp(server):
    return RawSocket(server, socket.AF_INET)


def test_a_key_admits_one_connection_and_a_token_admits_none(server):
    with RawStream(server) as stream, raw_tcp(server) as first, raw_tcp(server) as second, raw_tcp(server) as third:
        key = stream.greet(probe=True).key
        assert isinstance(first.greet(token=key), Welcome)
        assert second.greet(token=key).code == third.greet(token=user_token()).code == "Denied"
        assert isinstance(first.call(Stats(1)), Data)


def test_the_key_of_a_stream_that_has_greeted_admits_nobody(server):
    with RawStream(server) as stream, raw_tcp(server) as late:
        key = stream.greet(probe=True).key
        assert stream.greet().key is None
        assert late.greet(token=key).code == "Denied"
        assert isinstance(stream.call(Stats(1)), Data)


@pytest.mark.parametrize("ending", ["stream", "tcp", "a greeting on the stream"])
def test_the_end_of_either_connection_ends_the_other(server, ending):
    with RawStream(server) as stream, raw_tcp(server) as tcp:
        tcp.greet(token=stream.greet(probe=True).key)
        if ending == "tcp":
            tcp.close()
            assert stream.receive() is None
            return
        stream.close() if ending == "stream" else stream.send(encode(Hello(token=user_token())))
        with suppress(ConnectionResetError):
            assert tcp.receive() is None


def test_garbage_and_silence_are_hung_up_on_and_leave_no_file_open(server):
    openings = [
        b"",
        b"PR",
        b"PRI * junk" * 9,
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x16\3\1\xff\xff",
        b"\0\0\0\1\xc1",
        b"\0\0\0\x09a",
    ]
    openings.append(b"\x16\3\1\0\x0c\x0b" + ALPN_NAME.encode())
    files = psutil.Process(server.pid).num_fds
    before = files()
    clients = [socket.create_connection(("127.0.0.1", server.port), 30) for _ in openings]
    for client, opening in zip(clients, openings):
        client.sendall(opening)
    for client in clients:
        with client, suppress(ConnectionResetError):
            while client.recv(1024):
                pass
    eventually(lambda: files() <= before)
    with connect(server.tcp_address) as space:
        assert space.describe() == []


def test_a_greeting_may_come_a_byte_at_a_time(server):
    with RawStream(server) as stream, raw_tcp(server) as tcp:
        hello = encode(Hello(token=stream.greet(probe=True).key))
        tcp.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in len(hello).to_bytes(4) + hello:
            tcp.socket.sendall(bytes([byte]))
            time.sleep(0.001)
        assert isinstance(tcp.receive()[0][1], Welcome)


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_a_wildcard_address_takes_both_families(start_server):
    port = start_server("--listen", "0.0.0.0:0", "--token", secret := secrets.token_hex(), "--insecure", data=None).port
    for host in ("127.0.0.1", "[::1]"):
        with connect(f"tcp://{host}:{port}", token=secret) as space:
            assert space.describe() == []


def test_a_stalled_service_drops_no_remote_client(server):
    with connect(server.tcp_address) as tcp, connect(server.grpc_address) as grpc, RawSocket(server) as staller:
        links = [space._connection._active for space in (tcp, grpc)]
        staller.greet(client="stall")
        assert tcp.count(Note) == grpc.count(Note) == 0
        assert [space._connection._active for space in (tcp, grpc)] == links
