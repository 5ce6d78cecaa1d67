"""The future of a submitted entry, for blocking callers. It costs a waiting call, and no thread."""

import threading
from concurrent.futures import Future
from typing import Any

from space_client.connection import Connection
from space_client.jobs import Job, R


class JobFuture(Future[R]):
    def __init__(self, space: object, connection: Connection, job: Job) -> None:
        super().__init__()
        self._space = space  # Keeps it open.
        self._connection = connection
        self._job = job
        self._deciding = threading.RLock()
        """Withdrawing the entry also answers the question, with a failure that must not get in first."""
        connection.ask_later(job.question(), self._answered)

    def cancel(self) -> bool:
        """Remove the entry, unless it is held or has ended."""
        with self._deciding:
            if not self.done() and not self.running() and self._connection.run(self._job.withdraw()):
                super().cancel()
                self.set_running_or_notify_cancel()
            return self.cancelled()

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
