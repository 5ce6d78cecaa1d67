"""The frames over TCP: how a client gets there, when it stays on gRPC, and what becomes of its holds."""

import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest
import trustme

import space_client
from space_client import Denied, Unavailable
from space_client.transport import dialing
from space_client.transport.links import trust
from tests.support.entries import Note, Order, background, run_program, waiting
from tests.support.server import Server
from tests.support.waiting import eventually

AUTHORITY = trustme.CA()
CA = AUTHORITY.cert_pem.bytes()


@pytest.fixture(autouse=True)
def far_away(monkeypatch):
    """No client finds the server's Unix socket."""
    monkeypatch.setattr(dialing, "socket_of_port", lambda *_: None)
    monkeypatch.setattr(dialing.RemoteDialer, "_socket_of", lambda *_: None)


@pytest.fixture(scope="module", params=["tcp", "tls"])
def guarded(request, tmp_path_factory):
    """A server with both tokens, its kind of link, and the authority to trust."""
    pair, tls = tmp_path_factory.mktemp("tls") / "pair.pem", request.param == "tls"
    AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
    with Server(
        None, "--token", "full", "--read-token", "look", *["--tls-cert", pair, "--tls-key", pair] * tls
    ) as server:
        yield server, request.param, CA if tls else None
        assert "Traceback" not in server.log


class SortingProxy:
    """A TCP proxy that sends gRPC to one of the test's servers, and the frames to `frames_to`.

    Without `frames_to`, it hangs up on frames. If `mute`, it leaves them unanswered.
    """

    def __init__(self, server, frames_to, mute=False):
        self._servers = {"grpc": server, "frames": frames_to}
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.address = f"127.0.0.1:{self._sockets[0].getsockname()[1]}"
        self._mute = mute
        self._kinds, self._silenced = {}, set()
        self.attempts_at_frames = 0
        background(self._accept)

    def _accept(self):
        while True:
            self._sockets.append(client := self._sockets[0].accept()[0])
            kind = "grpc" if client.recv(1, socket.MSG_PEEK) == b"P" else "frames"
            self.attempts_at_frames += kind == "frames"
            if kind == "frames" and self._mute:
                continue
            if self._servers[kind] is None:
                client.close()
                continue
            self._sockets.append(server := socket.create_connection(("127.0.0.1", self._servers[kind].port)))
            self._kinds[client] = self._kinds[server] = kind
            background(self._copy, client, server)
            background(self._copy, server, client)

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if source not in self._silenced:
                    sink.sendall(data)
        if source not in self._silenced:
            sink.shutdown(socket.SHUT_WR)

    def silence(self, *kinds):
        """From now on, swallow the bytes and the hang-ups of the open connections of these kinds."""
        self._silenced = {each for each, kind in list(self._kinds.items()) if kind in kinds}

    def close(self):
        for each in self._sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def test_both_forms_of_address_move_to_tcp_with_the_tokens_access(guarded, connect):
    server, kind, ca = guarded
    for address in (server.address, f"{kind}://{server.address}"):
        with connect(address, token="full", ca=ca) as writer, connect(address, token="look", ca=ca) as reader:
            assert writer.stats()["links"] == {kind: 2}
            writer.write(Note("kept"))
            with pytest.raises(Denied, match="read-only"):
                reader.take(Note)
            assert reader.read(Note) == writer.take(Note) == Note("kept")
        for token in ("wrong", None):
            with pytest.raises(Denied):
                connect(address, token=token, ca=ca, retry_for=3600)


def test_large_frames_cross_each_other_while_small_ones_go_on(guarded, connect):
    server, _, ca = guarded
    space, large = connect(server.address, token="full", ca=ca), Note("0123456789" * 1_200_000)
    link = space._connection._active

    def there_and_back(entry, times):
        return all(space.write(entry) and space.take(type(entry), timeout=30) == entry for _ in range(times))

    callers = [background(there_and_back, *work) for work in [(large, 2), (large, 2), (Order(1), 200)]]
    assert all(caller.result(60) for caller in callers)
    assert space._connection._active is link


@pytest.mark.parametrize("guarded", ["tls"], indirect=True)
def test_tls_is_insisted_on_and_its_certificate_checked(guarded, shared_server):
    server, connect = guarded[0], partial(space_client.connect, token="full", retry_for=0)
    with pytest.raises(Unavailable, match="not trusted"):
        connect(f"tls://{server.address}", ca=trustme.CA().cert_pem.bytes())
    with pytest.raises(Unavailable, match="does not speak TLS"):
        connect(f"tls://{shared_server.address}")
    with pytest.raises(Unavailable, match="if it uses TLS"):
        connect(server.tcp_address)


def test_the_tcp_connection_checks_the_certificate_for_itself(start_server, tmp_path, monkeypatch):
    AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair := tmp_path / "pair.pem")
    server = start_server("--token", "t", "--tls-cert", pair, "--tls-key", pair, data=None)
    other = trustme.CA().cert_pem.bytes()
    monkeypatch.setattr(trust, "context", lambda _, context=trust.context: context(other))
    with pytest.raises(Unavailable, match=r"frames over TCP do not.*CERTIFICATE_VERIFY_FAILED"):
        space_client.connect(f"tls://{server.address}", token="t", ca=CA, retry_for=0)


