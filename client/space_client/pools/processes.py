"""Runs a pool in spawned processes. Each child claims for itself; the parent only watches, and replaces.

A child tells its parent what it has claimed before it starts on it, so that its death is reported at once. It shows
what is running in shared memory, so that a time limit holds even if the handler never lets go of the GIL.
"""

import asyncio
import multiprocessing
import pickle
import signal
import socket
from contextlib import suppress
from math import inf
from multiprocessing.connection import Connection as Pipe
from time import monotonic
from typing import Any

import psutil

from space.wire import limits
from space.wire.commands import Ending, Finish, How
from space.wire.errors import QueryError, SpaceError
from space.wire.frames import LENGTH
from space_client.boundary import guarded_logging
from space_client.operations import admin
from space_client.pools import child, logs
from space_client.pools.child import EXIT_SECONDS, POLL_SECONDS, Held
from space_client.pools.descendants import kill_descendants, kill_group
from space_client.pools.prefetcher import CANCEL_SECONDS, Label, PoolControl, failure_message
from space_client.pools.work_queue import TIME_LIMIT_PASSED
from space_client.pools.workers import log
from space_client.transport.aio import AsyncConnection
from space_client.transport.dialing import RemoteDialer

HANG_UP_SECONDS = 0.05
"""Time for the space to see that a child has gone, or its waiting claim could be given its entries again."""
RESPAWN_SECONDS = 1.0
"""The pause after a child that died before it was ready, or could not be started."""
DRAIN_CHECK_SECONDS = 0.25
"""While a `drain` waits, each child is asked this often."""
IMPORTABLE = (
    "with processes, the handler and the entry's class must be defined at the top level of a module,"
    ' and a script must start its pool under `if __name__ == "__main__":`'
)


