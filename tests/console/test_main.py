"""The `space` command as a whole: exit codes, completion, and what it loads."""

import subprocess
import sys

import pytest

from space_client import connect
from space_console.main import COMMANDS
from tests.console.orders import Order
from tests.support.server import SPACE, free_port

pytestmark = pytest.mark.usefixtures("orders")


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["write", "Order", "{id: 1}"], 2, "not valid JSON"),
        (["write", "Order", "5"], 2, "JSON object"),
        (["write", "Order", '{"id": 9, "priority": "high"}'], 2, "Order.priority must be int"),
        (["write", "Order", '{"id": 1, "priority": 1}', "--if-exists", "fail"], 5, "already exists"),
        (["read", "Order", "priorty < 3"], 2, "priority"),
        (["read", "Order", "--timeout", "soon"], 2, "not a duration"),
        (["clear", "Order", " "], 2, "it is empty"),
        (["sql", "SELECT * FROM Ordr"], 2, "did you mean 'Order'"),
        (["backup", "/no/such/folder/b"], 6, "cannot write the backup"),
    ],
)
def test_an_error_is_a_sentence_and_an_exit_code(run, space, args, code, words):
    assert words in run(*args, code=code).stderr
    assert space.count(Order) == 3


def test_away_and_denied_have_their_own_exit_codes(run, start_server):
    run("stats", "--address", f"127.0.0.1:{free_port()}", "--retry-for", 0, code=3)
    server = start_server("--token", "full", "--read-token", "look", data=None)
    with connect(server.address, token="full") as guarded:
        guarded.write(Order(1, 1))
    run("stats", "--address", server.address, code=4)
    assert run("regulate", "Order", "--json", "--address", server.address, "--token", "look").lines[0]["backoff"] == 1
    run("take", "Order", "--address", server.address, "--token", "look", code=4)


def test_completion_offers_commands_and_types(run, env):
    assert "_SPACE_COMPLETE=bash_complete" in run("completion", "bash").stdout
    for words, expected in [("space rev", "plain,revive"), ("space take Or", "plain,Order")]:
        asking = {"_SPACE_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert subprocess.check_output(SPACE, env=env | asking, text=True).split() == [expected]


def test_the_overview_loads_nothing_heavy(run):
    code = (
        "import sys; from space_console.main import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()
    assert "click" in loaded and not {"space_client", "rich", "msgspec", "grpc"} & set(loaded)
    for name in COMMANDS:
        assert f"Usage: space {name}" in run(name, "--help").stdout


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, gRPC must vouch for the socket")
def test_a_count_on_this_machine_loads_neither_grpc_nor_rich(space, console_server):
    space.define("Event")
    code = "import sys; from space_console.main import main; main(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", code, "count", "Event", "--address", f"localhost:{console_server.port}"]
    count, loaded = subprocess.check_output(command, text=True).splitlines()
    assert count == "0" and not {"rich", "grpc", "asyncio", "space.engine"} & set(loaded.split())
