"""The calls of one client that the router itself is working on."""

import asyncio
from typing import Any, Protocol

from space.wire.commands import Command
from space.wire.errors import Unavailable


class Queued(Protocol):
    """A place where calls wait without a task of their own, such as a take queue."""

    partitions: list[int]

    def leave(self, number: int) -> None: ...


class CallsInFlight:
    """A client's calls that were not simply passed to one partition, and the cancelled ones that must end first."""

    def __init__(self, resent: list[int]) -> None:
        self.tasks: dict[int, tuple[Command, asyncio.Task[Any]]] = {}
        self.queued: dict[int, Queued] = {}
        self.unplaced = set(resent)
        """The resent calls that have not been passed to a single partition, and so may span several."""
        self.ahead: set[asyncio.Task[Any]] = set()
        """The tasks of cancelled calls that run to their end. Later calls must not overtake them."""
        self.landing: dict[asyncio.Task[None], int] = {}
        """The tasks that carry cancelled writes, with their targets. Later calls for a target wait for its task."""
        self.unbegun: set[int] = set()
        """The calls among `tasks` that still wait for `ahead`, `landing` or the catalog."""
        self.overloaded: Unavailable | None = None
        """The absence of a partition for which too many calls wait already."""

    def stop(self) -> None:
        for task in (*(task for _, task in self.tasks.values()), *self.landing):
            task.cancel()
        for number, queued in list(self.queued.items()):
            queued.leave(number)
