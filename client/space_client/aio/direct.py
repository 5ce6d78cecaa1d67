"""Lanes for asyncio callers. `space_client/transport/direct.py` has the logic, and its twin."""

import asyncio
from contextlib import AsyncExitStack
from typing import TypeVar

from space.wire.errors import SpaceError
from space_client.aio.connection import Connection
from space_client.operations.calling import Operation
from space_client.transport.direct import BaseLanes, Detour

T = TypeVar("T")


class Lanes(BaseLanes[Connection]):
    _loop: asyncio.AbstractEventLoop | None = None

    async def run(self, operation: Operation[T]) -> T:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            for carrier in self._carriers():  # Any that stayed on a loop that has ended would never be heard again.
                carrier.join_running_loop()
            self._loop = loop
        try:
            command = next(operation)
        except StopIteration as stop:
            result: T = stop.value
            return result
        carrier, pings = self._choose(command)
        while True:
            for other, ping in pings:
                await other.run(ping)
            try:
                return await carrier.run(self._resumed(operation, command))
            except Detour as detour:
                carrier, command, pings = self.main, detour.command, self._before_router(detour.command)
            except SpaceError:
                raise
            except BaseException:
                self._unsettle(carrier)
                raise

    def start(self, operation: Operation[T]) -> asyncio.Task[T]:
        self._unsettle(self.main)
        return self.main.start(operation)

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for carrier in reversed(self._closing()):
                stack.push_async_callback(carrier.close)

    def _begin_dialing(self, lane: Connection) -> None:
        lane.join_running_loop()
