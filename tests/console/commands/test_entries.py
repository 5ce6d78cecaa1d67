"""The commands about entries and types."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

import pytest

from space_client import connect, entry
from space_console.main import COMMANDS
from tests.support import eventually
from tests.support.server import SPACE, clean_environment, free_port

HOSTILE = "[bold red]x[/] :smile: \x1b]0;title\x07\x9b2J\u202e"


@entry(id="id", ordered=["priority"])
@dataclass
class Order:
    id: int
    priority: int
    note: str = ""


@pytest.fixture(autouse=True)
def orders(space):
    space.write_many([Order(1, 7), Order(2, 3), Order(3, 5, HOSTILE)])


@pytest.fixture
def env(address, tmp_path):
    return clean_environment(SPACE_ADDRESS=address, XDG_STATE_HOME=str(tmp_path), TERM="xterm", COLUMNS="100")


def on_a_terminal(env, *args, typed=()):
    """Each of `typed` is sent at a prompt."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen([*SPACE, *args], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    shown, keys = b"", list(typed)
    with suppress(OSError):
        while piece := os.read(ours, 65536):
            shown += piece
            if keys and shown.endswith(b"> "):
                os.write(ours, keys.pop(0).encode())
    os.close(ours)
    assert process.wait() == 0, shown
    return shown.decode()


def test_write_read_take_count(run):
    assert run("write", "Order", '[{"id": 4, "priority": 1}, {"id": 5, "priority": 9}]').stdout == "Stored 2 entries.\n"
    assert run("read", "Order", "ORDER BY priority").lines == [{"id": 4, "priority": 1, "note": ""}]
    assert [each["id"] for each in run("take", "Order", "priority < 5", "-n", 9).lines] == [4, 2]
    assert run("take", "Order", "priority < 5", code=1).stdout == ""
    assert run("count", "Order").stdout == "3\n"
    run("write", "Order", "-", "--delay", "1h", input='{"id": 6, "priority": 1}')
    assert run("count", "Order", "--state", "delayed", "--json").lines == [{"count": 1}]


@pytest.mark.parametrize("command", ["read", "take", "count", "clear", "revive", "explain", "export", "describe"])
def test_a_misspelt_type_is_not_taken_for_an_empty_one(run, command):
    assert "there is no type 'ordr'; did you mean 'Order'?" in run(command, "ordr", code=2).stderr


def test_waiting_for_a_type_is_allowed(run):
    assert "Waiting, although there is no type 'Later'" in run("take", "Later", "--timeout", "10ms", code=1).stderr


def test_write_defines_a_type_only_when_asked(run, space):
    assert "--create" in run("write", "Event", "{}", code=2).stderr
    run("write", "Event", '{"on": {"$date": "2027-01-02"}}', "--create")
    assert space.read("Event")["on"].year == 2027
    assert run("take", "Event").lines == [{"on": {"$date": "2027-01-02"}}]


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


def test_clear_asks_before_removing_everything(run, space):
    run("clear", "Order", input="n\n", code=5)
    assert "--yes" in run("clear", "Order", input="", code=5).stderr
    assert run("clear", "Order", "id = 1").stdout == "Removed 1 entry.\n"
    assert "every ready entry of Order (2)" in run("clear", "Order", input="y\n").stderr
    assert space.count(Order) == 0


def test_a_dead_entry_is_found_explained_and_revived(run, space):
    space.claim(Order).fail("no such customer", retry=False)
    [status] = run("read", "Order", "--state", "dead", "--status").lines
    assert (status["entry"]["id"], status["state"], status["reason"]) == (1, "dead", "no such customer")
    assert run("stats").stdout.splitlines()[2].split()[:5] == ["Order", "2", "0", "0", "1"]
    assert run("revive", "Order", "--json").lines == [{"revived": 1}]
    assert run("stats", "--json").lines[0]["types"]["Order"]["ready"] == 3


def test_regulate(run):
    [rules] = run("regulate", "Order", "--pause", "--backoff", "2m", "--json").lines
    assert (rules["paused"], rules["backoff"]) == (True, 120)
    run("take", "Order", code=1)
    assert "Order (paused)" in run("stats").stdout
    [rules] = run("regulate", "Order", "--reset", "backoff", "--json").lines
    assert (rules["paused"], rules["backoff"]) == (True, 1)
    run("regulate", "Order", "--resume")
    run("take", "Order")


