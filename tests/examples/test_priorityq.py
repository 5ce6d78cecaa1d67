"""The priority queue example, run as a user runs it."""

import re
import subprocess
import sys

import pytest


@pytest.fixture
def run(pytestconfig):
    def run(*args):
        command = [sys.executable, "-m", "examples.priorityq", *args]
        return subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)

    return run


def orders_by_worker(result):
    assert (result.returncode, result.stderr) == (0, "")
    taken = {}
    for name, id, priority in re.findall(r"^(Worker .*) took order id:(\d+) priority:(\d)", result.stdout, re.M):
        taken.setdefault(name, []).append((int(priority), int(id)))
    return taken


def test_it_starts_its_own_server_and_each_order_is_taken_once_in_order(run):
    result = run()
    taken = orders_by_worker(result)
    assert sorted(id for orders in taken.values() for _, id in orders) == list(range(100))
    assert all(orders == sorted(orders) for orders in taken.values())
    assert "grpc://127.0.0.1:" in result.stdout
    assert "100 orders taken by 2 workers; 0 left." in result.stdout


def test_workers_keep_to_their_bands(run, shared_server):
    result = run("--orders", "300", "--bands", "1-3:3,4-6:2,7-9:1", "--address", shared_server.address)
    taken = orders_by_worker(result)
    assert sum(map(len, taken.values())) == 300
    assert "by 6 workers" in result.stdout
    for name, orders in taken.items():
        low, high = map(int, re.search(r"band (\d)-(\d)", name).groups())
        assert all(low <= priority <= high for priority, _ in orders)


@pytest.mark.parametrize(("bands", "message"), [("1-3:2,7-9:1", "priority 4, 5, 6"), ("9-1:2", "not LOW-HIGH")])
def test_bad_bands_are_explained(run, bands, message):
    result = run("--bands", bands)
    assert result.returncode == 2
    assert message in result.stderr
