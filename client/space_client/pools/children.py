"""Runs a pool in spawned processes. Each child claims for itself; the parent only watches, and replaces.

A child tells its parent what it has claimed before it starts on it, so that its death is reported at once. It shows
what is running in shared memory, so that a time limit holds even if the handler never lets go of the GIL.
"""

import asyncio
import multiprocessing
import pickle
import signal
from collections.abc import Callable, MutableSequence
from contextlib import suppress
from functools import partial
from math import inf
from multiprocessing.connection import Connection as Pipe
from time import monotonic
from typing import Any

from space.wire import limits
from space.wire.commands import Ending, Finish
from space.wire.errors import QueryError, SpaceError
from space_client import management
from space_client.aio.connection import Connection
from space_client.conversation import log
from space_client.dialing import Dialer, RemoteDialer
from space_client.pools.board import TIME_LIMIT_PASSED, Claim, How
from space_client.pools.foreman import Foreman, Orders
from space_client.pools.plan import Plan

POLL_SECONDS = 0.02
CANCEL_SECONDS = 1.0
"""A child cancels its own tasks, and is killed only if it has not done so within this long."""
EXIT_SECONDS = 1.0
HANG_UP_SECONDS = 0.05
"""For the space to see that a child has gone. Until then its waiting claim could be given its entries again."""
RESPAWN_SECONDS = 1.0
"""The pause after a child that died before it was ready."""
IMPORTABLE = (
    "with processes, the handler and the entry's class must be defined at the top level of a module,"
    ' and a script must start its pool under `if __name__ == "__main__":`'
)

Held = dict[int, dict[str, list[int]]]
"""By hold, each type's seqs."""


async def run_children(
    plan: Plan, dialer: Dialer, connection: Connection, orders: Orders, ready: asyncio.Future[None]
) -> None:
    """Until they have stopped as ordered."""
    if not isinstance(dialer, RemoteDialer):
        dialer = RemoteDialer(dialer.address, None, None, limits.RETRY_FOR_SECONDS)
    try:
        brief = pickle.dumps((plan, dialer))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise QueryError(f"{IMPORTABLE}: {error}") from None
    await connection.run(management.greet())
    starting = set(range(plan.processes))

    def started(number: int) -> None:
        starting.discard(number)
        if not starting and not ready.done():
            ready.set_result(None)

    async def keep_one(number: int) -> None:
        while orders.stop_by is None:
            child = _Child(plan, brief, connection, orders, partial(started, number))
            try:
                while child.works():
                    await asyncio.sleep(POLL_SECONDS)
            finally:
                await child.bury()
            if child.error is not None:
                raise child.error
            if not child.ready and orders.stop_by is None:
                if number in starting:
                    raise SpaceError(f"a worker process could not start ({child.fate}); {IMPORTABLE}")
                await asyncio.sleep(RESPAWN_SECONDS)

    keepers = [asyncio.create_task(keep_one(number)) for number in range(plan.processes)]
    try:
        await asyncio.wait(keepers, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        orders.stop(plan.grace)
        await asyncio.wait(keepers)
    if errors := [fatal for keeper in keepers if (fatal := keeper.exception())]:
        raise errors[0]


class _Child:
    """The parent's side."""

    def __init__(
        self, plan: Plan, brief: bytes, connection: Connection, orders: Orders, on_ready: Callable[[], None]
    ) -> None:
        self._plan = plan
        self._on_ready = on_ready
        self._connection = connection
        self._orders = orders
        self._held: Held = {}
        self._told: float | None = None
        self._overdue: set[int] = set()
        self._exit_by = inf
        self.ready = False
        self.error: SpaceError | None = None
        context = multiprocessing.get_context("spawn")
        self._width = (plan.batch or 1) + 1
        self._display: Any = None if plan.time_limit is None else context.RawArray("q", plan.workers * self._width)
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_main, args=(brief, theirs, self._display), name="space-pool")
        with theirs:
            self._process.start()
        asyncio.get_running_loop().add_reader(self._pipe, self._hear)

    @property
    def fate(self) -> str:
        code = self._process.exitcode or 0
        return f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"

    def works(self) -> bool:
        """False once it has exited, or must be killed."""
        stop_by = self._orders.stop_by
        if stop_by is not None:
            if stop_by != self._told:
                self._told = stop_by
                with suppress(OSError):
                    self._pipe.send(stop_by - monotonic())
            if not self.ready or monotonic() > stop_by + EXIT_SECONDS:
                return False
        if self._plan.time_limit is not None:
            begun_before = (monotonic() - self._plan.time_limit - CANCEL_SECONDS * self._plan.is_async) * 1e6
            for start in range(0, len(self._display), self._width):
                shown = self._display[start : start + self._width]
                if 0 < shown[0] < begun_before:
                    self._overdue.update(shown[1:])
        return self._process.is_alive() and not self._overdue and monotonic() < self._exit_by

    async def bury(self) -> None:
        """Make sure that it is gone, and end its holds. Those that it had ended itself are simply refused."""
        died = not self._process.is_alive()
        self._process.kill()
        self._process.join()
        while self._pipe.poll() and self._hear():
            pass
        asyncio.get_running_loop().remove_reader(self._pipe)
        self._pipe.close()
        stopping = self._orders.stop_by is not None
        how: How = "died" if died or not stopping else "release"
        reason = f"the process that ran it died ({self.fate})"
        endings = []
        for hold, shares in self._held.items():
            for name, seqs in shares.items():
                if late := [seq for seq in seqs if seq in self._overdue]:
                    endings.append(Ending(name, hold, late, "fail", reason=TIME_LIMIT_PASSED))
                endings.append(Ending(name, hold, seqs, how, reason=reason))
        if endings:
            await asyncio.sleep(HANG_UP_SECONDS)
            self._connection.post(Finish(0, endings))
        if self._overdue:
            self._orders.on_failure(f"worker process {self._process.pid} is replaced: {TIME_LIMIT_PASSED}", True)
        elif died and self.ready and (self._process.exitcode or self._held):
            self._orders.on_failure(f"worker process {self._process.pid} died ({self.fate})", True)
        elif died and not stopping:
            log.warning("worker process %d has exited (%s)", self._process.pid, self.fate)

    def _hear(self) -> bool:
        try:
            message = self._pipe.recv()
        except (EOFError, OSError):
            asyncio.get_running_loop().remove_reader(self._pipe)
            return False
        match message:
            case ("held", holds, ended):
                self._held.update(holds)
                for old in ended:
                    del self._held[old]
            case ("failure", text, is_error):
                self._orders.on_failure(text, is_error)
            case ("ready",):
                self.ready = True
                self._on_ready()
            case ("left", error):
                self._held, self.error, self._exit_by = {}, error, monotonic() + EXIT_SECONDS
        return True