def test_regulate_shows_limits_of_both_kinds(run):
    run("regulate", "Order", "--rate", "10")
    assert "concurrency per priority" in run("regulate", "Order", "--concurrency", "2", "--per", "priority").stdout
    [rules] = run("regulate", "Order", "--json").lines
    assert (rules["rate"], rules["per"]) == (10, {"priority": {"concurrency": 2}})
    [rules] = run("regulate", "Order", "--reset", "per", "--rate", "5", "--json").lines
    assert (rules["rate"], rules["per"]) == (5, None)


def test_types_describe_explain_and_sql(run):
    assert "id, priority, note" in run("types").stdout
    [described] = run("describe", "Order", "--json").lines
    assert (described["ordered"], described["fields"][2]) == (
        ["priority"],
        {"name": "note", "type": "str", "default": ""},
    )
    assert "priority int" in " ".join(run("describe", "Order").stdout.split())
    assert "priority" in run("explain", "Order", "priority < 4").stdout
    script = "SELECT sum(priority) AS s\nFROM Order;\n\nSELECT id FROM Order WHERE note = 'a;\n\n' OR id = 2"
    assert run("sql", input=script).lines == [{"s": 15}, {"id": 2}]


@pytest.mark.parametrize("how", ["full", "pipe", "closed"])
def test_take_keeps_an_entry_that_it_cannot_print(space, env, how):
    if how == "full" and not os.path.exists("/dev/full"):
        pytest.skip("no /dev/full")
    reading, writing = os.pipe()
    os.close(reading)
    redirect = {"full": ">/dev/full", "pipe": "", "closed": ">&-"}[how]
    command = ["sh", "-c", f'exec "$@" {redirect}', "sh", *SPACE, "take", "Order", "-n", "2"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, env=env, text=True)
    os.close(writing)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr
    assert [(status.entry.id, status.attempt) for status in space.statuses(Order)] == [(1, 0), (2, 0), (3, 0)]


def test_watch_until_ctrl_c(space, env):
    with subprocess.Popen(
        [*SPACE, "watch", "Order", "priority < 3"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env
    ) as watcher:
        assert watcher.stderr.readline() == b"Watching Order.\n"
        space.write_many([Order(8, 9), Order(9, 1)])
        space.take(Order, "id = 9")
        events = [json.loads(watcher.stdout.readline()) for _ in range(2)]
        watcher.send_signal(signal.SIGINT)
        assert (watcher.wait(), watcher.stderr.read()) == (130, b"")
    assert [(event["kind"], event["entry"]["id"]) for event in events] == [("written", 9), ("taken", 9)]


def test_take_waits_and_stats_shows_it(run, space, env):
    with subprocess.Popen(
        [*SPACE, "take", "Order", "id = 9", "--timeout", "1m"], stdout=subprocess.PIPE, env=env
    ) as taker:
        eventually(lambda: "id = 9" in run("stats").stdout)
        space.write(Order(9, 1))
        assert json.loads(taker.stdout.read())["id"] == 9
    assert space.get(Order, 9) is None


@pytest.mark.parametrize(
    "args", [["read", "Order", "-n", "3"], ["read", "Order", "id = 3", "--json"], ["export", "Order"]]
)
def test_a_terminal_shows_entries_as_text(env, args):
    shown = on_a_terminal(env, *args)
    assert "[bold red]x[/] :smile: \\u001b]0;title\\u0007\\u009b2J\\u202e" in shown


def test_the_prompt_survives_errors_and_remembers(env):
    shown = on_a_terminal(
        env,
        "sql",
        typed=["SELECT nope FROM Order;\n", "SELECT sum(id) * FROM;\n", "SELECT sum(priority) FROM Order;\n", "\x04"],
    )
    assert shown.count("Error:") == 2 and "15" in shown
    assert "15" in on_a_terminal(env, "sql", typed=["\x1b[A\n", "quit\n"])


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
