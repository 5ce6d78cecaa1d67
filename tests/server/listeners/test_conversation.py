"""The stream and the socket, with clients that behave and clients that do not."""

import resource
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil
import pytest

from space.server.listeners.conversation import GREETING_SECONDS
from space.wire import limits
from space.wire.commands import Count, Read, Stats, Take
from space.wire.frames import LENGTH, Frame, Hello, encode
from space.wire.results import Data, Welcome
from space.wire.tokens import user_token
from space_client import QueryError, TooLarge, connect, entry
from tests.support import Server, eventually
from tests.support.raw import RawSocket, RawStream, query


@entry(id="id")
@dataclass
class Parcel:
    id: int
    body: bytes = b""


@pytest.fixture(scope="module")
def one_server():
    with Server() as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def space(one_server):
    with connect(one_server.address) as space:
        space.clear(Parcel, state="any")
        yield space


@pytest.fixture(params=[RawSocket, RawStream])
def raw_client(request):
    return request.param


@pytest.fixture
def client(raw_client, one_server):
    with raw_client(one_server) as client:
        yield client


def resident_mib(server):
    return psutil.Process(server.pid).memory_info().rss // limits.MIB


def test_both_listeners_show_one_instance_and_a_probe_may_be_followed_by_a_greeting(one_server):
    with RawStream(one_server) as stream, RawSocket(one_server) as socket:
        welcomes = [stream.greet(probe=True), socket.greet(probe=True), stream.greet(), socket.greet()]
        assert {(welcome.instance, welcome.socket) for welcome in welcomes} == {
            (welcomes[0].instance, str(one_server.socket))
        }
        assert len(welcomes[0].instance) >= 16
        assert isinstance(socket.call(Stats(1)), Data)
    assert one_server.socket.parent.stat().st_mode & 0o077 == 0


def test_another_protocol_version_is_refused(client):
    client.send(encode(Hello(protocol=99)))
    assert "protocol 99" in client.last_words().message


def test_a_frame_in_place_of_a_greeting_is_refused(client):
    client.submit(Stats(1))
    assert "malformed greeting" in client.last_words().message


def test_probes_without_end_are_refused(client):
    answers = [client.greet(probe=True) for _ in range(5)]
    assert "too many probes" in answers[-1].message
    assert client.receive() is None


@pytest.mark.parametrize(
    "message",
    [b"", b"\xc1", encode([[["Explode", 1]], []]), encode(Frame([Stats(1)], []))[:-1], b"\x91" * 100_000],
    ids=["empty", "not msgpack", "unknown command", "cut short", "deep"],
)
def test_a_malformed_frame_ends_that_conversation_alone(client, space, message):
    space.write(Parcel(1))
    assert isinstance(client.greet(), Welcome)
    client.send(message)
    assert client.last_words().code == "ProtocolError"
    assert space.take(Parcel) == Parcel(1)


def test_a_stream_message_that_is_not_protobuf_is_malformed(one_server):
    with RawStream(one_server) as client:
        client.outgoing.put(b"\xff\xff\xff")
        assert client.last_words().code == "ProtocolError"


def test_messages_may_arrive_in_any_pieces(one_server):
    messages = [
        encode(Hello(client="pieces", token=user_token())),
        *(encode(Frame([Stats(number)], [])) for number in (1, 2, 3)),
    ]
    data = b"".join(LENGTH.pack(len(message)) + message for message in messages)
    for size in (1, 3, 17, len(data)):
        with RawSocket(one_server) as client:
            for start in range(0, len(data), size):
                client.socket.sendall(data[start : start + size])
                time.sleep(0.001)
            numbers = []
            while len(numbers) < 4:
                numbers += [number for number, _ in client.receive()]
            assert numbers == [0, 1, 2, 3]


