"""Tools for tests of calls that go straight to partitions."""

import os
import signal
from contextlib import closing, contextmanager
from unittest.mock import patch

from space_client.transport import direct, routing
from space_client.transport.blocking import Connection
from space_client.transport.dialing import dialer_for
from tests.support.raw import RawSocket
from tests.support.waiting import eventually


@contextmanager
def eager_direct_connections(address):
    """Makes each call wait for its routing hint and direct connection, so it bypasses the router if it can."""

    def ask_now(_, command, then):
        def asking():
            then((yield command))

        connection.run(asking())

    def open_now(self, partition):
        if opened := open_later(self, partition):
            eventually(lambda: opened.dialer.up or partition not in self._direct)
        return opened

    open_later = direct.BaseDirectConnections._open
    with (
        closing(Connection(dialer_for(address, None, None, "commit", 30, None), 30)) as connection,
        patch.object(routing, "is_time_to_ask", lambda calls: True),
        patch.object(direct.BaseDirectConnections, "_ask_later", ask_now),
        patch.object(direct.BaseDirectConnections, "_open", open_now),
    ):
        yield


def listeners_of(server):
    with RawSocket(server) as client:
        return client.greet(probe=True).partitions


def pid_of(space, partition):
    return int(space.stats()["partitions"][partition]["owner"].removeprefix("process "))


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
