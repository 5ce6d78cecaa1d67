"""Lets a plain RPC make calls: each RPC is a client of its own, which never resends."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from typing import Any

import grpc

from space.server.auth import Tokens
from space.server.driver import Driver
from space.wire.commands import Cancel, Command
from space.wire.errors import Denied, Unavailable
from space.wire.frames import Frame, Hello
from space.wire.results import Answer, Failure, Reply


class Calls:
    """The link of one RPC."""

    congested = False

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._numbers = count(1)
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._unconfirmed: list[int] = []
        self._ended: Failure | None = None

    async def call(self, command: Command) -> Answer:
        """Number the command, run it, and give its answer. A `Failure` is an answer too."""
        if self._ended:
            return self._ended
        number = command.number = next(self._numbers)
        self._waiting[number] = self._driver.loop.create_future()
        self._driver.submit(self, Frame([command], []))
        self._driver.wake()
        result = await self._waiting[number]
        del self._waiting[number]
        if command.mutates:
            self._unconfirmed.append(number)
        return result

    def leave(self, answered: bool) -> None:
        """Confirm what the caller has been told of, and undo the takes and claims that it will never see."""
        confirmed = self._unconfirmed if answered else []
        abandoned = [*self._waiting, *([] if answered else self._unconfirmed)]
        if confirmed or abandoned:
            self._driver.submit(self, Frame([Cancel(next(self._numbers), call) for call in abandoned], confirmed))
        self._driver.detach(self)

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


class Caller:
    def __init__(self, driver: Driver, tokens: Tokens) -> None:
        self._driver = driver
        self._tokens = tokens

    @asynccontextmanager
    async def conversation(self, context: "grpc.aio.ServicerContext[Any, Any]") -> AsyncIterator[Calls]:
        """Leaving by any exception, a cancellation or an abort too, gives back what the calls took or claimed."""
        try:
            read_only = self._tokens.admit_bearer(context.invocation_metadata())
        except Denied as error:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, str(error))
        calls = Calls(self._driver)
        self._driver.attach(calls, Hello(client=""), read_only)
        answered = False
        try:
            yield calls
            answered = True
        finally:
            calls.leave(answered)
