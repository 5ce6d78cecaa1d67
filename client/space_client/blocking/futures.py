"""The future of a submitted entry, for blocking callers. It costs a waiting call, and no thread."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from space_client.boundary import log
from space_client.operations.jobs import Job, R
from space_client.operations.scope import Handle, Scope


class JobFuture(Future[R], Handle):
    """The result with which a submitted entry is done."""

    def __init__(self, space: Scope, job: Job) -> None:
        Future.__init__(self)
        Handle.__init__(self, space)
        self._job = job
        self._deciding = threading.RLock()
        """Held by `cancel`, since withdrawing the entry also answers the question, with a failure that must lose."""
        self._connection.ask_later(job.question(), self._answered)

    def cancel(self) -> bool:
        """Remove the entry, unless it is held or has ended, and say whether the future is cancelled."""
        # `asyncio.wrap_future` passes a timeout on as a cancellation, and a timeout must only end the wait.
        if sys._getframe(1).f_globals.get("__name__") == "asyncio.futures":
            return False
        with self._deciding:
            if not self.done() and not self.running() and self._connection.run(self._job.withdraw()):
                super().cancel()
                self.set_running_or_notify_cancel()
            return self.cancelled()

    def add_done_callback(self, fn: Callable[[Future[R]], object]) -> None:
        def guarded(future: Future[R]) -> None:
            try:
                fn(future)
            except BaseException:  # `Future` lets some through, which would end the thread that completes them all.
                log.exception("a future's callback raised")

        super().add_done_callback(fn if self.done() else guarded)

    def _answered(self, answer: Any) -> None:
        with self._deciding:
            if self.cancelled():
                return
            self.set_running_or_notify_cancel()
        try:
            result = self._job.result(answer)
        except Exception as error:
            self.set_exception(error)
        else:
            self.set_result(result)
