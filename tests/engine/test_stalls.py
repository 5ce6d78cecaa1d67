"""Time in which the server did not listen counts against nobody."""

import signal
import time
from dataclasses import dataclass

from space.wire import commands, limits
from space.wire.results import Entries
from space_client import connect
from tests.support.raw import RawSocket, query


@dataclass
class Errand:
    n: int


def test_holds_outlast_a_stall_of_the_server(server):
    with connect(server.address) as space:
        space.write_many([Errand(1), Errand(2)])
        timed = space.claim(Errand, time_limit=1)
        with RawSocket(server) as worker:
            worker.greet(client="worker")
            held = worker.call(commands.Claim(1, query("Errand")))
            assert isinstance(held, Entries)
        assert space.count(Errand, state="held") == 2  # the server has seen the link break
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(limits.RECONNECT_GRACE_SECONDS + 2)
        server.process.send_signal(signal.SIGCONT)
        assert space.count(Errand, state="held") == 2
        timed.done()
        with RawSocket(server) as worker:
            assert worker.greet(client="worker", resume=True).holds == {held.meta[0].hold: held.seqs}
