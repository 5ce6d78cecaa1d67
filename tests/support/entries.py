"""Entry types and small tools that the SDK's tests share."""

import socket
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from space.wire.commands import Directions, Ping
from space_client import entry
from tests.support.server import clean_environment
from tests.support.waiting import eventually


@entry(name="Order", id="id", ordered=["priority"])
@dataclass
class Order:
    id: int
    priority: int = 5
    note: str = ""


@dataclass
class Note:
    """A type with no id, so a write that applied twice would show."""

    text: str


def ids(entries):
    return [entry.id for entry in entries]


def background(function, *args, **kwargs):
    """The future of a call on a thread of its own."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def waiting(space, function, *args, **kwargs):
    """As `background`, for a call on `space` that blocks. Returns once the space has the call."""
    space.define(Order)
    connection = space._connection
    main = connection.conversation

    def calls():
        """The callers' unanswered calls, without those that the SDK makes to open a direct connection."""
        everywhere = [call for one in (main, *list(main.direct.values())) for call in list(one._calls.values())]
        return {call for call in everywhere if not isinstance(call.command, Ping | Directions)}

    before = calls()
    future = background(function, *args, **kwargs)
    eventually(lambda: future.done() or calls() - before)
    for direct in list(getattr(connection, "_direct", {}).values()):
        connection._require_ping(direct)
    space.describe()  # One client's calls arrive in order.
    return future


def run_program(source, *args, **environment):
    """Runs a Python program and gives its output. The program must succeed, with nothing on standard error."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=clean_environment(**environment))
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


class Proxy:
    """Stands between a client and one of the test's servers, and loses what the server says when told to."""

    def __init__(self, server, interface, folder, host="127.0.0.1"):
        if interface == "socket":
            self._family, self._target = socket.AF_UNIX, str(server.socket)
            self._listener = socket.create_server(str(folder / "p"), family=socket.AF_UNIX)
            self.address = f"unix:{folder / 'p'}"
        else:
            self._family, self._target = socket.AF_INET, ("127.0.0.1", server.port)
            self._listener = socket.create_server((host, 0))
            self.address = f"{interface}://{host}:{self._listener.getsockname()[1]}"
        self.muted = False
        """While true, what the server says is thrown away."""
        self.refusing = False
        self.connections = 0
        self._sockets = []
        background(self._accept)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self.refusing:
                client.close()
                continue
            server = socket.socket(self._family)
            server.connect(self._target)
            self.connections += 1
            self._sockets += [client, server]
            background(self._copy, client, server, mutable=False)
            background(self._copy, server, client, mutable=True)

    def _copy(self, source, sink, mutable):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                if not (mutable and (self.muted or source not in self._sockets)):
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """End every connection. New ones are heard again."""
        sockets, self._sockets = self._sockets, []
        self.muted = False  # First, or a quick reconnection would lose its welcome.
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
