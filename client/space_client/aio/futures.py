"""The future of a submitted entry, for asyncio callers."""

import asyncio
from typing import Any

from space_client.operations.jobs import Job, R
from space_client.operations.scope import Handle, Scope
from space_client.transport.aio import AsyncConnection


class JobFuture(asyncio.Future[R], Handle):
    """The result with which a submitted entry is done. Cancelling only ends the wait: `withdraw` removes the entry.

    This is not a task, since the end of a loop cancels those.
    """

    _connection: AsyncConnection

    def __init__(self, space: Scope, job: Job) -> None:
        asyncio.Future.__init__(self)
        Handle.__init__(self, space)
        self._job = job
        self._stop_asking = self._connection.ask_later(job.question(), self._answered)

    def cancel(self, msg: Any = None) -> bool:
        if cancelled := super().cancel(msg):
            self._stop_asking()
        return cancelled

    async def withdraw(self) -> bool:
        """Remove the entry, unless it is held or has ended, and say whether it did. Its futures get `JobFailed`."""
        return await self._connection.run(self._job.withdraw())

    def _answered(self, answer: Any) -> None:
        if not self.done():
            try:
                self.set_result(self._job.result(answer))
            except Exception as error:
                self.set_exception(error)
