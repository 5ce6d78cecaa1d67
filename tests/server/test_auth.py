"""Tokens and TLS, on every listener."""

from dataclasses import dataclass

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from space.server.auth import Tokens
from space.server.listeners.network import CannotServe, Endpoint, Tls
from space.wire import space_pb2
from space.wire.commands import Stats
from space.wire.frames import Hello, encode
from space.wire.results import Welcome
from space.wire.space_pb2_grpc import SpaceStub
from space_client import Denied, Unavailable, connect
from tests.support import Server
from tests.support.raw import RawSocket, RawStream, channel_to


@dataclass
class Note:
    text: str


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    file = tmp_path_factory.mktemp("token") / "token"
    file.write_text("writer\r\n")
    with Server(None, "--token-file", file, env={"SPACE_READ_TOKEN": "reader"}) as server:
        yield server
        assert "writer" not in server.log


@pytest.fixture(params=["address", "grpc_address", "socket"])
def address(request, guarded):
    return f"unix:{guarded.socket}" if request.param == "socket" else getattr(guarded, request.param)


def bearer(token):
    return [("authorization", f"Bearer {token}")] if token else []


@pytest.mark.parametrize("token", [None, "wrong", "write", "writer ", "wrîter"])
def test_without_the_token_there_is_no_way_in(address, token):
    with pytest.raises(Denied), connect(address, token=token) as space:
        space.stats()


def test_a_read_only_token_reads_and_changes_nothing(address):
    with connect(address, token="writer") as writer, connect(address, token="reader") as reader:
        writer.write(Note("kept"))
        for change in (reader.take, reader.claim, reader.clear, reader.drop_type, lambda _: reader.write(Note("new"))):
            with pytest.raises(Denied):
                change(Note)
        assert reader.read_many(Note) == [Note("kept")]
        assert writer.take(Note) == Note("kept")


def test_only_the_socket_answers_a_probe_without_a_token_and_that_admits_nobody(guarded):
    with RawSocket(guarded) as socket, RawStream(guarded, bearer("reader")) as stream:
        assert isinstance(socket.greet(probe=True, token=None), Welcome)
        socket.submit(Stats(1))
        assert socket.last_words().code == "ProtocolError"
        stream.send(encode(Hello(probe=True)))
        assert stream.last_words().code == "Denied"


@pytest.mark.parametrize(
    ("token", "code"), [(None, "UNAUTHENTICATED"), ("wrong", "UNAUTHENTICATED"), ("reader", "PERMISSION_DENIED")]
)
def test_a_plain_rpc_needs_the_full_token_to_change_anything(guarded, token, code):
    with channel_to(guarded) as channel, pytest.raises(grpc.RpcError) as refusal:
        SpaceStub(channel).DropType(space_pb2.TypeName(type="Note"), metadata=bearer(token))
    assert refusal.value.code().name == code


@pytest.mark.parametrize("token", [None, "wrong"])
def test_a_stream_without_the_token_is_refused_before_anything_is_read(guarded, token):
    with RawStream(guarded, bearer(token)) as stream:
        assert stream.last_words().code == "Denied"


def test_reflection_needs_a_token_and_health_does_not(guarded):
    def services(token):
        request = reflection_pb2.ServerReflectionRequest(list_services="")
        stub = reflection_pb2_grpc.ServerReflectionStub(channel)
        [reply] = stub.ServerReflectionInfo(iter([request]), metadata=bearer(token))
        return {service.name for service in reply.list_services_response.service}

    with channel_to(guarded) as channel:
        assert {"spacegrid.v1.Space", "spacegrid.v1.Stream", "grpc.health.v1.Health"} <= services("reader")
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            services(None)
        for service in ("", "spacegrid.v1.Space"):
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
            assert reply.status == reply.SERVING


def test_tls_serves_only_those_who_trust_its_certificate(start_server, tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    server = start_server("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem", "--token", "t")
    with connect(f"grpcs://{server.address}", token="t", ca=authority.cert_pem.bytes()) as space:
        space.write(Note("secret"))
        assert space.take(Note) == Note("secret")
    for scheme, ca in [("grpcs", trustme.CA().cert_pem.bytes()), ("grpc", None)]:
        with (
            pytest.raises(Unavailable),
            connect(f"{scheme}://{server.address}", token="t", ca=ca, retry_for=0) as space,
        ):
            space.stats()


def test_a_key_that_is_not_the_certificates_is_explained(tmp_path):
    authority = trustme.CA()
    authority.issue_cert("a.test").cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    authority.issue_cert("b.test").private_key_pem.write_to_path(tmp_path / "key.pem")
    with pytest.raises(CannotServe, match="not a PEM certificate and its"):
        Tls.load(tmp_path / "cert.pem", tmp_path / "key.pem")


@pytest.mark.parametrize("ip", ["0.0.0.0", "::", "192.0.2.1"])
def test_beyond_loopback_takes_both_a_token_and_tls(ip):
    endpoint, tls = Endpoint(ip, 7410), Tls(b"certificate", b"key")
    endpoint.check_safe(Tokens("t"), tls)
    for tokens, offered, missing in [(Tokens(), tls, "needs a token"), (Tokens("t"), None, "needs TLS")]:
        with pytest.raises(CannotServe, match=missing):
            endpoint.check_safe(tokens, offered)
