"""Keeps one process's workers fed: claims for them, reports for them, and replaces those that overrun.

At most one claim and one report are under way, and when both are due they share a frame and so a commit. An entry that
has seen repeated deaths of its holder may be their cause, so it runs only while this process holds nothing else.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from math import inf
from time import monotonic
from typing import Any

from space.wire import limits
from space.wire.codec.schema import Schema
from space.wire.commands import POOL_CLIENT_PREFIX, SUSPECT_DEATHS, Describe, Drain, Ending, Finish, Renew
from space.wire.errors import HoldLost, SpaceError, StorageError, TooLarge, Unavailable, UnknownShape
from space.wire.results import Refusals
from space_client.boundary import Raised, guarded
from space_client.operations.calling import ask, register
from space_client.operations.claims import reason_text
from space_client.operations.holds import HeldEntry
from space_client.operations.queries import ABSENT, query_for
from space_client.pools import claiming
from space_client.pools.config import PoolConfig
from space_client.pools.work_queue import TIME_LIMIT_PASSED, Progress, Report, WorkBatch, WorkQueue
from space_client.pools.workers import TaskProxy, ThreadProxy, Workers, log
from space_client.transport.aio import AsyncConnection, call_soon
from space_client.transport.calls import Operation
from space_client.transport.links import Dialer

TICK_SECONDS = 0.025
RETRY_SECONDS = 0.5
ISOLATION_CHECK_SECONDS = 1.0
"""While its workers make room for an entry that must run alone, a process checks this often that it is still next."""
LAST_REPORT_SECONDS = 2.0
CANCEL_SECONDS = 1.0
"""How long a cancelled task is given to end."""
BACKSTOP_SECONDS = 3.0
"""The space enforces a time limit this much later than the pool, in case the pool is frozen."""

Label = tuple[str, int]
"""A job as the log names it: its type and id alone, since other fields may be secret, and its attempt."""


def connect(dialer: Dialer) -> AsyncConnection:
    """A connection of a pool's own. It outlasts any outage, and its `Bye` gives back only the pool's claims."""
    connection = AsyncConnection(dialer, limits.RETRY_FOR_SECONDS, owns_dialer=False)
    connection.conversation.client = POOL_CLIENT_PREFIX + connection.conversation.client
    return connection


def ask_drained(source: Any, timeout: float | None) -> Operation[Any]:
    """Wait until nothing matches. Matches that the asking client has passed over do not count."""
    query, kind = query_for(source, ABSENT, ())
    return ask(Drain(0, query, timeout), (kind,))


@dataclass
class PoolControl:
    """What a pool shares with its prefetcher or its processes: its settings, when to stop, and what went wrong."""

    config: PoolConfig
    on_failure: Callable[[str], None]
    on_claimed: Callable[[list[HeldEntry]], None] | None = None
    progress: Progress = ()
    """With this, the parent process kills this one for a call that overruns and cannot be cancelled."""
    context: Context = field(default_factory=copy_context)
    on_stop: Callable[[], object] = lambda: None
    stop_by: float | None = None
    cut_off: bool = False
    """Some call in this process did not finish in time, so what it started may still be running."""
    drains: set[asyncio.Future[bool]] = field(default_factory=set)
    """A future for each waiting `drain`. A child may answer, as only a child knows what it cannot read."""

    def stop(self, grace: float | None) -> None:
        """Ask for a stop, from any thread or a signal handler. A later call can only bring the end nearer."""
        deadline = inf if grace is None else monotonic() + grace
        self.stop_by = deadline if self.stop_by is None else min(self.stop_by, deadline)
        self.on_stop()


class Prefetcher:
    """Claims entries for a pool's workers in this process, and reports their endings, on the running loop."""

    def __init__(self, connection: AsyncConnection, control: PoolControl) -> None:
        self._config = config = control.config
        self._connection = connection
        self._control = control
        self._loop = asyncio.get_running_loop()
        self._queue = WorkQueue(config, connection.conversation.holds, self._notify, control.progress)
        self._workers = Workers(config, self._queue, control.context, TaskProxy(connection, self._flush), self._tick)
        self._proxy = (TaskProxy if config.is_async else ThreadProxy)(connection, self._flush)
        self._schemas: dict[str, Schema | None] = {}
        self._asking: asyncio.Task[Any] | None = None
        self._claiming: asyncio.Task[None] | None = None
        self._reporting: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._last_tick = 0.0
        self._isolating_until = 0.0
        """While any worker is busy, nothing is claimed before this time. 0 when no entry must run alone."""
        self._fill_at = 0.0
        self._notified = False
        self._stopped: asyncio.Future[None] = self._loop.create_future()

    @property
    def kept(self) -> list[HeldEntry]:
        """The claims of calls that were cut off and are still running. The space may keep them held meanwhile."""
        return [claim for slot in self._workers.alive for claim in slot.kept]

    async def run(self) -> None:
        """Run until stopped. Closing the connection afterwards gives back whatever is still held."""
        self._control.on_stop = lambda: call_soon(self._loop, self._tick)
        try:
            self._loop.call_soon(self._tick)
            await self._stopped
        finally:
            self._stopped.cancel()
            self._queue.release_unstarted(everything=True)
            for slot in list(self._queue.slots.values()):
                self._queue.retire(slot, "abandoned")
            self._control.cut_off |= bool(self.kept)
            self._start_report()
            ending = [end for slot, end in self._workers.alive.items() if self._config.is_async or not slot.kept]
            if self._asking is not None and self._claiming is not None:
                self._asking.cancel()  # If it has its answer already, `_claiming` gives that back.
                ending.append(self._claiming)
            if ending:
                await asyncio.wait(ending, timeout=CANCEL_SECONDS)
            flushing = asyncio.create_task(self._flush())
            await asyncio.wait([flushing], timeout=LAST_REPORT_SECONDS)
            for task in (flushing, self._claiming, self._reporting):
                if task is not None:
                    task.cancel()

    def _notify(self) -> None:
        """Have `_advance` run soon. Any thread may call this."""
        if not self._notified:
            self._notified = True
            call_soon(self._loop, self._advance)

    def _advance(self) -> None:
        """Start the report and the claim that are due, or finish stopping."""
        self._notified = False
        if self._stopped.done():
            self._start_report()  # A worker that was cut off has ended.
            return
        queue, stop_by = self._queue, self._control.stop_by
        working = queue.busy
        if self._reporting is None:
            # Asked first: a worker that is idle has its last ending in the queue, which then goes ahead of the claim.
            limit = self._demand() if self._claiming is None and stop_by is None else 0
            self._start_report()
            if limit:
                operation = claiming.claim(self._proxy, self._config.source, limit, queue)
                self._asking = self._connection.start(_or_error(operation))
                self._claiming = self._spawn(self._receive(self._asking))
        if stop_by is not None and (not (working or self._reporting) or monotonic() >= stop_by):
            self._stopped.set_result(None)
        elif (queue.busy or stop_by is not None or len(queue.slots) < self._config.workers) and self._timer is None:
            self._timer = self._loop.call_later(TICK_SECONDS, self._tick)

    def _demand(self) -> int:
        if not self._isolating_until:
            return self._queue.demand()
        return 0 if self._queue.busy and monotonic() < self._isolating_until else min(1, self._queue.demand())

    def _spawn(self, coroutine: Any) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            if task is self._claiming:
                self._claiming = None
            if not task.cancelled() and (error := task.exception()) and not self._stopped.done():
                self._stopped.set_exception(error)
            self._notify()

        task: asyncio.Task[None] = asyncio.create_task(coroutine)
        task.add_done_callback(ended)
        return task

    def _tick(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if not self._stopped.done():
            self._queue.release_unstarted(everything=self._control.stop_by is not None)
            if self._config.time_limit is not None:
                self._enforce(self._config.time_limit)
            if self._control.stop_by is None and monotonic() >= self._fill_at:
                try:
                    self._workers.fill(beside_retired=not self._control.progress)  # which has one place for each number
                except RuntimeError as error:
                    log.warning("the pool could not start a worker, and will try again: %s", error)
                    self._fill_at = monotonic() + RETRY_SECONDS
        self._advance()

    def _enforce(self, time_limit: float) -> None:
        """Apply the time limit, which counts from the start of a call. Claims carry none, since they may wait."""
        now, enforced_here = monotonic(), self._config.is_async or not self._control.progress
        for slot in list(self._queue.slots.values()):
            if enforced_here and self._queue.retire(slot, "overdue", TIME_LIMIT_PASSED, now - time_limit):
                self._control.cut_off = True
                continue
            if slot.started >= self._last_tick:
                for claim in slot.running:
                    left = max(0.0, slot.started + time_limit - now) + BACKSTOP_SECONDS
                    self._connection.post(Renew(0, claim.type, claim.meta.hold, [claim.seq], left))
        self._last_tick = now

    # Claiming

    async def _receive(self, asking: asyncio.Task[Any]) -> None:
        claims = await asking
        if isinstance(claims, SpaceError):
            if not isinstance(claims, Unavailable | StorageError):
                raise claims
            log.warning("the pool could not claim, and will try again: %s", claims)
            await asyncio.sleep(RETRY_SECONDS)
            return
        try:
            await self._admit(claims)
        except BaseException:
            self._queue.give_back(claims)
            raise
        if self._control.stop_by is not None or self._stopped.done():
            self._queue.give_back(claims)
        elif claims:
            if self._control.on_claimed is not None:
                self._control.on_claimed(claims)
            self._queue.post(self._batches(claims))

    async def _admit(self, claims: list[HeldEntry]) -> None:
        """Learn the claims' types, and take out of the list and give back those that may not run now."""
        for name in {claim.type for claim in claims} - self._schemas.keys():
            schemas = (await self._connection.run(ask(Describe(0, name)))).schemas
            self._schemas[name] = schemas[0] if schemas else None
        suspect = next((place for place, claim in enumerate(claims) if claim.meta.deaths >= SUSPECT_DEATHS), None)
        self._isolating_until = 0.0
        if suspect is not None:
            alone = suspect == 0 and not self._queue.busy
            self._isolating_until = inf if alone else monotonic() + ISOLATION_CHECK_SECONDS
            self._queue.give_back(claims[suspect + alone :])
            del claims[suspect + alone :]
            await self._flush()

    def _batches(self, claims: list[HeldEntry]) -> list[WorkBatch]:
        size = self._config.batch or 1
        fields = {name: schema.group if schema else None for name, schema in self._schemas.items()}
        if not any(fields.values()):
            return [claims[start : start + size] for start in range(0, len(claims), size)]
        batches: list[WorkBatch] = []
        by_group: dict[Hashable, WorkBatch] = {}
        for claim in claims:
            group: Hashable = guarded(_group_of, claim, fields[claim.type])
            if type(group) is Raised:  # Entries whose groups cannot be told apart count as one, which is safe.
                group = None
            if group not in by_group:
                if not batches or len(batches[-1]) >= size:
                    batches.append([])
                by_group[group] = batches[-1]
            by_group[group].append(claim)
        return batches

    # Reporting

    def _start_report(self) -> None:
        if self._reporting is None and (report := self._queue.take_report()) is not None:
            sending = self._connection.start(_or_error(_finish(report))) if report.endings else None
            self._reporting = self._spawn(self._complete_report(report, sending))

    async def _complete_report(self, report: Report, sending: asyncio.Task[Any] | None) -> None:
        try:
            trouble = sending and await sending
            while trouble and self._connection.conversation.ended is None:
                log.warning("the pool could not report its work, and will try again: %s", trouble)
                await asyncio.sleep(RETRY_SECONDS)
                trouble = await self._connection.run(_or_error(_finish(report)))
        finally:
            self._reporting = None
            self._queue.resume(report.waiting)
            for claims, reason in report.failures:
                self._control.on_failure(failure_message(list(map(self.label, claims)), reason))

    def label(self, claim: HeldEntry) -> Label:
        id_field = schema.id if (schema := self._schemas.get(claim.type)) else None
        name = id_field and guarded(lambda: f"{claim.type}({id_field}={_field_of(claim, id_field)!r:.200})")
        return name if isinstance(name, str) else claim.type, claim.meta.attempts + 1

    async def _flush(self) -> None:
        """Wait until the space has all the endings that are in the work queue now."""
        for _ in range(2):
            self._start_report()
            if self._reporting is not None:
                await asyncio.wait([self._reporting])


def failure_message(labels: list[Label], reason: str) -> str:
    if not labels:
        return f"a job failed: {reason}"
    name, attempt = labels[0]
    others = f" and {len(labels) - 1} more" if len(labels) > 1 else ""
    return f"{name}{others} failed on attempt {attempt}: {reason}"


def _field_of(claim: HeldEntry, name: str) -> Any:
    return claim.entry.get(name) if isinstance(claim.entry, dict) else getattr(claim.entry, name)


def _group_of(claim: HeldEntry, name: str | None) -> Hashable:
    return claim if name is None or (value := _field_of(claim, name)) is None else hash(value)


def _or_error(operation: Operation[Any]) -> Operation[Any]:
    try:
        return (yield from operation)
    except SpaceError as error:
        return error


def _finish(report: Report) -> Operation[None]:
    """Send a report. An entry whose writes or result the space refuses is failed instead."""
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
        reason = reason_text(f"its writes or result were refused: {type(refusal).__name__}: {refusal}")
        report.endings.append(Ending(ending.type, ending.hold, ending.seqs, "fail", reason=reason))
        report.failures.append(([report.results[seq] for seq in ending.seqs if seq in report.results], reason))
    if report.endings:
        yield from _send(report.endings)


def _send(endings: list[Ending]) -> Operation[list[tuple[Ending, SpaceError]]]:
    """Send endings, and give those that were refused while their entries are still held."""
    try:
        answer = yield from ask(Finish(0, endings))
    except TooLarge as error:
        if len(endings) == 1:
            return [(endings[0], error)]
        half = len(endings) // 2
        return (yield from _send(endings[:half])) + (yield from _send(endings[half:]))
    refusals = answer.endings if isinstance(answer, Refusals) else ()
    return [(endings[place], why.error()) for place, why, _ in refusals if why.code != HoldLost.__name__]
