"""Keeps one process's workers fed: claims for them, reports for them, and replaces those that overrun.

At most one claim and one report are under way, and when both are due they share a frame and so a commit. An entry whose
holder has died may be what killed it, so it runs only while this process holds nothing else.
"""

import asyncio
from collections.abc import Callable, Hashable, MutableSequence
from math import inf
from time import monotonic
from typing import Any

from space.wire.commands import Ending, Finish, Renew
from space.wire.errors import HoldLost, SpaceError, StorageError, TooLarge, Unavailable, UnknownShape
from space.wire.results import Refusals
from space_client import aio, blocking, holds, management
from space_client.aio.connection import Connection, call_soon
from space_client.calling import Operation, ask, register
from space_client.conversation import log
from space_client.pools import workers
from space_client.pools.board import TIME_LIMIT_PASSED, Board, Claim, Lot, Report
from space_client.pools.plan import Plan
from space_client.queries import ABSENT

TICK_SECONDS = 0.025
RETRY_SECONDS = 0.5
HUSH_SECONDS = 1.0
"""While its workers make room for a redelivered entry, a process looks this often whether that is still next."""
LAST_WORDS_SECONDS = 3.0
BACKSTOP_SECONDS = 3.0
"""The space enforces a time limit this much later than the pool, in case the pool is frozen."""


class Orders:
    """What a pool tells whoever works for it, and hears back."""

    def __init__(self, on_failure: Callable[[str, bool], None]) -> None:
        self.on_failure = on_failure
        self.stop_by: float | None = None
        self.changed = asyncio.Event()

    def stop(self, grace: float | None) -> None:
        """A later call can only bring the end nearer."""
        deadline = inf if grace is None else monotonic() + grace
        self.stop_by = deadline if self.stop_by is None else min(self.stop_by, deadline)
        self.changed.set()


