"""`regulate`, fair shares and futures, as a pool's user meets them."""

import asyncio
import concurrent.futures
import threading
import time
from collections import Counter
from datetime import timedelta

import pytest

from space_client import Full, JobFailed, QueryError, aio, connect
from tests.client.pools.jobs import Job, Receipt, Step, perform
from tests.support import eventually


@pytest.mark.parametrize(("per", "most"), [(None, {"all": 2}), ("tenant", {"all": 4, "a": 2, "b": 2})])
def test_concurrency_is_shared_by_all_pools(space, per, most):
    space.regulate(Job, concurrency=2, per=per, max_attempts=1)
    space.write_many(Job(id, tenant="ab"[id >= 20]) for id in range(40))
    running, peaks, lock = Counter(), Counter(), threading.Lock()

    def handle(job):
        with lock:
            running.update(["all", job.tenant])
            peaks.__ior__(running)
        time.sleep(0.02)
        with lock:
            running.subtract(["all", job.tenant])

    with space.pool(Job, handle, workers=4) as pool, space.pool(Job, handle, workers=4):
        assert pool.drain(timeout=30)
    assert {key: peaks[key] for key in most} == most
    assert space.count(Job, state="any") == 0


def test_a_throttled_key_holds_up_no_other(space):
    space.regulate(Job, rate=1 / 3600, per="tenant")
    space.write_many(Job(id, tenant="ab"[id >= 50]) for id in range(52))
    seen = []
    with space.pool(Job, lambda job: seen.append(job.id)):
        eventually(lambda: len(seen) == 2)
        space.advance(timedelta(hours=1))
        eventually(lambda: len(seen) == 4)
    assert seen == [0, 50, 1, 51]


def test_a_waiting_pool_follows_changes_of_the_rules(space):
    space.regulate(Job, paused=True, rate=1 / 3600)
    futures = [space.submit(Job(id)) for id in range(3)]
    with space.pool(Job, perform):
        assert not concurrent.futures.wait(futures, timeout=0.1).done
        space.regulate(Job, paused=False)
        futures[0].result(10)
        assert not concurrent.futures.wait(futures[1:], timeout=0.1).done
        space.regulate(Job, rate=1000)
        futures[2].result(10)


def test_capacity_holds_a_writer_back_until_the_pool_makes_room(space):
    space.regulate(Job, capacity=2)
    space.write_many([Job(0), Job(1)])
    with pytest.raises(Full):
        space.submit(Job(2))
    with space.pool(Job, lambda job: job.id):
        futures = [space.submit(Job(id), timeout=10) for id in range(2, 30)]
        assert [future.result(10) for future in futures] == list(range(2, 30))


def test_finishing_an_entry_that_has_a_successor_makes_no_room(space):
    space.regulate(Job, capacity=1)
    space.write(Job(1))
    claim = space.claim(Job)
    space.write(Job(1))
    claim.write(Job(2))
    with pytest.raises(Full):
        claim.done()


def test_an_evicted_entrys_future_fails(space):
    space.regulate(Job, capacity=1, when_full="evict")
    evicted = space.submit(Job(1))
    space.write(Job(2))
    assert isinstance(evicted.exception(10), JobFailed)


@pytest.mark.parametrize("rules", [{"rate": 0}, {"concurrency": -1}, {"per": "tenat"}, {"rat": 3}])
def test_bad_rules_are_refused_and_change_nothing(space, rules):
    before = space.regulate(Job)
    with pytest.raises(QueryError):
        space.regulate(Job, **rules)
    assert space.regulate(Job) == before


def test_keep_done_keeps_results_for_that_long(space):
    space.regulate(Job, keep_done=600)
    space.write(Job(1))
    with space.pool(Job, lambda job: "shipped") as pool:
        assert pool.drain(timeout=10)
    assert (space.status(Job, 1).state, space.future(Job, 1).result(10)) == ("done", "shipped")
    space.advance(601)
    assert space.status(Job, 1) is None


def test_a_tenant_with_100_000_jobs_does_not_delay_one_with_10(space):
    space.write_many(Job(id, tenant="big") for id in range(100_000))
    space.write_many(Job(-id, tenant="small") for id in range(1, 11))
    seen = []
    with space.pool(space.snapshot(Job, fair_by="tenant"), lambda job: seen.append(job.tenant)):
        eventually(lambda: len(seen) >= 20, 60)
    assert seen[:20] == ["big", "small"] * 10


def test_a_late_tenant_waits_for_no_more_than_one_turn(space):
    space.write_many(Job(id, tenant="big") for id in range(500))
    fair = space.snapshot(Job, fair_by="tenant")
    space.take_many(fair, limit=100)
    space.write_many(Job(-id, tenant="small") for id in range(1, 11))
    assert Counter(job.tenant for job in space.take_many(fair, limit=10)) == {"big": 5, "small": 5}


def test_results_and_waiting_futures_survive_a_restart(server):
    with connect(server.address) as submitter:
        submitter.submit(Job(1))
    with connect(server.address) as space:
        with space.pool(Job, lambda job: Receipt(job.id)) as pool:
            assert pool.drain(timeout=10)
        waiting = space.submit(Job(2))
        server.restart()
        assert space.future(Job, 1, returns=Receipt).result(10) == Receipt(1)
        with space.pool(Job, lambda job: b"x" * 5_000_000):
            assert waiting.result(30) == b"x" * 5_000_000


def test_results_expire_after_a_day_uncollected_and_a_minute_collected(space):
    with connect(space.address) as submitter:
        submitter.submit(Job(1))
        submitter.submit(Job(2))
    with space.pool(Job, lambda job: job.id) as pool:
        assert pool.drain(timeout=10)
    space.advance(timedelta(hours=23))
    assert space.future(Job, 1).result(10) == 1
    space.advance(61)
    assert [status.entry.id for status in space.statuses(Job, state="any")] == [2]
    space.advance(timedelta(hours=1))
    with pytest.raises(JobFailed, match="no result"):
        space.future(Job, 2)


def test_cancel_removes_only_an_entry_that_is_not_held(space):
    held, waiting = space.submit(Step(1, "a")), space.submit(Step(2, "a"))
    claim = space.claim(Step)
    assert (held.cancel(), waiting.cancel()) == (False, True)
    claim.done("ran")
    assert (held.result(10), space.count(Step)) == ("ran", 0)


def test_a_future_fails_when_its_entry_expires_or_is_taken(space):
    expiring, taken = space.submit(Job(1), ttl=60), space.submit(Job(2))
    space.take(Job, "id = 2")
    space.advance(61)
    assert all(isinstance(future.exception(10), JobFailed) for future in (expiring, taken))


def test_submitting_an_id_again_gives_the_new_result(space):
    with space.pool(Job, lambda job: job.tenant):
        assert [space.submit(Job(1, tenant=tenant)).result(10) for tenant in "abc"] == list("abc")


def test_a_timeout_of_an_asyncio_future_leaves_the_entry(space):
    async def main():
        async with aio.connect(space.address) as client:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(await client.submit(Job(1)), 0.01)
            await asyncio.sleep(0)
            assert await client.count(Job) == 1

    asyncio.run(main())
