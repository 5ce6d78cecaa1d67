"""Direct calls while things change around them: partitions that are away, another layout, another event loop."""

import asyncio
import signal
from contextlib import suppress
from unittest.mock import patch

import psutil
import pytest

import space_client
from space_client import Unavailable, aio
from tests.cluster.participant.tenants import MINE, PARTITIONS, TENANTS, A, B, Job, learn
from tests.support import eventually
from tests.support.direct import pid_of, stopped
from tests.support.entries import background, waiting

PATIENCE_SECONDS = 5


async def abandon(call):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call, 0.05)


def test_a_call_cancelled_at_a_frozen_partition_holds_up_no_other(eager):
    async def scenario(pid):
        async with aio.connect(eager.address) as space:
            await space.write(Job(1, A))
            with stopped(pid):
                await abandon(space.take(Job, MINE, A))
                assert await asyncio.wait_for(space.write(Job(2, B)), PATIENCE_SECONDS)
            assert await space.read_many(Job) == [Job(1, A), Job(2, B)]

    with space_client.connect(eager.address) as space:
        asyncio.run(scenario(pid_of(space, 0)))


def test_a_call_posted_to_the_router_waits_for_no_frozen_partition(eager, connect):
    space = connect(eager.address)
    space.write(Job(1, B))
    watch = space.watch(Job)
    with stopped(pid_of(space, 0)):
        watch.close()
        assert background(space.take, Job, MINE, B).result(PATIENCE_SECONDS) == Job(1, B)


def test_a_direct_connection_that_is_down_holds_up_no_routed_call(eager):
    async def scenario():
        async with aio.connect(eager.address) as space:
            await space.write(Job(1, B))
            taking = asyncio.create_task(space.take(Job, MINE, A, timeout=None))
            await space.count(Job, MINE, A)
            direct = space._connection._direct[0]
            with patch.object(space._connection.dialer, "dial_partition", side_effect=OSError("cut off")) as dial:
                direct.drop(direct._active)
                await asyncio.to_thread(eventually, lambda: dial.call_count > 1)
                await abandon(taking)
                assert await asyncio.wait_for(space.take(Job), PATIENCE_SECONDS) == Job(1, B)

    asyncio.run(scenario())


def test_every_connection_follows_a_space_to_its_next_loop(eager):
    async def first():
        space = await aio.connect(eager.address)
        await space.write(Job(1, A))
        return space

    async def second(space):
        async with space:
            future = await space.submit(Job(2, A, priority=1))
            await (await space.claim(Job, MINE, A)).done("heard")
            return await asyncio.wait_for(future, PATIENCE_SECONDS)

    assert asyncio.run(second(asyncio.run(first()))) == "heard"


def test_a_client_outlasts_a_change_in_the_number_of_partitions(start_server, connect):
    old = start_server("--partitions", 2, data=None)
    space = connect(old.address)

    def work():
        for tenant in map(str, range(12)):
            space.write(Job(1, tenant))
            assert space.take(Job, f"tenant = '{tenant}'") == Job(1, tenant)

    learn(space, work)
    for count in (1, PARTITIONS):
        taking = waiting(space, space.take, Job, "tenant = '0'", timeout=None)
        old.stop()
        old = start_server("--partitions", count, data=None, port=old.port)
        assert isinstance(taking.exception(PATIENCE_SECONDS), Unavailable)
        eventually(lambda: not space._connection._direct)
        work()
    learn(space, work)
    assert len(space._connection._direct) == PARTITIONS


def test_a_signal_to_every_process_is_an_orderly_stop(start_server):
    """As systemd sends it."""
    whole = start_server("--partitions", 2, data=None)
    with space_client.connect(whole.address, retry_for=0) as space:
        for process in psutil.Process(whole.pid).children():
            process.send_signal(signal.SIGTERM)
        space.write_many(Job(1, tenant) for tenant in TENANTS)
    assert whole.stop() == 0


@pytest.mark.parametrize("direct", [True, False])
def test_what_a_task_abandons_at_the_router_is_not_overtaken(eager, direct):
    async def scenario():
        async with aio.connect(eager.address) as space:
            if not direct:
                space._connection = space._connection.main
            for turn in range(1, 6):
                with suppress(TimeoutError):
                    async with asyncio.timeout(0):
                        await space.write_many([Job(1, A), Job(1, B)])
                await space.write(Job(1, B, turn))
                await space.count(Job)
                with pytest.raises(asyncio.CancelledError):
                    async with space.transaction() as tx:
                        await tx.take(Job, MINE, B)
                        raise asyncio.CancelledError
                assert await space.take(Job, MINE, B) == Job(1, B, turn)

    asyncio.run(scenario())