class Foreman:
    def __init__(
        self,
        plan: Plan,
        connection: Connection,
        orders: Orders,
        on_claimed: Callable[[list[Claim]], None] | None = None,
        display: MutableSequence[int] | None = None,
    ) -> None:
        """With a `display`, the parent process stops threads that overrun."""
        self._plan = plan
        self._connection = connection
        self._orders = orders
        self._on_claimed = on_claimed
        self._stops_overruns = plan.is_async or display is None
        self._loop = asyncio.get_running_loop()
        self._board = Board(plan, self._call, display)
        self._desk: Any = (workers.TaskDesk if plan.is_async else workers.ThreadDesk)(connection, self._flush)
        self._tasks: set[asyncio.Task[None]] = set()
        self._groups: dict[str, str | None] = {}
        self._claiming: asyncio.Task[None] | None = None
        self._reporting: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._last_tick = 0.0
        self._hushed_until = 0.0
        """While any worker is busy, nothing is claimed before this time. 0 when no redelivered entry is near."""
        self._called = False
        self._over: asyncio.Future[None] = self._loop.create_future()

    async def run(self) -> None:
        """Until it has stopped as ordered. Closing the connection gives back whatever is still held."""
        listening = asyncio.create_task(self._listen())
        try:
            self._tick()
            await self._over
        finally:
            self._over.cancel()
            listening.cancel()
            self._board.sweep(everything=True)
            for slot in list(self._board.slots.values()):
                self._board.retire(slot, "release")
            last = [asyncio.create_task(self._flush()), *self._tasks]
            await asyncio.wait(last, timeout=LAST_WORDS_SECONDS)
            for task in (last[0], self._claiming, self._reporting):
                if task is not None:
                    task.cancel()

    async def _listen(self) -> None:
        while await self._orders.changed.wait():
            self._orders.changed.clear()
            self._tick()

    def _call(self) -> None:
        """From any thread."""
        if not self._called:
            self._called = True
            call_soon(self._loop, self._look)

    def _look(self) -> None:
        self._called = False
        if self._over.done():
            return
        board, stop_by = self._board, self._orders.stop_by
        working = board.busy
        if self._reporting is None:
            # Asked first: a worker that is idle has its last ending on the board, which then goes ahead of the claim.
            limit = self._appetite() if self._claiming is None and stop_by is None else 0
            self._start_report()
            if limit:
                make = aio.Claim if self._plan.is_async else blocking.Claim
                claiming = holds.claim_many(self._desk, make, (self._plan.source, ABSENT, ()), limit, None, None)
                self._claiming = self._follow(self._receive(self._connection.start(_or_error(claiming))))
        if stop_by is not None and (not (working or self._reporting) or monotonic() >= stop_by):
            self._over.set_result(None)
        elif (board.busy or stop_by is not None) and self._timer is None:
            self._timer = self._loop.call_later(TICK_SECONDS, self._tick)

    def _appetite(self) -> int:
        if not self._hushed_until:
            return self._board.appetite()
        return 0 if self._board.busy and monotonic() < self._hushed_until else min(1, self._board.appetite())

    def _follow(self, coroutine: Any) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            if task is self._claiming:
                self._claiming = None
            if not task.cancelled() and (error := task.exception()) and not self._over.done():
                self._over.set_exception(error)
            self._call()

        task: asyncio.Task[None] = asyncio.create_task(coroutine)
        task.add_done_callback(ended)
        return task

    def _tick(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._over.done():
            return
        plan, board = self._plan, self._board
        board.sweep(everything=self._orders.stop_by is not None)
        if plan.time_limit is not None:
            self._enforce(plan.time_limit)
        for number in range(plan.workers) if len(board.slots) < plan.workers else ():
            if number not in board.slots and plan.is_async:
                board.add(workers.start_task(board, number, plan.handler, self._tasks))
            elif number not in board.slots:
                board.add(workers.start_thread(board, number, plan.handler))
        self._look()

    def _enforce(self, time_limit: float) -> None:
        """Claims carry no time limit, since they may wait their turn. It counts from the start of the call."""
        now = monotonic()
        for slot in list(self._board.slots.values()):
            if self._stops_overruns and self._board.retire(slot, "fail", TIME_LIMIT_PASSED, now - time_limit):
                continue
            if slot.started >= self._last_tick:
                for claim in slot.running:
                    left = max(0.0, slot.started + time_limit - now) + BACKSTOP_SECONDS
                    self._connection.post(Renew(0, claim.type, claim._marks.hold, [claim._seq], left))
        self._last_tick = now

    # Claiming

    async def _receive(self, claiming: asyncio.Task[Any]) -> None:
        claims = await claiming
        if isinstance(claims, SpaceError):
            if not isinstance(claims, Unavailable | StorageError):
                raise claims
            log.warning("the pool could not claim, and will try again: %s", claims)
            await asyncio.sleep(RETRY_SECONDS)
            return
        for name in {claim.type for claim in claims} - self._groups.keys():
            schemas = await self._connection.run(management.describe(self._desk, name))
            self._groups[name] = schemas[0].group if schemas else None
        suspect = next((place for place, claim in enumerate(claims) if claim._marks.redelivered), None)
        self._hushed_until = 0.0
        if suspect is not None:
            alone = suspect == 0 and not self._board.busy
            self._hushed_until = inf if alone else monotonic() + HUSH_SECONDS
            self._board.give_back(claims[suspect + alone :])
            del claims[suspect + alone :]
            await self._flush()
        if self._orders.stop_by is not None or self._over.done():
            self._board.give_back(claims)
        elif claims:
            if self._on_claimed is not None:
                self._on_claimed(claims)
            self._board.post(self._lots(claims))

    def _lots(self, claims: list[Claim]) -> list[Lot]:
        size = self._plan.batch or 1
        if not any(self._groups.values()):
            return [claims[start : start + size] for start in range(0, len(claims), size)]
        lots: list[Lot] = []
        homes: dict[Hashable, Lot] = {}
        for claim in claims:
            group = _group_of(claim, self._groups[claim.type])
            if group not in homes:
                if not lots or len(lots[-1]) >= size:
                    lots.append([])
                homes[group] = lots[-1]
            homes[group].append(claim)
        return lots

    # Reporting

    def _start_report(self) -> None:
        if (report := self._board.take_report()) is not None:
            sending = self._connection.start(_or_error(_finish(report))) if report.endings else None
            self._reporting = self._follow(self._see_through(report, sending))

    async def _see_through(self, report: Report, sending: asyncio.Task[Any] | None) -> None:
        try:
            trouble = sending and await sending
            while trouble and self._connection.conversation.ended is None:
                log.warning("the pool could not report its work, and will try again: %s", trouble)
                await asyncio.sleep(RETRY_SECONDS)
                trouble = await self._connection.run(_or_error(_finish(report)))
        finally:
            self._reporting = None
            self._board.resume(report.waiting)
            for failure in report.failures:
                self._orders.on_failure(*failure)

    async def _flush(self) -> None:
        """Returns once the space has all the endings that are on the board now."""
        for _ in range(2):
            if self._reporting is None:
                self._start_report()
            if self._reporting is not None:
                await asyncio.wait([self._reporting])


def _group_of(claim: Claim, field: str | None) -> Hashable:
    """Entries whose groups cannot be told apart count as one, which is safe."""
    if field is None:
        return claim
    entry = claim.entry
    value: Any = entry.get(field) if isinstance(entry, dict) else getattr(entry, field, ())
    try:
        return claim if value is None else hash(value)
    except TypeError:
        return None


def _or_error(operation: Operation[Any]) -> Operation[Any]:
    try:
        return (yield from operation)
    except SpaceError as error:
        return error


def _finish(report: Report) -> Operation[None]:
    """An entry that the space will not let be done, because of what it writes, has failed."""
    refused = yield from _send(report.endings)
    if any(isinstance(error, UnknownShape) for _, error in refused):
        try:
            yield from register(report.kinds)
        except SpaceError as error:
            refused = [(ending, error) for ending, _ in refused]
        else:
            refused = yield from _send([ending for ending, _ in refused])
    report.endings = []
    for ending, refusal in refused:
        reason = holds.reason_text(f"its writes or result were refused: {type(refusal).__name__}: {refusal}")
        report.endings.append(Ending(ending.type, ending.hold, ending.seqs, "fail", reason=reason))
        report.failures.append((f"a {ending.type} failed: {reason}", True))
    if report.endings:
        yield from _send(report.endings)


def _send(endings: list[Ending]) -> Operation[list[tuple[Ending, SpaceError]]]:
    """Gives those that were refused while their entries are still held."""
    try:
        answer = yield from ask(Finish(0, endings))
    except TooLarge as error:
        if len(endings) == 1:
            return [(endings[0], error)]
        half = len(endings) // 2
        return (yield from _send(endings[:half])) + (yield from _send(endings[half:]))
    refusals = answer.endings if isinstance(answer, Refusals) else ()
    return [(endings[place], why.error()) for place, why, _ in refusals if why.code != HoldLost.__name__]
