"""Waits for any partition to have news, with one parked question in each."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import structs

from space.cluster.router.asking import Asker, Pending
from space.wire.commands import Command


class _Poll(NamedTuple):
    asker: Asker
    question: Command
    number: int


class LongPolls:
    """Questions that wait for a change, at most one in each partition."""

    def __init__(self, on_answer: Callable[[object], None]) -> None:
        self._on_answer = on_answer
        self._polls: dict[int, _Poll] = {}

    def __len__(self) -> int:
        return len(self._polls)

    def post(self, asker: Asker, partition: int, question: Command) -> Pending | None:
        """Replace the partition's question. If the same one is waiting there already, send nothing and give None."""

        def answered(pending: Pending) -> None:
            if self._polls.get(partition) is poll:
                del self._polls[partition]
                self._on_answer(pending.result())

        if (earlier := self._polls.get(partition)) is not None:
            if earlier.asker is asker and earlier.question == question:
                return None
            earlier.asker.withdraw(partition, earlier.number)
        pending = asker.ask(partition, sent := structs.replace(question))
        poll = self._polls[partition] = _Poll(asker, question, sent.number)
        pending.add_done_callback(answered)
        return pending

    def withdraw(self) -> None:
        while self._polls:
            partition, poll = self._polls.popitem()
            poll.asker.withdraw(partition, poll.number)
