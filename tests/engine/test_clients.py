"""What becomes of a client's holds when it dies, stalls or reconnects, or the server restarts."""

import signal
import subprocess
import sys

import pytest

import space_client
from space.wire.commands import Claim
from space_client.transport.conversation import Call
from tests.simulation.scripted import ITEMS, write
from tests.support.entries import Order

HOLDER = """
import ctypes, sys
from space_client import connect
claim = connect(sys.argv[1]).claim("Order", timeout=10)
print(claim.attempt, claim.redelivered, flush=True)
ctypes.PyDLL(None).sleep(int(sys.argv[2]))  # holds the GIL
claim.done()
"""


def hold(address, seconds):
    holder = subprocess.Popen([sys.executable, "-c", HOLDER, address, str(seconds)], stdout=subprocess.PIPE, text=True)
    with holder.stdout:
        return holder, holder.stdout.readline().strip()


def test_the_first_death_is_free_and_later_ones_cost_an_attempt(server):
    with space_client.connect(server.address) as space:
        space.regulate(Order, backoff=0)
        space.write(Order(1))
        for address, expected in [(server.address, "1 False"), (server.grpc_address, "1 True")]:
            holder, said = hold(address, 60)
            assert said == expected
            holder.send_signal(signal.SIGKILL)
            holder.wait()
            assert space.read(Order, timeout=10) == Order(1)
        assert space.claim(Order).attempt == 2


@pytest.mark.parametrize("seconds", [10, pytest.param(60, marks=pytest.mark.soak)])
def test_a_handler_that_holds_the_gil_runs_once(server, seconds):
    with space_client.connect(server.address) as space:
        space.write_many([Order(1), Order(2)])
        holders = [hold(address, seconds)[0] for address in (server.address, server.grpc_address)]
        assert space.claim(Order, timeout=seconds) is None
        assert [holder.wait() for holder in holders] == [0, 0]
        assert space.count(Order, state="any") == 0


def test_holds_and_transactions_outlast_a_restart(server):
    with space_client.connect(server.address) as space:
        space.write_many([Order(1), Order(2)])
        claim = space.claim(Order)
        with space.transaction() as tx:
            tx.write(Order(tx.take(Order).id, 9))
            server.restart()
            assert (space.take(Order), tx.read_many(Order)) == (None, [Order(2, 9)])
        claim.done()
        server.restart()
        assert space.read_many(Order, state="any") == [Order(2, 9)]


def test_a_claim_that_is_answered_again_knows_that_its_time_limit_has_passed(world):
    world.ask(write(1))
    claim = Call(Claim(0, ITEMS, time_limit=1))
    world.conversation.start(claim, world.clock.now)
    while not world.space.storage.holds:
        world.move()
    world.hang_up(world.clients[0])
    world.clock.now += 2
    world.partition.step()
    world.settle()
    assert claim.answer.seqs and not world.conversation.held
