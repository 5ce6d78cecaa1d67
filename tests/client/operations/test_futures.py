"""Giving up on a future never loses its job, and a future's callback harms no other."""

import asyncio
from dataclasses import dataclass

import pytest

from space_client import JobFailed, aio, connect, entry


@entry(id="id")
@dataclass
class Errand:
    id: int


def test_a_timeout_ends_only_the_wait(address):
    async def main():
        async with aio.connect(address) as space:
            for future in (await space.submit(Errand(1)), await space.future(Errand, 1)):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(future, 0.01)
            assert await space.count(Errand) == 1
            assert not space._connection.conversation.pending()
            future = await space.future(Errand, 1)
            await (await space.claim(Errand)).done("late")
            assert await future == "late"

    asyncio.run(main())


def test_withdraw_removes_an_entry_unless_it_is_held(address):
    async def main():
        async with aio.connect(address) as space:
            held = await space.submit(Errand(1))
            claim = await space.claim(Errand)
            waiting = await space.submit(Errand(2))
            assert [await held.withdraw(), await waiting.withdraw()] == [False, True]
            with pytest.raises(JobFailed):
                await waiting
            await claim.done(1)
            assert await held == 1

    asyncio.run(main())


def test_a_timeout_on_a_wrapped_blocking_future_ends_only_the_wait():
    async def wait_briefly(future):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(future), 0.01)
        await asyncio.sleep(0)

    with connect("memory:") as space:
        future = space.submit(Errand(1))
        asyncio.run(wait_briefly(future))
        space.claim(Errand).done("late")
        assert future.result(5) == "late"


@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt, asyncio.CancelledError])
def test_a_callback_that_raises_stops_no_other_future(error):
    def explode(_):
        raise error

    with connect("memory:") as space:
        first, second = space.submit(Errand(1)), space.submit(Errand(2))
        first.add_done_callback(explode)
        for claim in space.claim_many(Errand):
            claim.done(claim.entry.id)
        assert (first.result(5), second.result(5)) == (1, 2)


def test_a_future_of_a_dead_run_never_gets_the_result_of_the_next_submit(address):
    async def main():
        async with aio.connect(other.address) as space:
            first = await space.submit(Errand(1))
            other.claim(Errand).fail("no", retry=False)  # With the loop blocked, `first` has yet to ask.
            second = other.submit(Errand(1))
            other.claim(Errand).done("second")
            assert second.result(10) == "second"
            with pytest.raises(JobFailed):
                await first

    with connect(address) as other:
        asyncio.run(main())
