"""The commands that write, find and remove entries."""

import json
import os
import signal
import subprocess

import pytest

from tests.console.orders import Order
from tests.support import eventually
from tests.support.server import SPACE

pytestmark = pytest.mark.usefixtures("orders")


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
