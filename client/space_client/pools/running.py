"""The life of a pool, on an event loop: start, drain, wait and stop."""

import asyncio
import inspect
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import Any, Self

from space.wire.errors import JobFailed, SpaceError
from space_client.aio.connection import call_soon
from space_client.operations import admin
from space_client.operations.arguments import Duration, seconds
from space_client.operations.queries import ABSENT, name_of
from space_client.pools.foreman import TICK_SECONDS, Foreman, Orders, ask_drained, connect
from space_client.pools.plan import Plan
from space_client.pools.signals import STOP_SIGNALS, on_signal
from space_client.pools.workers import log
from space_client.transport.dialing import Dialer

CLOSED_POLL_SECONDS = 0.2
OUTAGE_SECONDS = 1.0
"""How long after its timeout `drain` waits for a space that is away."""


class _Borrowed:
    """A space's dialer, which stays open when the pool's connection closes."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dialer, name)

    def close(self) -> None:
        pass


class AsyncPool:
    """Starts when it is entered with `async with`, or awaited. Leaving the block stops it gracefully."""

    def __init__(self, space: Any, plan: Plan) -> None:
        self._space = space
        self._plan = plan
        self._orders = Orders(self._on_failure)
        self._context = copy_context()
        self._life: asyncio.Task[None] | None = None
        self._afterlife: asyncio.Task[None] | None = None
        """Keeps the connection of a pool that has stopped, until the calls that it cut off have returned."""
        self._error: BaseException | None = None
        """What ended the pool. It is raised once."""

    async def drain(self, *, timeout: Duration | None = None) -> bool:
        """Wait until no match is ready, held or backing off; False if `timeout` passes first.

        Raises `Conflict` if only paused or blocked matches remain.
        """
        limit, life = seconds(timeout, "timeout"), self._started()
        if not life.done():
            asking = asyncio.create_task(self._connection.run(ask_drained(self._plan.source, limit)))
            self._orders.drains.add(from_child := self._loop.create_future())
            try:
                patience = None if limit is None else limit + OUTAGE_SECONDS
                await asyncio.wait([asking, from_child, life], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            finally:
                asking.cancel()
                self._orders.drains.remove(from_child)
            answers = [answer.exception() or answer.result() for answer in (from_child, asking) if answer.done()]
            if self._orders.stop_by is None:
                if answers and isinstance(answers[0], BaseException):
                    raise answers[0]
                if self._plan.fail_fast:
                    await asyncio.sleep(TICK_SECONDS)  # Word of a failure follows the failure itself.
                if self._error is None:
                    return any(answers)
        await self._join()
        raise SpaceError("the pool has stopped, so nothing is draining")

    async def wait(self) -> None:
        """Run until SIGTERM, Ctrl-C or `stop`. The first signal stops the pool gracefully, and a second at once."""
        self._started()
        with self._stopping_on_signals():
            await self._join()

    async def stop(self, grace: Duration = ABSENT) -> None:
        """Claim no more, give running work `grace` (by default the pool's) to finish, and give back the rest."""
        self._order_stop(grace)
        if self._life is not None:
            try:
                await self._join()
            except asyncio.CancelledError:
                self._orders.stop(0)
                await asyncio.wait([self._life])
                raise

    async def __aenter__(self) -> Self:
        if self._life is None:
            self._loop = asyncio.get_running_loop()
            ready = self._loop.create_future()
            self._life = asyncio.create_task(self._live(ready), name="space-pool")
            try:
                await asyncio.wait([ready, self._life], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:
                await self.stop(0)
                raise
            if not ready.done():
                await self._join()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def _order_stop(self, grace: Duration) -> None:
        self._orders.stop(self._plan.grace if grace is ABSENT else seconds(grace, "grace"))

    def _started(self) -> asyncio.Task[None]:
        if self._life is None:
            raise SpaceError("the pool has not started; use `async with space.pool(...)`, or await it")
        return self._life

    async def _join(self) -> None:
        if not (life := self._started()).done():
            await asyncio.wait([life])
        error, self._error = self._error, None
        if error is not None:
            raise error

    async def _live(self, ready: asyncio.Future[None]) -> None:
        dialer = self._space._connection.dialer
        borrowed: Any = _Borrowed(dialer)
        self._connection = connect(borrowed)
        try:
            await self._check()
            self._stop_if_closed()
            if self._plan.processes:
                from space_client.pools.children import run_children

                await run_children(self._plan, dialer, self._connection, self._orders, ready)
            else:
                ready.set_result(None)
                foreman = Foreman(self._plan, self._context, self._connection, self._orders)
                await foreman.run()
                if foreman.kept:
                    self._afterlife = asyncio.create_task(self._outlast(foreman), name="space-pool")
        except Exception as error:
            self._error = self._error or error
            if ready.done():
                log.error("the pool has stopped: %s", error)
        finally:
            self._orders.stop(0)
            if self._afterlife is None:
                await self._connection.close()

    async def _outlast(self, foreman: Foreman) -> None:
        try:
            while foreman.kept and not self._space_is_closed():
                await asyncio.sleep(CLOSED_POLL_SECONDS)
        finally:
            await self._connection.close()

    async def _check(self) -> None:
        """Through the caller's own connection, so that a bad query or an absent space is reported as usual."""
        run, explaining = self._space._connection.run, admin.explain(self._space, self._plan.source)
        await (run(explaining) if inspect.iscoroutinefunction(run) else asyncio.to_thread(run, explaining))

    def _space_is_closed(self) -> bool:
        return self._space._connection.conversation.ended is not None

    def _stop_if_closed(self) -> None:
        if self._space_is_closed():
            self._orders.stop(0)
        elif not self._started().done():
            self._loop.call_later(CLOSED_POLL_SECONDS, self._stop_if_closed)

    def _on_failure(self, message: str) -> None:
        log.warning("%s", message)
        if self._plan.fail_fast:
            self._error = self._error or JobFailed(message)
            self._orders.stop(0)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        def stop() -> None:
            if self._orders.stop_by is None:
                self._orders.stop(self._plan.grace)
                call_soon(self._loop, log.info, "stopping when running work has finished; signal again to stop at once")
            else:
                self._orders.stop(0)

        with ExitStack() as handlers:
            for number in STOP_SIGNALS:
                handlers.enter_context(on_signal(number, stop))
            log.info("working on %s until SIGTERM or Ctrl-C", name_of(self._plan.source))
            yield
