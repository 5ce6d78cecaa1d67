"""Lanes for asyncio callers. `space_client/lanes.py` has the logic, and its twin."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from space.wire.commands import Command, Ping
from space.wire.errors import SpaceError
from space_client.aio.connection import Connection
from space_client.calling import Operation
from space_client.lanes import BaseLanes, Detour

T = TypeVar("T")


class Lanes(BaseLanes[Connection]):
    async def run(self, operation: Operation[T]) -> T:
        try:
            command = next(operation)
        except StopIteration as stop:
            result: T = stop.value
            return result
        carrier = self._choose(command)
        while True:
            for other in self._ahead_of(carrier, command) if self._unsettled else ():
                await other.run(self._settling(other))
            try:
                return await carrier.run(self._resumed(operation, command))
            except Detour as detour:
                carrier, command = self.main, detour.command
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

    def _ask_later(self, command: Command, then: Callable[[Any], None]) -> None:
        self.main.start(_asking(command, then))

    def _begin_dialing(self, lane: Connection) -> None:
        lane.start(_asking(Ping(0), lambda _: None))


def _asking(command: Command, then: Callable[[Any], None]) -> Operation[None]:
    then((yield command))
