"""Links that are slow, that go silent, or that keep breaking."""

import socket
import time
from contextlib import closing, suppress
from queue import SimpleQueue

import pytest

from space.wire.commands import Count, Ping, Take
from space.wire.results import Welcome
from space_client import Unavailable
from space_client.transport.calls import PENDING, Call
from space_client.transport.conversation import Conversation
from tests.support.entries import Note, background, waiting
from tests.support.waiting import eventually

BYTES_PER_SECOND = 250_000
DELAY_SECONDS = 0.2


@pytest.fixture(params=["tcp", "grpc"])
def interface(request):
    return request.param


class SlowProxy:
    """2 Mbit/s and 200 ms each way, before a server of the test's. Its queues have no limit, as in the worst router."""

    def __init__(self, server, interface, cut_after_bytes=None):
        self._target = ("127.0.0.1", server.port)
        self._cut_after_bytes = cut_after_bytes or float("inf")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"{interface}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self.silent = False
        background(self._accept)

    def _accept(self):
        while True:
            client, server = self._listener.accept()[0], socket.create_connection(self._target)
            self.connections += 1
            for source, sink in ((client, server), (server, client)):
                queue = SimpleQueue()
                background(self._read, source, queue)
                background(self._write, queue, sink)

    def _read(self, source, queue):
        free_at = 0
        with suppress(OSError):
            while data := source.recv(8192):
                free_at = max(free_at, time.monotonic()) + len(data) / BYTES_PER_SECOND
                queue.put((free_at + DELAY_SECONDS, data))
        queue.put(None)

    def _write(self, queue, sink):
        carried = 0
        with sink, suppress(OSError):
            for due, data in iter(queue.get, None):
                time.sleep(max(0, due - time.monotonic()))
                if (carried := carried + len(data)) > self._cut_after_bytes:
                    break
                if not self.silent:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("sdk", "size"),
    [
        ("blocking", 2_000_000),
        *(pytest.param(sdk, 15_000_000, marks=pytest.mark.soak) for sdk in ("blocking", "asyncio")),
    ],
)
def test_megabytes_cross_a_slow_link_each_way_without_a_break(server, interface, connect, size):
    text = "x" * size
    near = connect(server.address)
    near.define("Down")
    near.write({"text": text}, type="Down")
    with closing(SlowProxy(server, interface)) as proxy, connect(proxy.address) as up, connect(proxy.address) as down:
        up.define(Note)
        connections = proxy.connections
        writer = background(up.write, Note(text))
        assert down.take("Down") == {"text": text}
        assert writer.result()
        assert proxy.connections == connections
    assert near.read_many(Note) == [Note(text)]


@pytest.mark.parametrize("sdk", ["blocking"])
@pytest.mark.parametrize("interface", [pytest.param("tcp", marks=pytest.mark.soak), "grpc"])
def test_both_ends_still_notice_silence_after_a_burst(server, interface, connect):
    near = connect(server.address)
    near.write(Note("x" * 20_000))
    with closing(SlowProxy(server, interface)) as proxy:
        far = connect(proxy.address, retry_for=0)
        claim = far.claim(Note)
        taker = waiting(far, far.take, Note, timeout=None)
        proxy.silent = True
        assert isinstance(taker.exception(30), Unavailable)
        eventually(lambda: near.stats()["types"]["Note"]["waiters"] == 0)
        assert near.claim(Note, timeout=30).redelivered
        proxy.silent = False
        eventually(lambda: claim.lost)


@pytest.mark.parametrize("sdk", ["blocking"])
def test_a_call_that_is_cut_off_each_time_gives_up(server, interface, connect):
    with closing(SlowProxy(server, interface, cut_after_bytes=20_000)) as proxy:
        with pytest.raises(Unavailable, match="keeps breaking") as raised:
            connect(proxy.address, retry_for=0.5).write({"text": "x" * 100_000}, type="Up")
        assert raised.value.may_have_happened


def test_retry_for_counts_from_the_first_interruption_until_a_waiting_call_has_arrived():
    conversation = Conversation("here", retry_for=30, wake=lambda call: None)
    conversation.welcomed(Welcome(), 0)
    count, take = Call(Count(0, b"q")), Call(Take(0, b"q", 1, None))
    conversation.start(count, 0)
    conversation.start(take, 0)

    def break_and_resume(now):
        conversation.disconnected(now)
        conversation.welcomed(Welcome(resumed=True), now)
        [ping] = [call for call in conversation.frame().calls if isinstance(call, Ping)]
        return ping.number

    break_and_resume(100)
    conversation.receive([(break_and_resume(129), None)], 129)
    assert (count.answer, take.answer) == (PENDING, PENDING)
    break_and_resume(1000)
    assert (count.answer.code, take.answer) == ("Unavailable", PENDING)
    conversation.disconnected(1030)
    assert take.answer.code == "Unavailable"
