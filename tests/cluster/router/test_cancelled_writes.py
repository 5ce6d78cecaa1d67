"""A cancelled write that spans partitions never lands after a later call that was acknowledged."""

import asyncio
import os
import signal
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pytest

from space.cluster.router import router
from space.wire.routing import stable_hash
from space_client import aio, entry

FIRST, SECOND, THIRD = (next(id for id in range(99) if stable_hash(id) % 4 == partition) for partition in (1, 2, 3))


@entry(id="id")
@dataclass
class Setting:
    id: int
    value: str


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


async def abandon(call):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call, 0.1)


async def pids_of(space):
    await space.write_many([Setting(id, "first") for id in (FIRST, SECOND, THIRD)])
    return [int(one["owner"].split()[-1]) for one in (await space.stats())["partitions"]]


async def settled_value(space, id):
    """A spanning write from the same origin is stored behind all that was on its way."""
    await space.write_many([Setting(FIRST, "x"), *(Setting(other, "x") for other in range(100, 120))])
    return (await space.get(Setting, id)).value


@pytest.mark.parametrize(("timeout", "slow_seconds"), [(0, router.OVERTAKE_SECONDS + 0.3), (60, 0.2)])
def test_a_later_write_waits_for_a_slow_origin_and_other_partitions_do_not(space, timeout, slow_seconds):
    async def scenario():
        async with aio.connect(space.address) as other:
            with frozen((await pids_of(other))[1]):
                await abandon(other.write_many([Setting(FIRST, "old"), Setting(SECOND, "old")], timeout=timeout))
                later = asyncio.create_task(other.write(Setting(SECOND, "new")))
                await asyncio.wait_for(other.write(Setting(THIRD, "new")), 30)
                await asyncio.wait([later], timeout=slow_seconds)
            await later
            assert await settled_value(other, SECOND) == "new"

    asyncio.run(scenario())


def test_only_the_calls_for_a_slow_target_wait(space):
    async def scenario():
        async with aio.connect(space.address) as other:
            with frozen((await pids_of(other))[2]):
                await abandon(other.write_many([Setting(id, "old") for id in (FIRST, SECOND, THIRD)], timeout=60))
                later = asyncio.create_task(other.write(Setting(SECOND, "new")))
                await asyncio.wait_for(other.write(Setting(THIRD, "new")), 30)
            await later
            assert [await settled_value(other, id) for id in (SECOND, THIRD)] == ["new", "new"]

    asyncio.run(scenario())


def test_a_cancelled_commit_does_not_land_later(space):
    async def scenario():
        async with aio.connect(space.address) as other:
            pids, written, go = await pids_of(other), asyncio.Event(), asyncio.Event()

            async def transact():
                async with other.transaction() as tx:
                    await tx.write_many([Setting(FIRST, "old"), Setting(SECOND, "old")])
                    written.set()
                    await go.wait()

            committing = asyncio.create_task(transact())
            await written.wait()
            with frozen(pids[3]):
                go.set()
                await abandon(committing)
                await asyncio.wait_for(other.write(Setting(SECOND, "new")), 30)
            assert await settled_value(other, SECOND) == "new"
            assert (await other.stats())["transactions"] == 0

    asyncio.run(scenario())


def test_a_write_whose_origin_dies_after_its_commit_does_not_land_later(start_server):
    server = start_server("--partitions", 4)

    async def scenario():
        async with aio.connect(server.address, retry_for=60) as space, aio.connect(server.address) as other:
            pids = await pids_of(space)
            with frozen(pids[2]):
                await abandon(space.write_many([Setting(FIRST, "old"), Setting(SECOND, "old")]))
                assert (await other.get(Setting, FIRST)).value == "old"
                for pid in pids[1:3]:
                    os.kill(pid, signal.SIGKILL)
            await space.write(Setting(SECOND, "new"))
            assert await settled_value(space, SECOND) == "new"

    asyncio.run(scenario())
