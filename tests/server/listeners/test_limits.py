"""What connections can make a server keep: open files, half-sent frames, and their own number."""

import resource
import socket
import sys
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import grpc
import psutil
import pytest

from space.wire import limits, space_pb2
from space.wire.frames import LENGTH
from space.wire.space_pb2_grpc import SpaceStub
from space_client import Unavailable, connect
from tests.support.entries import Note, background
from tests.support.raw import RawSocket, channel_to
from tests.support.server import free_port
from tests.support.waiting import eventually


def ulimit(option, files):
    return ["sh", "-c", f'ulimit {option} {files} && exec "$@"', "sh"]


@pytest.fixture
def with_limits(tmp_path):
    """The variables under which a server has other limits."""

    def variables(**values):
        source = f"from space.wire import limits\nvars(limits).update({values})"
        (tmp_path / "sitecustomize.py").write_text(source)
        return {"PYTHONPATH": ":".join([str(tmp_path), *sys.path])}

    return variables


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_200_clients_of_4_partitions_get_in_under_a_soft_limit_of_1024(start_server):
    server = start_server("--partitions", 4, data=None, prefix=ulimit("-Sn", 1024))
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    family = [psutil.Process(server.pid), *psutil.Process(server.pid).children()]
    assert [resource.prlimit(process.pid, resource.RLIMIT_NOFILE) for process in family] == [(hard, hard)] * 5
    with ExitStack() as stack:
        spaces = [stack.enter_context(connect(server.address, retry_for=5)) for _ in range(210)]
        assert [space.count(Note) for space in spaces] == [0] * 210
        assert family[0].num_fds() > 1024


@pytest.mark.parametrize("partitions", [1, 4])
def test_at_the_hard_limit_the_log_and_the_client_say_so_and_the_others_go_on(start_server, partitions):
    server = start_server("--partitions", partitions, prefix=ulimit("-n", 100))
    spaces = []
    with ExitStack() as stack:
        with pytest.raises(Unavailable, match="limit of 100 open files"):
            while len(spaces) < 100:
                spaces.append(stack.enter_context(connect(server.address, retry_for=0)))
        assert server.log.count("limit of 100 open files") == 1
        assert spaces[0].write(Note("still served"))
    with connect(server.address) as space:
        assert space.count(Note) == 1


def test_connections_that_use_up_the_files_without_a_word_are_logged_and_closed(start_server):
    server = start_server(data=None, prefix=ulimit("-n", 100))
    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30)) for _ in range(90)]
        eventually(lambda: "limit of 100 open files" in server.log)
        with suppress(ConnectionResetError):
            while silent[0].recv(1024):
                pass
        with connect(server.address) as space:
            assert space.describe() == []


def test_the_number_of_connections_and_rpcs_is_limited(start_server, with_limits):
    at = f"127.0.0.1:{free_port()}"
    server = start_server("--metrics", at, env=with_limits(CONNECTIONS=3, CONCURRENT_RPCS=5, WEB_CONNECTIONS=2))
    with connect(server.address) as space, RawSocket(server), RawSocket(server):
        for address in (server.address, server.grpc_address):
            with pytest.raises(Unavailable, match="limit of 3 connections"):
                connect(address, retry_for=0)
        space.define(Note)
    with connect(server.grpc_address), channel_to(server) as channel:
        request = space_pb2.TakeRequest(query={"type": "Note"}, timeout=60)
        takes = [background(SpaceStub(channel).Take, request) for _ in range(6)]
        [refused, *_] = eventually(lambda: [take for take in takes if take.done()])
        assert refused.exception().code() is grpc.StatusCode.RESOURCE_EXHAUSTED

    def scrape():
        with closing(HTTPConnection(at)) as http, suppress(ConnectionError):
            http.request("GET", "/metrics")
            return http.getresponse().status

    with closing(HTTPConnection(at)) as one, closing(HTTPConnection(at)) as two:
        one.connect(), two.connect()
        assert scrape() is None
    assert eventually(scrape) == 200


def test_half_sent_frames_share_a_budget_and_whole_ones_still_arrive(start_server):
    server = start_server(data=None)
    process, half = psutil.Process(server.pid), LENGTH.pack(24 * limits.MIB) + bytes(12 * limits.MIB)
    with connect(server.address) as space:
        space.define(Note)
        before = process.memory_info().rss
        with ExitStack() as stack:
            clients = [stack.enter_context(RawSocket(server)) for _ in range(20)]
            for client in clients:
                client.greet()
            senders = [background(client.socket.sendall, half) for client in clients]
            eventually(lambda: sum(sender.done() for sender in senders) >= 2)  # So one has been hung up on.
            assert space.write(Note("a small frame does not wait"))
            assert process.memory_info().rss - before < 4 * limits.PARTIAL_FRAME_BYTES
            for client in clients:
                with suppress(OSError):
                    client.socket.shutdown(socket.SHUT_RDWR)
        spaces = [connect(server.address) for _ in range(6)]
        writers = [background(each.write, Note("x" * 12 * limits.MIB)) for each in spaces]
        assert all(writer.result(60) for writer in writers)
        assert space.count(Note) == 7