def test_a_message_past_its_limit_is_refused_from_its_length_alone(one_server):
    with RawSocket(one_server) as stranger, RawSocket(one_server) as client:
        stranger.socket.sendall(LENGTH.pack(limits.HELLO_BYTES + 1))
        assert stranger.last_words().code == "TooLarge"
        client.greet()
        client.socket.sendall(LENGTH.pack(limits.FRAME_BYTES + 1))
        assert client.last_words().code == "TooLarge"


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_input_past_each_limit_is_refused_under_a_memory_cap(start_server):
    server = start_server(data=None)
    with connect(server.address) as space, RawStream(server) as stranger, RawSocket(server) as client:
        space.write(Parcel(1))
        stranger.greet(probe=True)
        cap = psutil.Process(server.pid).memory_info().data + 700 * limits.MIB
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (cap, cap))

        stranger.send(encode(Hello(token="x" * limits.HELLO_BYTES)))
        assert stranger.last_words().code == "TooLarge"
        client.greet()
        for number, where in enumerate(["id = 1" + " " * limits.QUERY_BYTES, "(" * 100_000 + "id = 1"], 1):
            assert client.call(Count(number, query("Parcel", where))).code in ("TooLarge", "QueryError")
        client.send(b"\x92\xdd\xff\xff\xff\xff")  # It announces four thousand million calls.
        assert client.last_words().code == "ProtocolError"
        with pytest.raises(TooLarge):
            space.write(Parcel(2, bytes(limits.ENTRY_BYTES + 1)))
        with pytest.raises(TooLarge):
            space.write_many([Parcel(id, bytes(limits.ENTRY_BYTES - 100)) for id in range(2, 19)])
        with pytest.raises((TooLarge, QueryError)):
            space.count(Parcel, "NOT " * (limits.QUERY_DEPTH + 1) + "id = 1")
        assert space.read_many(Parcel) == [Parcel(1)]


def test_a_client_that_does_not_read_costs_little_and_loses_nothing(client, space, one_server):
    body, reads = bytes(limits.MIB), 300
    space.write(Parcel(1, body))
    client.greet()
    before = resident_mib(one_server)
    client.submit(*(Read(number, query("Parcel")) for number in range(1, reads + 1)))
    for _ in range(200):
        assert space.count(Parcel) == 1
    assert resident_mib(one_server) - before < 100
    answered = []
    while len(answered) < reads:
        answered += [number for number, answer in client.receive() if len(answer.rows[0]) > len(body)]
    assert answered == list(range(1, reads + 1))


def test_one_write_that_answers_many_waiters_is_encoded_as_they_are_read(client, space, one_server):
    client.greet()
    client.submit(*(Read(number, query("Parcel"), timeout=None) for number in range(1, 301)))
    assert client.call(Count(1000, query("Parcel"))) == 0
    before = resident_mib(one_server)
    space.write(Parcel(1, bytes(limits.MIB)))
    assert space.count(Parcel) == 1
    assert resident_mib(one_server) - before < 100
    assert client.receive()[0][0] == 1


def test_the_server_stops_reading_from_a_client_that_never_reads(space, one_server):
    space.write(Parcel(1, bytes(limits.MIB)))
    with RawSocket(one_server) as client:
        client.greet()
        client.socket.settimeout(0.5)
        with pytest.raises(TimeoutError):
            for first in range(1, 200_000, 100):
                client.submit(*(Read(number, query("Parcel")) for number in range(first, first + 100)))
        assert space.take(Parcel).id == 1


def test_a_waiting_take_ends_with_its_connection(client, space):
    client.greet()
    client.submit(Take(1, query("Parcel"), timeout=None))
    eventually(lambda: waiters(space) == 1)
    client.close()
    eventually(lambda: waiters(space) == 0)
    space.write(Parcel(1))
    assert space.take(Parcel) == Parcel(1)


def waiters(space):
    return space.stats()["types"]["Parcel"]["waiters"]


def test_a_frozen_grpc_client_is_noticed(space, one_server):
    take = "import sys, space_client; space_client.connect(sys.argv[1]).take('Parcel', timeout=None)"
    with subprocess.Popen([sys.executable, "-c", take, one_server.grpc_address]) as taker:
        try:
            eventually(lambda: waiters(space) == 1)
            taker.send_signal(signal.SIGSTOP)
            eventually(lambda: waiters(space) == 0, timeout=8)
        finally:
            taker.kill()


def test_a_connection_that_never_greets_is_closed(raw_client, start_server):
    shorten = (
        "import runpy, sys, space.server.listeners.conversation as c; c.GREETING_SECONDS = 0.2; del sys.argv[:3]; "
    )
    server = start_server(
        data=None, prefix=[sys.executable, "-c", shorten + "runpy.run_module('space_console', run_name='__main__')"]
    )
    with raw_client(server) as silent, raw_client(server) as greeted:
        greeted.greet()
        assert "no greeting" in silent.last_words().message
        time.sleep(0.3)
        assert isinstance(greeted.call(Stats(1)), Data)


@pytest.mark.soak
def test_a_take_idles_on_a_stream_with_keepalive(space, one_server, soak_seconds):
    with connect(one_server.grpc_address, retry_for=0) as idle:
        assert idle.take(Parcel, timeout=soak_seconds + GREETING_SECONDS) is None