def _by_hold(claims: list[Claim]) -> Held:
    """One call has a hold in each partition that it claimed from."""
    holds: Held = {}
    for claim in claims:
        holds.setdefault(claim._marks.hold, {}).setdefault(claim.type, []).append(claim._seq)
    return holds


def _main(brief: bytes, pipe: Pipe, display: MutableSequence[int] | None) -> None:
    # Ctrl-C reaches the whole process group, and the parent decides. SIG_IGN would pass to the handler's subprocesses.
    signal.signal(signal.SIGINT, lambda *_: None)
    plan, dialer = pickle.loads(brief)
    asyncio.run(_work(plan, dialer, pipe, display))


async def _work(plan: Plan, dialer: Dialer, pipe: Pipe, display: MutableSequence[int] | None) -> None:
    loop = asyncio.get_running_loop()
    connection = Connection(dialer, limits.RETRY_FOR_SECONDS)
    known: set[int] = set()

    def tell(*message: object) -> None:
        with suppress(OSError):
            pipe.send(message)

    def tell_claimed(claims: list[Claim]) -> None:
        held, holds = connection.conversation.held, _by_hold(claims)
        ended = known - held.keys() if len(known) > 2 * len(held) else set()
        known.difference_update(ended)
        known.update(holds)
        tell("held", holds, ended)

    def obey() -> None:
        try:
            orders.stop(pipe.recv())
        except (EOFError, OSError):  # The parent has died.
            loop.remove_reader(pipe)
            orders.stop(plan.grace)

    orders = Orders(lambda *failure: tell("failure", *failure))
    loop.add_reader(pipe, obey)
    loop.add_signal_handler(signal.SIGTERM, orders.stop, plan.grace)
    tell("ready")
    error = None
    try:
        await Foreman(plan, connection, orders, tell_claimed, display).run()
    except SpaceError as fatal:
        error = fatal
    await connection.close()
    tell("left", error)
