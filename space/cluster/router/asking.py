"""How a router asks partitions and waits for their answers."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar, cast

from msgspec import structs

from space.wire.commands import Command
from space.wire.errors import SpaceError
from space.wire.peers import Returns
from space.wire.results import Failure

R = TypeVar("R")
Pending = asyncio.Future[Any]
"""A raw answer to come. The future never raises: losing the partition is a `Failure` like any other."""


class Asker(ABC):
    """Conversations with the partitions, either a client's or the router's own.

    Every method sends at once, so commands reach a partition in the order of the calls, whenever they are awaited.
    """

    @abstractmethod
    def ask(self, partition: int, command: Command) -> Pending:
        """Send a command. A command numbered 0 is the router's own, and is given a negative number."""

    @abstractmethod
    def withdraw(self, partition: int, number: int) -> None:
        """Stop waiting for an answer. If the command is the router's own, have the partition stop too."""

    def ask_each(self, partitions: Iterable[int], command: Command) -> list[Pending]:
        """Send each partition a copy of the command."""
        return [self.ask(partition, structs.replace(command)) for partition in partitions]

    def call(self, partition: int, command: Returns[R]) -> Coroutine[Any, Any, R]:
        """Send a command. Awaiting gives its typed reply, or raises its failure."""
        return reply_of(command, self.ask(partition, cast(Command, command)))

    def call_each(self, partitions: Iterable[int], make: Callable[[int], Returns[R]]) -> Coroutine[Any, Any, list[R]]:
        """Send each partition `make(partition)`. Awaiting waits for all the replies, then raises the first failure."""
        commands = {partition: make(partition) for partition in partitions}
        pendings = [self.ask(partition, cast(Command, command)) for partition, command in commands.items()]

        async def replies() -> list[R]:
            return [command.decode(answer) for command, answer in zip(commands.values(), await answers_of(pendings))]

        return replies()


def failed_with(answer: object, *errors: type[SpaceError]) -> bool:
    return isinstance(answer, Failure) and any(answer.code == error.__name__ for error in errors)


async def answers_of(pendings: Iterable[Pending]) -> list[Any]:
    """Wait for all the answers, and then raise the first failure."""
    answers = [await pending for pending in pendings]
    for answer in answers:
        if isinstance(answer, Failure):
            raise answer.error()
    return answers


async def answer_of(pending: Pending) -> Any:
    return (await answers_of([pending]))[0]


async def reply_of(command: Returns[R], pending: Pending) -> R:
    """The typed reply to a command that has been sent already."""
    return command.decode(await answer_of(pending))


async def all_done(pendings: Iterable[Pending]) -> None:
    await answers_of(pendings)


async def broadcast(asker: Asker, partitions: Iterable[int], command: Command) -> list[Any]:
    """Send the same call, under its own number, to each of these partitions."""
    return await answers_of(asker.ask_each(partitions, command))


async def total(asker: Asker, partitions: Iterable[int], command: Command) -> int:
    return sum(await broadcast(asker, partitions, command))
