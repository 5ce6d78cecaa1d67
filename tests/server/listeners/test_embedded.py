"""An embedded space: threads, timers, Ctrl-C, forks, and its socket for other processes."""

import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import pytest

from space.journal.sqlite import SqliteJournal
from space.server.listeners.embedded import Embedded
from space.wire.commands import Stats
from space.wire.frames import Frame, Hello
from space.wire.limits import MIB
from space_client import StorageError, connect, entry
from tests.support import eventually


@entry(id="id")
@dataclass
class Item:
    id: int
    body: bytes = b""


class Client:
    """Attaches itself to a space as a link."""

    congested = False

    def __init__(self, space, deliver, closed=lambda: None):
        self.space, self.deliver, self.close = space, deliver, closed
        space.post((self, Hello(client="a")), wait=True)

    def send(self, frame):
        self.space.post((self, frame))


def run_program(code, *args):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(code), *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.stderr == ""
    return result.stdout.split()


def test_it_loads_no_grpc_and_leaves_the_collector_alone(tmp_path):
    code = """
        import gc, pathlib, sys, space_client
        before = gc.get_threshold(), gc.isenabled(), gc.get_freeze_count()
        with space_client.connect(pathlib.Path(sys.argv[1])) as space:
            space.stats(), space.address
            print(before == (gc.get_threshold(), gc.isenabled(), gc.get_freeze_count()), "grpc" in sys.modules)
    """
    assert run_program(code, tmp_path) == ["True", "False"]


def test_a_lone_call_is_answered_on_its_own_thread():
    with closing(Embedded(None)) as space:
        threads = []
        link = Client(space, lambda _: threads.append(threading.current_thread()))
        for number in range(1, 101):
            link.send(Frame([Stats(number)], []))
        eventually(lambda: len(threads) > 50)
        assert threads.count(threading.current_thread()) > 50


def test_threads_share_commits(tmp_path, monkeypatch):
    append, commits = SqliteJournal.append, []

    def slow_append(journal, record):
        commits.append(time.sleep(0.005))
        return append(journal, record)

    monkeypatch.setattr(SqliteJournal, "append", slow_append)
    with connect(tmp_path / "data") as space, ThreadPoolExecutor(16) as threads:
        assert all(threads.map(space.write, map(Item, range(320))))
        assert len(commits) < 160
    with connect(tmp_path / "data") as space:
        assert space.count(Item) == 320


def test_timers_run_while_nobody_calls():
    with connect("memory:") as space:
        space.write(Item(1), delay=0.05)
        assert space.take(Item, timeout=20) == Item(1)


def test_ctrl_c_waits_for_the_end_of_the_step():
    delivered = []

    def deliver(replies):
        if replies[0][0] == 1:
            signal.raise_signal(signal.SIGINT)
        delivered.append(replies[0][0])

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with closing(Embedded(None)) as space:
            link = Client(space, deliver)
            with pytest.raises(KeyboardInterrupt):
                link.send(Frame([Stats(1)], []))
                time.sleep(10)  # In case it was the timer thread that stepped.
            link.send(Frame([Stats(2)], []))
            eventually(lambda: delivered == [0, 1, 2])
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_callback_may_send():
    def deliver(replies):
        numbers.append(replies[0][0])
        if numbers[-1] == 1:
            link.send(Frame([Stats(2)], []))

    numbers = []
    with closing(Embedded(None)) as space:
        link = Client(space, deliver, lambda: numbers.append("closed"))
        link.send(Frame([Stats(1)], []))
        eventually(lambda: len(numbers) == 3)
    assert numbers == [0, 1, 2, "closed"]


def test_a_client_of_the_socket_and_the_host_wake_each_other():
    with connect("memory:") as host, connect(host.address) as client, ThreadPoolExecutor() as threads:
        for taker, writer in [(host, client), (client, host)]:
            host.count(Item)
            taking = threads.submit(taker.take, Item, timeout=20)
            time.sleep(0.05)
            writer.write(Item(1, bytes(12 * MIB)))
            assert taking.result() == Item(1, bytes(12 * MIB))
        assert client.count(Item) == 0


def test_a_forked_child_is_told_to_connect_to_the_socket(tmp_path):
    code = """
        import os, pathlib, sys, space_client
        space = space_client.connect(pathlib.Path(sys.argv[1]))
        space.define("Note")
        if (child := os.fork()) == 0:
            try:
                space.count("Note")
            except space_client.SpaceError as error:
                print("space.address" in str(error))
            with space_client.connect(space.address) as client:
                client.write({"from": "child"}, type="Note")
            space.close()
            sys.exit()
        os.waitpid(child, 0)
        space.write({"from": "parent"}, type="Note")
        os.kill(os.getpid(), 9)
    """
    assert run_program(code, tmp_path) == ["True"]
    with connect(tmp_path) as space:
        assert space.read_many("Note") == [{"from": "child"}, {"from": "parent"}]


def test_a_folder_moves_between_a_program_and_a_server(tmp_path, start_server):
    with connect(tmp_path / "data") as space:
        space.write(Item(1))
    server = start_server(data=tmp_path / "data")
    with pytest.raises(StorageError, match="in use"):
        connect(tmp_path / "data")
    with connect(server.address) as space:
        assert space.read(Item) == Item(1)