async def run_children(connection: AsyncConnection, control: PoolControl, ready: asyncio.Future[None]) -> None:
    """Keep the pool's processes running until they have been stopped."""
    config, dialer = control.config, connection.dialer
    if not isinstance(dialer, RemoteDialer):
        dialer = RemoteDialer(dialer.address, None, None, limits.RETRY_FOR_SECONDS)
    try:
        pickled = pickle.dumps((config, dialer))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise QueryError(f"{IMPORTABLE}: {error}") from None
    await connection.run(admin.greet())
    starts = [ready.get_loop().create_future() for _ in range(config.processes)]
    asyncio.gather(*starts).add_done_callback(lambda _: ready.set_result(None))

    async def supervise(started: asyncio.Future[None]) -> None:
        while control.stop_by is None:
            try:
                one = _Child(pickled, connection, control)
            except OSError as error:  # The system may be short of memory or processes.
                trouble = f"a worker process could not start ({error})"
            else:
                await one.watch(started)
                if one.error is not None:
                    raise one.error
                if one.ready or control.stop_by is not None:
                    continue
                trouble = f"a worker process could not start ({one.exit_status}); {IMPORTABLE}"
            if not started.done():
                raise SpaceError(trouble)
            log.warning("%s", trouble)
            await asyncio.sleep(RESPAWN_SECONDS)

    supervisors = [asyncio.create_task(supervise(started)) for started in starts]
    try:
        await asyncio.wait(supervisors, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        control.stop(config.grace)
        await asyncio.wait(supervisors)
    if errors := [fatal for supervisor in supervisors if (fatal := supervisor.exception())]:
        raise errors[0]


class _Child:
    """A child process, as its parent sees it."""

    def __init__(self, pickled: bytes, connection: AsyncConnection, control: PoolControl) -> None:
        self._config = config = control.config
        self._connection = connection
        self._control = control
        self._held: Held = {}
        self._sent_stop_by: float | None = None
        self._overdue: set[int] = set()
        self._exit_by = inf
        self._drains: set[asyncio.Future[bool]] = set()
        """The drains that were waiting when the child was asked the question that it has yet to answer."""
        self._ask_at = 0.0
        self._left = self._cut_off = False
        self._writer: asyncio.StreamWriter | None = None
        self.ready = False
        self.error: SpaceError | None = None
        context = multiprocessing.get_context("spawn")
        watched = range(0 if config.time_limit is None else config.workers)
        self._progress: list[Any] = [context.RawArray("q", 1 + (config.batch or 1)) for _ in watched]
        # A socket suits every event loop. It travels as a `Pipe`, which can be pickled even under gevent.
        self._socket, theirs = socket.socketpair()
        with Pipe(theirs.detach()) as pipe:
            arguments = (pickled, logs.settings(), pipe, self._progress)
            self._process = context.Process(target=child.main, args=arguments, name="space-pool")
            try:
                self._process.start()
            except BaseException:
                self._socket.close()
                raise
        self._pid = self._process.pid or 0

    @property
    def exit_status(self) -> str:
        code = self._process.exitcode or 0
        return f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"

    async def watch(self, started: asyncio.Future[None]) -> None:
        """Watch the child until it is gone and its holds have been ended. `started` is done once it is ready."""
        listening = asyncio.create_task(self._listen(started))
        try:
            while self._should_live():
                self._ask_if_drained()
                await asyncio.sleep(POLL_SECONDS)
        finally:
            died = not self._is_alive()
            if not died:
                kill_descendants(self._pid)
                self._process.kill()
            if not (died and self._left):
                kill_group(self._pid)
            self._process.join()
            await asyncio.wait([listening], timeout=EXIT_SECONDS)
            listening.cancel()
            await self._end_holds(died and not self._cut_off)

    def _is_alive(self) -> bool:
        """Also asks the system: gevent, or a program that ignores SIGCHLD, may have collected the exit code."""
        return self._process.is_alive() and psutil.pid_exists(self._pid)

    def _send(self, request: bytes, seconds: float = 0.0) -> bool:
        if self._writer is None or self._writer.is_closing():
            return False
        self._writer.write(child.REQUEST.pack(request, seconds))
        return True

    def _ask_if_drained(self) -> None:
        is_due = self.ready and not self._drains and monotonic() >= self._ask_at
        if is_due and self._control.drains and self._send(child.DRAINED):
            self._drains, self._ask_at = self._control.drains.copy(), monotonic() + DRAIN_CHECK_SECONDS

    def _should_live(self) -> bool:
        """Pass on a stop, and check the time limit. False once the child has exited, or must be killed."""
        stop_by = self._control.stop_by
        if stop_by is not None:
            if stop_by != self._sent_stop_by and self._send(child.STOP, stop_by - monotonic()):
                self._sent_stop_by = stop_by
            if not self.ready or monotonic() > stop_by + EXIT_SECONDS:
                return False
        if self._config.time_limit is not None:
            begun_before = (monotonic() - self._config.time_limit - CANCEL_SECONDS * self._config.is_async) * 1e6
            for begun, *seqs in (shown[:] for shown in self._progress):
                if 0 < begun < begun_before:
                    self._overdue.update(seqs)
        return self._is_alive() and not self._overdue and monotonic() < self._exit_by

    async def _end_holds(self, died: bool) -> None:
        """End the child's holds, of which some may have ended. A death that the pool caused is no entry's fault."""
        how: How = "died" if died else "interrupted"
        reason = f"the process that ran it died ({self.exit_status})"
        endings, labels = [], list[Label]()
        for hold, by_type in self._held.items():
            for name, seqs in by_type.items():
                if late := [seq for seq in seqs if seq in self._overdue]:
                    endings.append(Ending(name, hold, late, "fail", reason=TIME_LIMIT_PASSED))
                    labels += filter(None, map(seqs.get, late))
                endings.append(Ending(name, hold, list(seqs), how, reason=reason))
        if endings:
            await asyncio.sleep(HANG_UP_SECONDS)
            self._connection.post(Finish(0, endings))
        if self._overdue:
            reason = f"{TIME_LIMIT_PASSED}, so worker process {self._pid} is replaced"
            self._control.on_failure(failure_message(labels, reason))
        elif died and self.ready and (self._process.exitcode or self._held):
            self._control.on_failure(f"worker process {self._pid} died ({self.exit_status})")
        elif died and self.ready and self._control.stop_by is None:
            log.warning("worker process %d has exited (%s)", self._pid, self.exit_status)

    async def _listen(self, started: asyncio.Future[None]) -> None:
        reader, self._writer = await asyncio.open_connection(sock=self._socket)
        try:
            with suppress(EOFError, OSError):
                while True:
                    (size,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
                    self._handle(pickle.loads(await reader.readexactly(size)))
                    if self.ready and not started.done():
                        started.set_result(None)
        finally:
            self._writer.close()

    def _handle(self, message: Any) -> None:
        match message:
            case logs.Forwarded():
                guarded_logging(message.emit)
            case ("held", holds, ended):
                self._held.update(holds)
                for old in ended:
                    del self._held[old]
            case ("failure", text):
                self._control.on_failure(text)
            case ("drained", answer):
                for drain in self._drains & self._control.drains if answer else ():
                    if not drain.done():
                        drain.set_result(True) if answer is True else drain.set_exception(answer)
                self._drains = set()
            case ("ready",):
                self.ready = True
            case ("left", error, cut_off):
                self.error, self._exit_by = error, monotonic() + EXIT_SECONDS
                self._left, self._cut_off = not cut_off, cut_off
                if not cut_off:
                    self._held = {}
