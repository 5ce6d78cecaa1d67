"""Which certificates the SDK trusts, and what it says of the others."""

import subprocess
from datetime import UTC, datetime

import pytest
import trustme

from space_client import QueryError, Unavailable
from tests.support import Server
from tests.support.server import SPACE, clean_environment

AUTHORITY = trustme.CA()


def serve_tls(folder, *names, **dates):
    AUTHORITY.issue_cert(*names, **dates).private_key_and_cert_chain_pem.write_to_path(pair := folder / "pair.pem")
    return Server(None, "--tls-cert", pair, "--tls-key", pair, "--token", "t")


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with serve_tls(tmp_path_factory.mktemp("tls"), "127.0.0.1") as server:
        yield server


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"])
def test_an_authority_in_the_systems_store_is_trusted(secured, tmp_path, variable):
    AUTHORITY.cert_pem.write_to_path(file := tmp_path / "0123abcd.0")
    store = {variable: str(tmp_path if variable == "SSL_CERT_DIR" else file)}
    command = [*SPACE, "types", "--address", f"grpcs://{secured.address}", "--token", "t"]
    done = subprocess.run(command, capture_output=True, text=True, env=clean_environment(**store))
    assert done.returncode == 0, done.stderr


def test_a_given_authority_replaces_the_systems(secured, connect, tmp_path, monkeypatch):
    AUTHORITY.cert_pem.write_to_path(tmp_path / "store.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "store.pem"))
    assert connect(f"grpcs://{secured.address}", token="t").describe() == []
    with pytest.raises(Unavailable, match="not trusted"):
        connect(f"grpcs://{secured.address}", token="t", ca=trustme.CA().cert_pem.bytes(), retry_for=3600)


def test_a_command_says_in_one_line_that_a_certificate_is_not_trusted(secured):
    command = [*SPACE, "types", "--address", f"grpcs://{secured.address}", "--token", "t"]
    done = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    [line] = done.stderr.splitlines()
    assert done.returncode == 3
    assert "is not trusted" in line
    assert "--ca" in line


@pytest.mark.parametrize("sdk", ["blocking"])
def test_other_faults_of_tls_are_named(secured, shared_server, connect, tmp_path):
    ca = AUTHORITY.cert_pem.bytes()
    with pytest.raises(Unavailable, match="issued for another host"):
        connect(f"grpcs://localhost:{secured.port}", token="t", ca=ca)
    with pytest.raises(Unavailable, match=f"does not speak TLS.*grpc://{shared_server.address}"):
        connect(f"grpcs://{shared_server.address}")
    with pytest.raises(Unavailable, match=f"grpcs://{secured.address}"):
        connect(secured.grpc_address, token="t", retry_for=0)
    with pytest.raises(QueryError, match="PEM"):
        connect(f"grpcs://{secured.address}", ca=b"no certificate", retry_for=0)
    with (
        serve_tls(tmp_path, "127.0.0.1", not_after=datetime(2020, 1, 1, tzinfo=UTC)) as expired,
        pytest.raises(Unavailable, match="expired"),
    ):
        connect(f"grpcs://{expired.address}", token="t", ca=ca)
