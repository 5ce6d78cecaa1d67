"""Waits for any partition to have news, with one parked question in each."""

from collections.abc import Callable

from msgspec import structs

from space.cluster.router.asking import Asker, Pending
from space.wire.commands import Command


class LongPolls:
    """Questions that wait for a change, at most one in each partition."""

    def __init__(self, on_answer: Callable[[object], None]) -> None:
        self._on_answer = on_answer
        self._polls: dict[int, tuple[Asker, Command]] = {}

    def __len__(self) -> int:
        return len(self._polls)

    def post(self, asker: Asker, partition: int, question: Command) -> Pending | None:
        """Replace the partition's question. If the same one is waiting there already, send nothing and give None."""

        def answered(pending: Pending) -> None:
            if self._polls.get(partition) is poll:
                del self._polls[partition]
                self._on_answer(pending.result())

        if partition in self._polls:
            earlier_asker, earlier = self._polls[partition]
            if earlier_asker is asker and earlier == structs.replace(question, number=earlier.number):
                return None
            earlier_asker.withdraw(partition, earlier.number)
        pending = asker.ask(partition, sent := structs.replace(question))
        poll = self._polls[partition] = asker, sent
        pending.add_done_callback(answered)
        return pending

    def withdraw(self) -> None:
        while self._polls:
            partition, (asker, question) = self._polls.popitem()
            asker.withdraw(partition, question.number)
