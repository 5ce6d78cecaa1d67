"""The threads and tasks that call the handler, and the way from their claims to the pool's connection."""

import asyncio
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context
from types import GeneratorType
from typing import Any, TypeVar

from space.wire.commands import Command
from space.wire.errors import HoldLost
from space_client import aio, blocking
from space_client.aio.connection import Connection, call_soon
from space_client.boundary import Raised, guarded, guarded_await
from space_client.calling import Operation
from space_client.holds import reason_text
from space_client.pools.board import Board, Slot
from space_client.pools.plan import Plan

T = TypeVar("T")

STOPPED = "the pool has stopped, and has given this entry back"


class TaskProxy:
    """Stands in for a claim's space and connection, so that a handler's own `done` follows those reported before it."""

    def __init__(self, connection: Connection, flush: Callable[[], Awaitable[None]]) -> None:
        self._connection = self
        self.conversation = connection.conversation
        self._real = connection
        self._flush = flush
        self._loop = asyncio.get_running_loop()

    def post(self, command: Command) -> None:
        self._real.post_soon(command)

    def run(self, operation: Operation[T]) -> Any:
        return self._run(operation)

    async def _run(self, operation: Operation[T]) -> T:
        if self.conversation.ended is not None:
            raise HoldLost(STOPPED)
        await self._flush()
        return await self._real.run(operation)


class ThreadProxy(TaskProxy):
    """A `TaskProxy` for claims that are used on a worker's thread, and so wait for their answers."""

    def run(self, operation: Operation[T]) -> T:
        if self.conversation.ended is not None:
            raise HoldLost(STOPPED)
        return asyncio.run_coroutine_threadsafe(self._run(operation), self._loop).result()


class Workers:
    """One process's threads or tasks. However a worker ends, its call fails and `fill` starts another in its place."""

    def __init__(
        self,
        plan: Plan,
        board: Board,
        context: Context,
        connection: Connection,
        flush: Callable[[], Awaitable[None]],
        on_ended: Callable[[], None],
    ) -> None:
        """Each call of the handler runs in a new copy of `context`."""
        self._plan = plan
        self._board = board
        self._context = context
        self._on_ended = on_ended
        self._loop = asyncio.get_running_loop()
        self._task_proxy = TaskProxy(connection, flush)
        self.proxy: Any = self._task_proxy if plan.is_async else ThreadProxy(connection, flush)
        self.claim_class: Any = aio.Claim if plan.is_async else blocking.Claim
        self.alive: dict[Slot, asyncio.Future[None]] = {}
        """Each worker that has not ended, retired or not, with a future that is done when it has."""

    def fill(self, beside_retired: bool) -> None:
        """Start a worker for each free number: at once, or only when the number's retired worker has ended."""
        taken = self._board.slots.keys() if beside_retired else {slot.number for slot in self.alive}
        if len(taken) < self._plan.workers:
            for number in [number for number in range(self._plan.workers) if number not in taken]:
                slot, end = self._start_task(number) if self._plan.is_async else self._start_thread(number)
                self.alive[slot] = end
                end.add_done_callback(lambda _, slot=slot: self._ended(slot))  # type: ignore[misc]
                self._board.add(slot)

    def _ended(self, slot: Slot) -> None:
        end = self.alive.pop(slot)
        error = None if end.cancelled() else end.exception()
        if type(error) is KeyboardInterrupt:
            self._board.retire(slot, "interrupted")
        else:
            self._board.retire(slot, "fail", "its worker was cancelled" if error is None else reason_text(error))
        self._board.release_kept(slot)
        self._on_ended()

    def _start_task(self, number: int) -> tuple[Slot, asyncio.Future[None]]:
        """Retiring the slot cancels the task."""
        board, handler, context, alarm = self._board, self._plan.handler, self._context, asyncio.Event()
        slot = Slot(number, lambda: task.cancel() if slot.retired else alarm.set())

        async def work() -> None:
            while not (slot.retired or task.cancelling()):
                if (arguments := board.begin(slot)) is None:
                    await alarm.wait()
                    alarm.clear()
                    continue
                outcome = await guarded_await(context.copy(), _result_of(handler, *arguments))
                if task.cancelling() and type(outcome) is Raised and type(outcome.error) is asyncio.CancelledError:
                    return  # The loop may be shutting down, which is no failure. The foreman has seen that by the end.
                board.finish(slot, outcome)

        task: asyncio.Task[None] = self._loop.create_task(work(), name=f"space-worker-{number}")
        return slot, task

    def _start_thread(self, number: int) -> tuple[Slot, asyncio.Future[None]]:
        """An awaitable that the handler returns runs on the loop while the thread waits. Retiring cancels it."""
        board, handler, loop = self._board, self._plan.handler, self._loop
        alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        end: asyncio.Future[None] = loop.create_future()
        awaiting: set[asyncio.Task[Any]] = set()

        def wake() -> None:
            alarm.put(None)
            for task in awaiting if slot.retired else ():
                task.cancel()

        slot = Slot(number, wake)

        async def settle(context: Context, awaitable: Awaitable[Any]) -> Any:
            for claim in slot.running:
                claim.__class__, claim._space = aio.Claim, self._task_proxy
            if slot.retired:
                wake()
            return await guarded_await(context, _result_of(lambda: awaitable))

        def start_settling(context: Context, awaitable: Awaitable[Any], tell: Callable[[Any], None]) -> None:
            awaiting.add(task := loop.create_task(settle(context, awaitable), name=f"space-worker-{number}"))
            task.add_done_callback(awaiting.discard)
            task.add_done_callback(lambda _: tell(guarded(task.result)))

        def work() -> None:
            while not slot.retired:
                if (arguments := board.begin(slot)) is None:
                    alarm.get()
                    continue
                context = self._context.copy()
                outcome = guarded(context.run, handler, *arguments)
                if outcome is not None and _is_awaitable(outcome):
                    settled: queue.SimpleQueue[Any] = queue.SimpleQueue()
                    if not call_soon(loop, start_settling, context, outcome, settled.put):
                        return
                    outcome = settled.get()
                board.finish(slot, outcome)

        def run() -> None:
            if isinstance(outcome := guarded(work), Raised):
                call_soon(loop, end.set_exception, BaseExceptionGroup("its worker has ended", [outcome.error]))
            else:
                call_soon(loop, end.set_result, None)

        threading.Thread(target=run, name=f"space-worker-{number}", daemon=True).start()
        return slot, end


async def _result_of(call: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
    """An async wrapper may return another awaitable."""
    result = await call(*arguments)
    while result is not None and _is_awaitable(result):
        result = await result
    return result


def _is_awaitable(value: object) -> bool:
    """Asks the value's class, since asking the value would run its code."""
    return hasattr(type(value), "__await__") or (type(value) is GeneratorType and inspect.isawaitable(value))
