"""`space serve` as a process: starting, refusing to start, stopping, crashing, and running out of room."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from space.server.launch import single
from space.wire.limits import KIB, MIB
from space_client import Full, StorageError, Unavailable, connect, entry
from space_console.main import main
from tests.support import eventually
from tests.support.disk import small_disk
from tests.support.raw import RawSocket, RawStream


@entry(id="id")
@dataclass
class Item:
    id: int
    body: str = ""


def test_help_loads_neither_the_server_nor_the_sdk():
    script = "import sys, space_console.main as m; m.main(['--help'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "serve" in words
    assert not {"grpc", "msgspec", "asyncio", "rich", "space_client", "space.server"} & set(words)


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["--listen", "7410"], 1, "not HOST:PORT"),
        (["--listen", "127.0.0.1:70000"], 1, "not HOST:PORT"),
        (["--data", "somewhere"], 2, "--data or --memory"),
        (["--token", ""], 2, "not empty"),
        (["--token", "same", "--read-token", "same"], 2, "must differ"),
        (["--tls-cert", __file__], 2, "together"),
        (["--memory-ceiling", "lots"], 2, "not a size"),
        (["--listen", "0.0.0.0:7410"], 1, "needs a token (--token-file) and TLS"),
    ],
)
def test_bad_settings_get_a_sentence(args, code, message, monkeypatch):
    monkeypatch.setattr(single.Endpoint, "check_free", lambda _: pytest.fail("it went on to listen"))
    result = CliRunner().invoke(main, ["serve", "--memory", *args])
    assert (result.exit_code, message in result.output) == (code, True), result.output


def test_a_second_server_says_whether_it_is_the_port_or_the_folder(start_server):
    first = start_server(port=0)
    with pytest.raises(ChildProcessError, match=f"exited with 1: Error: the port {first.address} is in use"):
        start_server(port=first.port)
    with pytest.raises(ChildProcessError, match=f"exited with 1: Error: the data folder {first.data} is in use"):
        start_server(data=first.data)
    with RawSocket(first) as client:
        assert client.greet().socket == str(first.socket)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_and_it_returns_at_the_same_socket(server, how):
    with connect(server.address) as space, RawStream(server) as stream, RawSocket(server) as socket:
        space.write(Item(1))
        claim = space.claim(Item)
        before = stream.greet()
        socket.greet()
        assert server.stop(how) == 0
        assert (stream.receive(), socket.receive()) == (None, None)
        assert not server.socket.exists()
        assert "Traceback" not in server.log
        with RawSocket(server.start()) as socket:
            after = socket.greet()
        assert (after.socket, after.instance != before.instance) == (before.socket, True)
        assert space.count(Item, state="held") == 1
        claim.done()
        assert space.count(Item, state="any") == 0


@pytest.mark.parametrize("sync", ["commit", "second"])
def test_acknowledged_writes_and_takes_survive_kill_9(start_server, sync):
    server = start_server("--sync", sync)
    written, taken = [], []

    def work(space):
        with suppress(Unavailable):
            for id in range(1_000_000):
                space.write(Item(id))
                written.append(id)
                if id % 3 == 2:
                    taken.append(space.take(Item).id)

    with ThreadPoolExecutor() as threads, connect(server.address, retry_for=0) as space:
        working = threads.submit(work, space)
        eventually(lambda: len(written) > 500)
        server.kill()
        working.result()
    with connect(server.start().address) as space:
        stored = [item.id for item in space.read_many(Item)]
    # The one call that was under way may have happened too.
    kept = written[len(taken) :]
    assert stored in (kept, kept[1:], [*kept, len(written)])


@pytest.mark.parametrize(("stop", "file"), [("stop", "journal.db"), ("kill", "journal.db-wal")])
def test_it_will_not_start_on_a_damaged_record(server, stop, file):
    with connect(server.address) as space:
        for id in range(20):
            space.write(Item(id, f"<body {id}>"))
    getattr(server, stop)()
    path = server.data / file
    path.write_bytes(path.read_bytes().replace(b"<body 7>", b"<BODY 7>"))
    with pytest.raises(ChildProcessError, match=r"(?s)exited with 1: .*Error: .*record \d+ .*space restore"):
        server.start()


def write_until(error, space, size):
    stored = 0
    with pytest.raises(error):
        for id in range(100_000):
            space.write(Item(id, "x" * size))
            stored += 1
    return stored


def can_write(space, size):
    with suppress(StorageError, Full):
        return space.write(Item(-1, "x" * size))


@pytest.mark.parametrize("remedy", ["drain", "make room"])
def test_a_full_disk_refuses_writes_while_reads_and_draining_go_on(start_server, tmp_path, remedy):
    with small_disk(tmp_path / "disk", 72) as disk:
        (disk / "ballast").write_bytes(bytes(24 * MIB))
        server = start_server(data=disk / "data")
        with connect(server.address) as space:
            stored = write_until(StorageError, space, 100 * KIB)
            assert space.count(Item) == stored > 100
            assert [space.take(Item).id for _ in range(10)] == list(range(10))
            time.sleep(0.3)
            assert not can_write(space, 1)
            left = stored - 10
            if remedy == "drain":
                left -= len(space.take_many(Item))
            else:
                (disk / "ballast").unlink()
            eventually(lambda: can_write(space, 100 * KIB))
        with connect(server.restart().address) as space:
            assert space.count(Item) == left + 1


def test_at_the_memory_ceiling_writes_are_refused_and_takes_go_on(start_server):
    with connect(start_server("--memory-ceiling", "128MiB", data=None).address) as space:
        stored = write_until(Full, space, MIB)
        assert 0 < stored <= 128
        assert len(space.take_many(Item)) == stored
        eventually(lambda: can_write(space, MIB))
