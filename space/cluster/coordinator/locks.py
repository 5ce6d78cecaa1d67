"""Work on all partitions that one router at a time must do, such as sharing out a capacity.

Each look at the partitions leaves a new token in them, and they obey only orders that bear it. If all of them still had
this router's previous token, there was a moment between the two looks at which no other router's orders were good
anywhere. So the look has seen all that others did, and whoever comes next will see all that is done under its token.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

from space.cluster.router.control_client import ControlClient
from space.cluster.router.session import answer_of, answers_of
from space.wire.commands import Command
from space.wire.coordination import EndTurn, TakeTurn

KEEPER = 0
"""The partition that says whose turn it is, and keeps the rules and rates of the whole space."""


def new_token() -> int:
    return 1 + secrets.randbits(62)


class Turn:
    def __init__(self, control: ControlClient, work: bytes) -> None:
        self._control = control
        self._work = work
        self.token = new_token()

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        await answer_of(self._control.ask(KEEPER, TakeTurn(0, self._work)))
        try:
            yield
        except BaseException:
            self.token = new_token()  # what the partitions last reported may have gone unheard
            raise
        finally:
            self._control.ask(KEEPER, EndTurn(0, self._work))

    async def look(self, make: Callable[[int, int, int], Command]) -> list[Any]:
        """`make` is given the partition, the previous token and the new one."""
        previous, self.token = self.token, new_token()
        partitions = range(self._control.peers.count)
        return await answers_of([self._control.ask(one, make(one, previous, self.token)) for one in partitions])


class LongPolls:
    """Questions that wait for a change, at most one in each partition. Any answer sets the event."""

    def __init__(self, control: ControlClient, stirred: asyncio.Event) -> None:
        self._control = control
        self._stirred = stirred
        self._posted: dict[int, Command] = {}

    def post(self, questions: Iterable[Command]) -> None:
        """One for each partition. The same question as is waiting there already costs nothing."""
        for partition, question in enumerate(questions):
            if (earlier := self._posted.get(partition)) is not None:
                question.number = earlier.number
                if question == earlier:
                    continue
                question.number = 0
                self._recall(partition)
            self._post(partition, question)

    def recall(self) -> None:
        for partition in list(self._posted):
            self._recall(partition)

    def _post(self, partition: int, question: Command) -> None:
        def answered(_: object) -> None:
            if self._posted.get(partition) is question:
                del self._posted[partition]
                self._stirred.set()

        self._posted[partition] = question
        self._control.ask(partition, question).add_done_callback(answered)

    def _recall(self, partition: int) -> None:
        self._control.withdraw(partition, self._posted.pop(partition).number)