@pytest.mark.parametrize("obstacle", ["another server", "a hang-up", "silence"])
def test_where_only_grpc_gets_through_a_client_stays_on_it(shared_server, partitioned_server, obstacle):
    frames_to = None if obstacle == "a hang-up" else partitioned_server
    with closing(SortingProxy(shared_server, frames_to, mute=obstacle == "silence")) as proxy:
        with space_client.connect(proxy.address) as space:
            assert type(space._connection._active.link).__name__ == "StreamLink"
            space._connection._drop(space._connection._active)
            assert space.stats()["links"]["grpc"]
            assert proxy.attempts_at_frames == (1 if obstacle == "silence" else 2)
        with pytest.raises(Unavailable, match="frames over TCP do not"):
            space_client.connect(f"tcp://{proxy.address}", retry_for=0)


HOLDER = """
import ctypes, sys
from space_client import connect
claim = connect(sys.argv[1]).claim("Order", "id = ?", int(sys.argv[2]))
print(flush=True)
ctypes.PyDLL(None).sleep(int(sys.argv[3]))  # holds the GIL
claim.done()
"""


def test_frozen_cut_off_and_dead_clients_lose_their_holds_and_a_busy_one_does_not(server, monkeypatch):
    monkeypatch.setattr("space.wire.heartbeat.TCP_MISSED_HEARTBEATS", 3)
    with ExitStack() as stack:
        space = stack.enter_context(space_client.connect(server.address))
        idle = stack.enter_context(space_client.connect(server.address))._connection
        link = idle._active
        space.write_many(map(Order, range(4)))
        proxy, black_hole = (stack.enter_context(closing(SortingProxy(server, server))) for _ in range(2))

        def hold(id, through, seconds):
            command = [sys.executable, "-c", HOLDER, f"tcp://{through.address}", str(id), str(seconds)]
            holder = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(holder.kill)
            return holder

        frozen, dead, _, busy = holders = [
            hold(0, proxy, 60),
            hold(1, proxy, 60),
            hold(2, black_hole, 60),
            hold(3, proxy, 12),
        ]
        assert all(holder.stdout.readline() for holder in holders)
        frozen.send_signal(signal.SIGSTOP)
        dead.kill()
        black_hole.silence("grpc", "frames")
        began = time.monotonic()
        assert {space.read(Order, "id = ?", id, timeout=20).id for id in range(3)} == {0, 1, 2}
        assert time.monotonic() - began < 10
        assert busy.wait(30) == 0
        assert space.count(Order, state="any") == 3
        assert idle._active is link


def test_a_client_dials_again_if_its_tcp_connection_alone_is_lost(server, connect, monkeypatch):
    monkeypatch.setattr("space.wire.heartbeat.TCP_HEARTBEAT_SECONDS", 0.1)
    with closing(SortingProxy(server, server)) as proxy, connect(f"tcp://{proxy.address}") as space:
        space.write(Order(1))
        claim = space.claim(Order)
        proxy.silence("frames")
        background(claim.done).result(30)
        assert space.count(Order, state="any") == 0


def test_clients_come_back_over_tcp_after_a_clean_stop(server, connect):
    space = connect(server.address)
    space.write(Note("held"))
    claim, taker = space.claim(Note), waiting(space, space.take, Order, timeout=None)
    assert server.stop() == 0
    server.start()
    space.write(Order(1))
    assert taker.result(10) == Order(1)
    claim.done()
    assert space.stats()["links"] == {"tcp": 1}
    assert "Traceback" not in server.log


@pytest.mark.parametrize("guarded", ["tls"], indirect=True)
def test_greenlets_and_a_forked_child_share_tls(guarded, tmp_path):
    program = """
    from gevent import monkey; monkey.patch_all()
    import gevent, os, sys, warnings, space_client
    warnings.simplefilter("ignore")
    space = space_client.connect(sys.argv[1], token="full", ca=sys.argv[2])
    space.define("Ball")
    if not (child := os.fork()):
        space.write_many([{"n": n} for n in range(9)], type="Ball")
        os._exit(0)
    takers = [gevent.spawn(space.take, "Ball", timeout=30) for _ in range(9)]
    print(sum(taker.get()["n"] for taker in takers), os.waitpid(child, 0)[1])
    """
    (tmp_path / "ca.pem").write_bytes(CA)
    assert run_program(program, f"tls://{guarded[0].address}", tmp_path / "ca.pem") == "36 0"


def test_closing_leaves_no_thread(shared_server):
    before = set(threading.enumerate())
    space_client.connect(shared_server.tcp_address).close()
    eventually(lambda: not [one for one in set(threading.enumerate()) - before if one.name.startswith("space-")])


def test_an_asyncio_program_that_exits_without_closing_gives_its_claims_back(server):
    program = """
    import asyncio, sys, space_client
    async def main():
        global space, claim
        space = await space_client.aio.connect(sys.argv[1])
        claim = await space.claim("Order")
    asyncio.run(main())
    """
    with space_client.connect(server.address) as space:
        space.write(Order(1))
        run_program(program, server.tcp_address)
        assert space.read(Order) == Order(1)
