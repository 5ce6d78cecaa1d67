"""The threads and tasks that call the handler, and the way from their claims to the pool's connection."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from space.wire.commands import Command
from space.wire.errors import HoldLost
from space_client.aio.connection import Connection
from space_client.calling import Operation
from space_client.pools.board import Board, Slot
from space_client.pools.plan import Handler

T = TypeVar("T")

STOPPED = "the pool has stopped, and has given this entry back"


class TaskDesk:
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


class ThreadDesk(TaskDesk):
    def run(self, operation: Operation[T]) -> T:
        if self.conversation.ended is not None:
            raise HoldLost(STOPPED)
        return asyncio.run_coroutine_threadsafe(self._run(operation), self._loop).result()


def start_thread(board: Board, number: int, handler: Handler) -> Slot:
    alarm: SimpleQueue[None] = SimpleQueue()
    slot = Slot(number, partial(alarm.put, None))

    def work() -> None:
        while not slot.retired:
            if (arguments := board.begin(slot)) is None:
                alarm.get()
                continue
            try:
                board.returned(slot, handler(*arguments))
            except BaseException as error:
                board.raised(slot, error)

    threading.Thread(target=work, name=f"space-worker-{number}", daemon=True).start()
    return slot


def start_task(board: Board, number: int, handler: Handler, tasks: set[asyncio.Task[None]]) -> Slot:
    """Retiring the slot cancels the task."""
    alarm = asyncio.Event()
    slot = Slot(number, lambda: task.cancel() if slot.retired else alarm.set())

    async def work() -> None:
        with suppress(asyncio.CancelledError):
            while not slot.retired:
                if (arguments := board.begin(slot)) is None:
                    await alarm.wait()
                    alarm.clear()
                    continue
                try:
                    board.returned(slot, await handler(*arguments))
                except (Exception, SystemExit, BaseExceptionGroup) as error:
                    board.raised(slot, error)
                except asyncio.CancelledError as error:
                    if task.cancelling():
                        raise
                    board.raised(slot, error)  # Something that the handler awaited was cancelled.

    def ended(_: object) -> None:
        tasks.discard(task)
        board.retire(slot, "died")

    task: asyncio.Task[None] = asyncio.create_task(work(), name=f"space-worker-{number}")
    task.add_done_callback(ended)
    tasks.add(task)
    return slot
