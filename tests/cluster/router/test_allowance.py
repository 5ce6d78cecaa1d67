"""The calls that wait in a router are counted, and keep to a share of the memory ceiling."""

import asyncio

import pytest

from space.wire.routing import stable_hash
from space_client import Full, aio
from tests.cluster.processes import down


@pytest.fixture
def server(start_server):
    return start_server("--partitions", 2, "--memory-ceiling", "32MiB")


async def refused_of(tasks):
    """Once all but a few have been refused."""
    async with asyncio.timeout(30):
        while sum(not task.done() for task in tasks) > len(tasks) // 2:
            await asyncio.sleep(0.01)
    errors = [task.exception() for task in tasks if task.done()]
    assert all(isinstance(error, Full) for error in errors)
    return str(errors[0])


def test_writes_that_wait_for_room_keep_to_their_share_and_can_still_be_drained(server):
    async def scenario():
        async with aio.connect(server.address) as space:
            await space.define("Job", id="id")
            await space.regulate("Job", capacity=1)
            await space.write({"id": -1}, type="Job")
            empty = (await space.stats())["memory_bytes"]
            writes = [space.write({"id": id, "load": bytes(200_000)}, type="Job", timeout=60) for id in range(40)]
            writes = list(map(asyncio.create_task, writes))
            assert "let fewer calls wait" in await refused_of(writes)
            assert 2_000_000 < (await space.stats())["memory_bytes"] - empty < 5_000_000
            while not all(write.done() for write in writes):
                await space.take("Job", timeout=0.05)
            await space.clear("Job")
            assert (await space.stats())["memory_bytes"] - empty < 500_000
            assert sum(write.exception() is None for write in writes) >= 5

    asyncio.run(scenario())


def test_takes_that_wait_keep_to_their_share(server):
    async def scenario():
        async with aio.connect(server.address) as space:
            await space.define("Job", id="id")
            takes = [asyncio.create_task(space.take("Job", "k = ?", "x" * 100_000, timeout=60)) for _ in range(200)]
            assert "takes that wait" in await refused_of(takes)
            for take in takes:
                take.cancel()
            await asyncio.gather(*takes, return_exceptions=True)
            assert await space.take("Job", timeout=0.01) is None

    asyncio.run(scenario())


def test_calls_for_a_partition_that_is_down_do_not_pile_up(server):
    there = [id for id in range(200) if stable_hash(id) % 2 == 1][:40]

    async def scenario():
        async with aio.connect(server.address, retry_for=60) as space:
            await space.define("Job", id="id")
            with down(server, (await space.stats())["partitions"], 1):
                writes = []
                while not any(write.done() for write in writes):
                    entry = {"id": there[len(writes) % 40], "load": bytes(500_000)}
                    writes.append(asyncio.create_task(space.write(entry, type="Job")))
                    await asyncio.sleep(0.02)
                    assert len(writes) < 500
                with pytest.raises(Full, match="partition 1 cannot be reached"):
                    await next(write for write in writes if write.done())
            await asyncio.gather(*writes, return_exceptions=True)
            assert await space.count("Job") >= 8

    asyncio.run(scenario())
