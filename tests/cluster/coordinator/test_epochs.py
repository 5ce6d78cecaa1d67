"""An epoch lasts while locks are handed over in good order, and ends as soon as an order may arrive late."""

import asyncio
import random

import pytest

from space.cluster.coordinator import subscriptions
from space.cluster.participant.handlers import coordinator
from space.wire.codec.schema import Schema
from space.wire.commands import Cancel, Claim, Collect, Ending, Finish, Subscribe, Write
from space.wire.coordination import Acquire, Admit, Deal, InstallEpoch
from space.wire.frames import Frame
from tests.cluster.jobs import ids_in, regulated, rows, tables
from tests.support.raw import query
from tests.support.routers import Caller, Grid, Wire


class Delay:
    """Holds back the first frame with a command of this kind, and all that follows it on its connection."""

    def __init__(self, monkeypatch, grid, kind):
        self.grid, self.wire, self.frames = grid, None, []
        send, close = Wire.send, Wire.close

        def send_or_hold(wire, frame):
            if self.wire is None and any(isinstance(call, kind) for call in frame.calls):
                self.wire = wire
            self.frames.append(frame) if wire is self.wire else send(wire, frame)

        monkeypatch.setattr(Wire, "send", send_or_hold)
        monkeypatch.setattr(Wire, "close", lambda wire: wire is self.wire or close(wire))

    async def begun(self):
        while self.wire is None:
            await self.grid.run(asyncio.sleep(0.001))

    def end(self):
        for frame in self.frames:
            self.wire.partition.submit(self.wire, frame)
            self.grid.step(self.wire.partition)


def cancel(grid, caller, command):
    caller.node.router.submit(caller.link, Frame([Cancel(1000, command.number)], []))


def disconnect(grid, caller, command):
    caller.node.router.detach(caller.link)


def kill_its_router(grid, caller, command):
    grid.nodes.remove(caller.node)
    caller.node.die()


def held(grid):
    return sum(len(table.meta) for table in tables(grid))


@pytest.mark.parametrize("abandon", [cancel, disconnect, kill_its_router])
def test_a_late_claim_passes_no_concurrency(monkeypatch, abandon):
    async def scenario():
        admin = await regulated(grid, Schema("Job", id="id"), concurrency=1)
        await grid.run(admin.call(Write(0, rows("Job", range(9)))))
        delay, caller = Delay(monkeypatch, grid, Acquire), Caller(grid, "first")
        claiming = asyncio.create_task(caller.call(claim := Claim(0, query("Job"))))
        await delay.begun()
        claiming.cancel()
        abandon(grid, caller, claim)
        assert await grid.run(Caller(grid, "next").call(Claim(0, query("Job", "ORDER BY id DESC"))))
        delay.end()
        assert max(most) == 1

    most = []
    grid = Grid(random.Random(0), check=lambda: most.append(held(grid)))
    asyncio.run(scenario())


@pytest.mark.parametrize("abandon", [cancel, disconnect, kill_its_router])
@pytest.mark.parametrize("id", [1, 2, 3])  # some of these are in another partition than the late write
def test_a_late_write_passes_no_capacity(monkeypatch, abandon, id):
    async def scenario():
        await regulated(grid, Schema("Job", routing="id"), capacity=1)
        delay, caller = Delay(monkeypatch, grid, Admit), Caller(grid, "first")
        writing = asyncio.create_task(caller.call(write := Write(0, rows("Job", [0]))))
        await delay.begun()
        writing.cancel()
        abandon(grid, caller, write)
        assert await grid.run(Caller(grid, "next").call(Write(0, rows("Job", [id])))) == 1
        delay.end()
        assert sum(table.size for table in tables(grid)) == 1

    grid = Grid(random.Random(0))
    asyncio.run(scenario())


def test_a_stalled_routers_late_deal_passes_no_concurrency(monkeypatch):
    async def scenario():
        admin = await regulated(grid, Schema("Job", id="id"), concurrency=1)
        await grid.run(admin.call(Write(0, rows("Job", range(9)))))
        delay, member = Delay(monkeypatch, grid, Deal), Caller(grid, "member")
        subscribing = asyncio.create_task(member.call(Subscribe(0, query("Job"), "member", 1)))
        await delay.begun()
        grid.nodes.remove(member.node)  # so the next caller uses the other router
        assert await grid.run(Caller(grid, "next").call(Claim(0, query("Job", "ORDER BY id DESC"))))
        delay.end()
        assert held(grid) == 1
        subscribing.cancel()

    monkeypatch.setattr(coordinator, "LOCK_SECONDS", 0.05)
    grid = Grid(random.Random(0))
    asyncio.run(scenario())


async def claim_and_finish(grid, name):
    caller = Caller(grid, name)
    claimed = await grid.run(caller.call(Claim(0, query("Job"))))
    assert await grid.run(caller.call(Finish(0, [Ending("Job", claimed.meta[0].hold, claimed.seqs)]))) is None
    return caller.node


def test_routers_that_alternate_share_one_epoch(monkeypatch):
    async def scenario():
        admin = await regulated(grid, Schema("Job", id="id"), concurrency=1, capacity=20)
        await grid.run(admin.call(Write(0, rows("Job", range(20)))))
        assert len({await claim_and_finish(grid, str(at)) for at in range(20)}) == len(grid.nodes)

    grid, sent, send = Grid(random.Random(0)), [], Wire.send
    monkeypatch.setattr(Wire, "send", lambda wire, frame: sent.extend(frame.calls) or send(wire, frame))
    asyncio.run(scenario())
    assert len({call.epoch for call in sent if isinstance(call, InstallEpoch)}) == 1


def test_a_dead_routers_late_epoch_is_replaced(monkeypatch):
    async def scenario():
        admin = await regulated(grid, Schema("Job", id="id"), concurrency=1)
        await grid.run(admin.call(Write(0, rows("Job", range(9)))))
        delay, caller = Delay(monkeypatch, grid, InstallEpoch), Caller(grid, "first")
        claiming = asyncio.create_task(caller.call(claim := Claim(0, query("Job"))))
        await delay.begun()
        claiming.cancel()
        kill_its_router(grid, caller, claim)
        await claim_and_finish(grid, "second")
        delay.end()
        await claim_and_finish(grid, "third")

    monkeypatch.setattr(coordinator, "LOCK_SECONDS", 0.05)  # the delay may also hide the death from the coordinator
    grid = Grid(random.Random(0))
    asyncio.run(scenario())


def test_subscribers_are_dealt_to_without_a_pause_when_the_epoch_changes(monkeypatch):
    async def scenario():
        admin, member = await regulated(grid, Schema("Job", id="id")), Caller(grid, "member")
        subscribed = await grid.run(member.call(Subscribe(0, query("Job"), "member", 1)))
        await grid.run(member.node.router._state.control.ask(1, InstallEpoch(0, 1)))
        await grid.run(admin.call(Write(0, rows("Job", [7]))))
        collecting = member.call(Collect(0, subscribed.id, [0] * subscribed.partitions, [], None))
        assert ids_in(await grid.run(asyncio.wait_for(collecting, 10))) == [7]

    monkeypatch.setattr(subscriptions, "RETRY_SECONDS", 1000)
    grid = Grid(random.Random(0))
    asyncio.run(scenario())
