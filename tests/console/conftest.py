"""The `space` command, run in this process against a real server that each test finds empty."""

import json

import pytest
from click.testing import CliRunner

from space_client import connect
from space_console.main import main
from space_console.transfer import lines
from tests.console.orders import HOSTILE, Order
from tests.support import Server
from tests.support.server import clean_environment


@pytest.fixture(scope="session")
def console_server():
    with Server() as server:
        yield server


@pytest.fixture
def address(console_server):
    return f"unix:{console_server.socket}"


@pytest.fixture
def space(address):
    with connect(address) as space:
        yield space
        while schemas := space.describe():
            space.drop_type(schemas[0].name)


@pytest.fixture
def run(space, address):
    """`run("count", "Order")` gives click's result, having checked the exit code. `.lines` is its JSON Lines."""

    def run(*args, code=0, input=None):
        result = CliRunner().invoke(
            main, list(map(str, args)), input, env={"SPACE_ADDRESS": address}, catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        if result.stdout.startswith("{"):
            result.lines = list(map(json.loads, result.stdout_bytes.splitlines()))
        return result

    return run


@pytest.fixture
def load(run, tmp_path):
    def load(content, *args, name="T", suffix=".csv", code=0):
        path = tmp_path / f"file{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return run("import", name, path, *args, code=code)

    return load


@pytest.fixture(params=["one chunk", "a chunk a row"])
def chunking(request, monkeypatch):
    if request.param == "a chunk a row":
        monkeypatch.setattr(lines, "CHUNK_CHARS", 0)


@pytest.fixture
def orders(space):
    space.write_many([Order(1, 7), Order(2, 3), Order(3, 5, HOSTILE)])


@pytest.fixture
def env(address, tmp_path):
    return clean_environment(SPACE_ADDRESS=address, XDG_STATE_HOME=str(tmp_path), TERM="xterm", COLUMNS="100")
