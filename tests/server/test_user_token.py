"""A server that is given no token admits its own user, and nobody else. Another user is another home folder here."""

import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import grpc
import pytest

from space.wire import space_pb2, stream_pb2, tokens
from space.wire.frames import encode
from space.wire.results import Failure
from space.wire.space_pb2_grpc import SpaceStub
from space_client import Denied, Unavailable, connect
from space_client.transport.links import stream
from tests.support.direct import listeners_of
from tests.support.entries import Note, Proxy
from tests.support.raw import RawStream, channel_to
from tests.support.server import SPACE, clean_environment, free_port
from tests.support.waiting import eventually


@pytest.fixture(params=["shared_server", "partitioned_server"])
def default_server(request):
    return request.getfixturevalue(request.param)


def ways_in(server):
    return [
        server.address,
        server.tcp_address,
        server.grpc_address,
        f"grpc://localhost:{server.port}",
        f"unix:{server.socket}",
    ]


def space_token(**variables):
    return subprocess.run([*SPACE, "token"], capture_output=True, text=True, env=clean_environment(**variables))


def test_its_user_gets_in_by_every_way(default_server):
    for address in ways_in(default_server):
        with connect(address) as space:
            assert space.stats()["clients"]
    with connect(default_server.grpc_address) as space:
        queue = space.queue("own token")
        direct = getattr(space._connection, "_direct", None)
        eventually(lambda: len(queue) == 0 and (direct is None or any(one.dialer.up for one in direct.values())))


@pytest.mark.parametrize("has_a_token", [False, True])
def test_another_user_is_denied_until_given_the_token(default_server, tmp_path, monkeypatch, has_a_token):
    token, partitions = space_token().stdout.strip(), listeners_of(default_server)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    if has_a_token:
        assert tokens.ensure_user_token() != token
    for address in [*ways_in(default_server), *(f"unix:{partition.socket}" for partition in partitions)]:
        with pytest.raises(Denied, match="space token"):
            connect(address)
        connect(address, token=token).close()
    with channel_to(default_server) as channel, pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        SpaceStub(channel).DropType(space_pb2.TypeName(type="Note"), metadata=[])
    for partition in partitions:
        with pytest.raises((Denied, Unavailable)), connect(f"grpc://127.0.0.1:{partition.port}", retry_for=0) as space:
            space.stats()


def test_the_token_is_made_once_and_kept_private(tmp_path, start_server):
    home = {"XDG_CONFIG_HOME": str(tmp_path / "new")}
    with ThreadPoolExecutor() as pool:
        [printed] = {done.stdout for done in pool.map(lambda _: space_token(**home), range(3))}
    [file] = (tmp_path / "new/spacegrid").iterdir()
    assert file.read_text() == printed
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]
    file.chmod(0o644)
    with pytest.raises(ChildProcessError, match="not private to this user"):
        start_server(env=home)
    with pytest.raises(ChildProcessError, match=r"cannot keep the user's token.*--token-file"):
        start_server(env={"XDG_CONFIG_HOME": str(file)})


def test_insecure_lets_anyone_in_and_a_given_token_only_its_holders(start_server, tmp_path, monkeypatch):
    tokens.ensure_user_token()
    with pytest.raises(Denied, match="needs a token: "):
        connect(start_server("--token", "given", "--insecure", data=None).address)
    server = start_server("--insecure", data=None)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for address in ways_in(server):
        connect(address).close()


@pytest.mark.parametrize("variable", ["SPACE_TOKEN", "SPACE_TOKEN_FILE", "SPACE_READ_TOKEN"])
def test_an_empty_variable_is_refused(start_server, variable):
    with pytest.raises(ChildProcessError, match=f"exited with 2(.|\n)*{variable} must hold a token"):
        start_server("--insecure", env={variable: ""})


def test_metrics_need_no_token_unless_one_was_given(start_server):
    start_server("--metrics", at := f"127.0.0.1:{free_port()}", data=None)
    with closing(HTTPConnection(at)) as http:
        http.request("GET", "/metrics")
        assert http.getresponse().status == 200


@contextmanager
def listener_that_sends(challenge):
    """A stand-in for a space, which refuses everyone. Gives its address and all that it has been sent."""
    heard = []

    def exchange(requests, context):
        heard.extend([dict(context.invocation_metadata()).get("authorization", ""), next(requests).decode("latin-1")])
        context.send_initial_metadata([(tokens.CHALLENGE_KEY, challenge)])
        yield stream_pb2.Frame(message=encode([(0, Failure("Denied", "no"))])).SerializeToString()

    methods = {"Exchange": grpc.stream_stream_rpc_method_handler(exchange)}
    server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("spacegrid.v1.Stream", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}", heard
    finally:
        server.stop(0).wait()


def test_a_port_never_gets_the_token_and_its_ticket_opens_nothing_else(shared_server):
    with listener_that_sends(f"{shared_server.address}/0123") as (address, heard), pytest.raises(Denied):
        connect(address)
    assert tokens.user_token() not in "".join(heard)
    [ticket] = [text.removeprefix("Bearer ") for text in heard if text.startswith("Bearer ")]
    with pytest.raises(Denied):
        connect(shared_server.grpc_address, token=ticket)


def test_another_users_listener_gets_nothing_by_passing_on_a_challenge(shared_server, monkeypatch):
    with RawStream(shared_server, metadata=[]) as stranger:
        challenge = dict(stranger._incoming.initial_metadata())[tokens.CHALLENGE_KEY]
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with listener_that_sends(challenge) as (address, heard), pytest.raises(Denied):
        connect(address)
    assert heard
    assert tokens.USER_PREFIX not in "".join(heard)
    with pytest.raises(Denied):
        connect(f"unix:{shared_server.socket}")


def test_the_users_own_proxy_leads_in(shared_server, tmp_path):
    with closing(Proxy(shared_server, "grpc", tmp_path)) as proxy, connect(proxy.address) as space:
        space.count(Note)
        assert proxy.connections == 2


@pytest.mark.parametrize(
    ("address", "token", "expected"),
    [
        ("space.test:1", "given", (True, "given")),
        ("grpc://space.test:1", "given", (False, "given")),
        ("localhost:1", "given", (False, "given")),
        ("space.test:1", None, (False, None)),
    ],
)
def test_beyond_loopback_a_given_token_means_tls_and_the_users_stays_home(monkeypatch, address, token, expected):
    dialed = []

    def record(_target, tls, _ca, token):
        dialed.append((tls, token))
        raise ConnectionRefusedError

    tokens.ensure_user_token()
    monkeypatch.setattr(stream, "StreamLink", record)
    with pytest.raises(Unavailable):
        connect(address, token=token, retry_for=0)
    assert set(dialed) == {expected}


@pytest.mark.parametrize("partitions", [1, 4])
def test_whatever_a_space_makes_is_private_under_any_umask(start_server, tmp_path, partitions):
    previous = os.umask(0)
    try:
        server = start_server("--partitions", partitions)
        with connect(server.address) as space, connect(tmp_path / "embedded") as embedded:
            space.write(Note("private"))
            space.backup(tmp_path / "backup")
            subprocess.run([*SPACE, "restore", tmp_path / "backup", "--data", tmp_path / "restored"], check=True)
            assert os.path.dirname(embedded.address) == f"unix:{server.socket.parent}"
            assert [path for path in [server.socket.parent, *tmp_path.rglob("*")] if path.stat().st_mode & 0o077] == []
    finally:
        os.umask(previous)
