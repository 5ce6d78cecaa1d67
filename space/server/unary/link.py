"""Lets a plain RPC make calls: each RPC is a client of its own, which never resends."""

import asyncio
from itertools import count
from typing import Any, Self

from space.server.driver import Driver
from space.wire.commands import Cancel, Command
from space.wire.errors import Unavailable
from space.wire.frames import Frame, Hello
from space.wire.results import Answer, Failure, Reply


class RpcLink:
    """The connection of one RPC, which lasts for a `with` block.

    Leaving the block by any exception, a cancellation or an abort too, gives back what the calls took or claimed.
    """

    congested = False

    def __init__(self, driver: Driver, read_only: bool) -> None:
        self._driver = driver
        self._numbers = count(1)
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._unconfirmed: list[int] = []
        self._ended: Failure | None = None
        driver.attach(self, Hello(client=""), read_only)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failed: type[BaseException] | None, *_: object) -> None:
        confirmed = [] if failed else self._unconfirmed
        abandoned = [*self._waiting, *(self._unconfirmed if failed else [])]
        if confirmed or abandoned:
            self._driver.submit(self, Frame([Cancel(next(self._numbers), call) for call in abandoned], confirmed))
        self._driver.detach(self)

    async def call(self, command: Command) -> Any:
        """Number the command, run it, and give its answer or raise its error."""
        if self._ended:
            raise self._ended.error()
        number = command.number = next(self._numbers)
        self._waiting[number] = self._driver.loop.create_future()
        self._driver.submit(self, Frame([command], []))
        self._driver.wake()
        result = await self._waiting[number]
        del self._waiting[number]
        if command.mutates:
            self._unconfirmed.append(number)
        if isinstance(result, Failure):
            raise result.error()
        return result

    def deliver(self, replies: list[Reply]) -> None:
        for number, answer in replies:
            if number == 0 and isinstance(answer, Failure):
                self._ended = answer
            elif (waiting := self._waiting.get(number)) and not waiting.done():
                waiting.set_result(answer)

    def close(self) -> None:
        self._driver.forget(self)
        self._ended = self._ended or Failure.of(Unavailable("the server is stopping; call again", True))
        self.deliver([(number, self._ended) for number in self._waiting])

    def set_reading(self, reading: bool) -> None:
        """An RPC waits for each answer, so it needs no holding back."""
