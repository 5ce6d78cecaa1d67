"""What a handler may be, what it sees, and what is said when it fails."""

import asyncio
import logging
import os
import sys
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps

import pytest

from space_client import JobFailed, aio, entry
from tests.client.pools import app
from tests.client.pools.jobs import Job, Receipt, perform
from tests.support import eventually

tenant = ContextVar("tenant", default="nobody")


@dataclass
class Note:
    id: int


def swap_tenant(job):
    seen = tenant.get()
    tenant.set(f"job {job.id}")
    return seen


async def swap_tenant_async(job):
    seen = swap_tenant(job)
    await asyncio.sleep(0)
    return seen if tenant.get() == f"job {job.id}" else "lost"


@pytest.mark.parametrize("handler", [swap_tenant, swap_tenant_async, lambda job: swap_tenant_async(job)])
def test_each_job_gets_a_fresh_copy_of_the_starters_context(space, handler):
    token = tenant.set("starter")
    with space.pool(Job, handler, workers=2):
        tenant.reset(token)
        futures = [space.submit(Job(id)) for id in range(6)]
        assert [future.result(10) for future in futures] == ["starter"] * 6


async def finish(job, claim):
    await claim.write(Receipt(job.id))
    await claim.done(id(asyncio.get_running_loop()))


class Awaitable:
    def __init__(self, job, claim):
        self.coroutine = finish(job, claim)

    def __await__(self):
        return self.coroutine.__await__()


class Service:
    async def __call__(self, _, job, claim):
        return finish(job, claim)


@pytest.mark.parametrize(
    "handler",
    [
        lambda job, claim: finish(job, claim),
        wraps(finish)(lambda *args: finish(*args)),
        lambda job, claim: asyncio.wait_for(finish(job, claim), 10),
        lambda job, claim: asyncio.create_task(finish(job, claim)),
        Awaitable,
        partial(Service(), None),
    ],
    ids=["lambda", "decorator", "wait_for", "create_task", "object", "partial"],
)
def test_whatever_awaitable_a_handler_returns_runs_on_the_callers_loop(space, handler):
    async def main():
        async with aio.connect(space.address) as client, client.pool(Job, handler):
            assert await asyncio.wait_for(await client.submit(Job(1)), 10) == id(asyncio.get_running_loop())

    asyncio.run(main())
    assert space.read(Receipt) == Receipt(1)


@pytest.mark.filterwarnings("error")
def test_a_wrapper_may_need_the_loop_to_make_its_awaitable(space):
    calls = []

    def wrapper(job, claim):
        calls.append(job.id)
        claim.write(Note(job.id))
        return asyncio.gather(swap_tenant_async(job), swap_tenant_async(job))

    space.regulate(Job, max_attempts=1)
    with space.pool(Job, lambda job: asyncio.gather(swap_tenant_async(job), swap_tenant_async(job))):
        assert space.submit(Job(0)).result(10) == ["nobody"] * 2
    with space.pool(Job, wrapper):
        assert [space.submit(Job(id)).result(10) for id in range(3)] == [["nobody"] * 2] * 3
    assert calls == [0, 0, 1, 2]
    assert space.read_many(Note) == [Note(id) for id in range(3)]


def test_a_handler_that_has_returned_a_value_stays_on_its_thread(space):
    def handle(job):
        return asyncio.ensure_future(asyncio.sleep(0, "awaited")) if job.id % 2 else threading.current_thread().name

    with space.pool(Job, handle):
        assert [space.submit(Job(id)).result(10) for id in range(4)] == ["space-worker-0", "awaited"] * 2


def test_a_returned_awaitable_is_cancelled_at_the_time_limit(space):
    cancelled = []

    async def sleep():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.append(True)

    space.regulate(Job, max_attempts=1)
    with space.pool(Job, lambda job: sleep(), time_limit=0.05):
        assert "time limit" in str(space.submit(Job(1)).exception(10))
        eventually(lambda: cancelled)


@entry(id="user")
@dataclass
class Login:
    user: str
    password: str


@dataclass
class Secret:
    password: str


def test_a_failure_is_logged_with_the_type_and_id_alone(space, caplog):
    secret = "hunter" + "2"
    for job in (Login("ann", secret), Secret(secret)):
        space.regulate(type(job), max_attempts=1)
        with space.pool(type(job), lambda job: 1 / 0):
            space.submit(job).exception(10)
    with space.pool(Login, lambda job, claim: claim.write(Login("ann", secret), if_exists="fail")):
        space.write(Login("ann", secret), delay=600)
        space.submit(Login("bob", secret)).exception(10)
    starts = [record.getMessage().partition(" failed on attempt 1")[0] for record in caplog.records]
    assert starts == ["Login(user='ann')", "Secret", "Login(user='bob')"]
    assert secret not in caplog.text


@pytest.mark.parametrize("processes", [0, 1])
def test_a_rejection_fails_the_test_under_fail_fast(space, processes):
    space.fail_fast()
    space.write(Job(1, act="reject"))
    with pytest.raises(JobFailed, match="not for us"), space.pool(Job, perform, processes=processes) as pool:
        pool.drain(timeout=30)


def test_a_childs_records_reach_the_programs_log_handlers(space, caplog):
    with caplog.at_level(logging.INFO, "shop"), space.pool(Job, app.chatty, processes=1):
        space.submit(Job(1)).result(30)
    assert caplog.record_tuples == [("shop", logging.INFO, "info 1"), ("shop", logging.ERROR, "error 1")]
    assert caplog.records[0].funcName == "chatty" and "ValueError" in caplog.text


def test_a_childs_structured_record_keeps_its_fields(space, caplog):
    with space.pool(Job, app.log_an_event, processes=1):
        space.submit(Job(1)).result(30)
    assert [record.msg for record in caplog.records] == [{"event": "shipped", "id": 1}]


def fork_and_exit(job):
    if not (pid := os.fork()):
        sys.exit(3)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


async def fork_and_exit_async(job):
    return fork_and_exit(job)


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("handler", [fork_and_exit, fork_and_exit_async])
def test_a_process_that_a_handler_forks_can_exit(space, handler):
    with space.pool(Job, handler):
        assert space.submit(Job(1)).result(10) == 3
