"""The asyncio SDK: each method gives its operation to await. `blocking.py` is its twin, and has the docstrings."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from typing import Any, Self, TypeVar

from space.wire.commands import StateName
from space_client.aio.collections import Collections
from space_client.aio.futures import JobFuture
from space_client.operations import admin, entries, jobs
from space_client.operations import claims as holds
from space_client.operations.arguments import Delay, Duration, IfExists, retry_seconds
from space_client.operations.calling import awaitable
from space_client.operations.feeds import BaseFeed
from space_client.operations.jobs import R
from space_client.operations.queries import ABSENT, E, Source
from space_client.operations.subscribing import BaseSubscription
from space_client.operations.watching import BaseWatch, Event
from space_client.pools.methods import AsyncPools
from space_client.transport.aio import AsyncConnection, AsyncDirectConnections
from space_client.transport.dialing import Address, Authority, Sync, dialer_for

T = TypeVar("T")


class _Finished:
    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


class Claim(holds.BaseClaim[E]):
    """A hold on one entry. Leaving `async with` is `done()`, or `fail()` on an exception; cancellation releases."""

    __slots__ = ()

    @property
    def _connection(self) -> AsyncConnection:
        connection: AsyncConnection = self._space._connection
        return connection

    def write(
        self,
        entry: object,
        *,
        type: str | None = None,
        ttl: Duration | None = None,
        delay: Delay | None = None,
        if_exists: IfExists = "replace",
    ) -> _Finished:
        """Store an entry in the commit that makes this claim done. Nothing is sent yet, so awaiting is optional."""
        self._stage(entry, type, ttl, delay, if_exists)
        return _Finished()

    done = awaitable(holds.done)
    fail = awaitable(holds.fail)
    release = awaitable(holds.release)

    async def __aenter__(self) -> E:
        return self.entry

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._connection.run(holds.leave_claim(self, error))


class _Feed(BaseFeed[T]):
    """Iterates over items until it is closed. Once awaited or entered, it is sure to be collecting."""

    def _start(self) -> Self:
        self._opening = self._space._connection.start(self._open())
        return self

    async def poll(self, *, timeout: Duration | None = 0) -> T | None:
        """The next item, or None if there is none within `timeout`."""
        if not self._opening.done() or self._opening.exception():
            await self
        item: T | None = await self._space._connection.run(self._next(timeout))
        return item

    async def close(self) -> None:
        self._close()

    aclose = close

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._closed:
            if item := await self.poll(timeout=None):
                return item
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        await asyncio.shield(self._opening)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._close()


class Watch(BaseWatch[E], _Feed[Event[E]]):
    """The events of a query's matches."""


class Subscription(BaseSubscription[Claim[E]], _Feed[Claim[E]]):
    """The claims dealt to one member. Closing it gives back those that it has not yet produced."""


class _Entries:
    """What a space and a transaction share."""

    _connection: AsyncConnection

    @property
    def _transaction(self) -> int:
        return 0

    write = awaitable(entries.write)
    write_many = awaitable(entries.write_many)
    read = awaitable(entries.read)
    read_many = awaitable(entries.read_many)
    take = awaitable(entries.take)
    take_many = awaitable(entries.take_many)
    get = awaitable(entries.get)
    get_many = awaitable(entries.get_many)
    status = awaitable(entries.status)
    statuses = awaitable(entries.statuses)
    count = awaitable(entries.count)
    clear = awaitable(entries.clear)
    change = awaitable(entries.change)
    select = awaitable(entries.select)
    snapshot = awaitable(admin.snapshot)

    async def scan(
        self, source: Source[E], where: Any = ABSENT, *params: Any, state: StateName = "ready"
    ) -> AsyncIterator[E]:
        """Any number of matches, for `async for`."""
        scanner = entries.Scanner(self, source, where, params, state)
        while (page := await self._connection.run(scanner.page())) is not None:
            for entry in page:
                yield entry


class Transaction(holds.BaseTransaction, _Entries):
    """What is done through it commits on leaving `async with`, all together; an exception rolls it back."""

    def __init__(self, space: "Space") -> None:
        super().__init__(space)
        self._connection = space._connection

    async def __aenter__(self) -> Self:
        await self._connection.run(self._begin())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._connection.run(self._leave(error))


class Space(Collections, AsyncPools, _Entries):
    """A space, as `aio.connect` gives it. The tasks of one event loop may share it."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection
        self._finalizer = weakref.finalize(self, connection.close_soon)
        self._finalizer.atexit = False

    @property
    def address(self) -> str:
        """What another process gives `connect` to reach this space."""
        return self._connection.dialer.address

    explain = awaitable(admin.explain)
    stats = awaitable(admin.stats)
    revive = awaitable(admin.revive)
    regulate = awaitable(admin.regulate)
    define = awaitable(admin.define)
    describe = awaitable(admin.describe)
    drop_index = awaitable(admin.drop_index)
    drop_type = awaitable(admin.drop_type)
    backup = awaitable(admin.backup)

    async def claim(
        self,
        source: Source[E],
        where: Any = ABSENT,
        *params: Any,
        timeout: Duration | None = 0,
        time_limit: Duration | None = None,
    ) -> Claim[E] | None:
        claims = await self.claim_many(source, where, *params, limit=1, timeout=timeout, time_limit=time_limit)
        return claims[0] if claims else None

    def claim_many(
        self,
        source: Source[E],
        where: Any = ABSENT,
        *params: Any,
        limit: int | None = None,
        timeout: Duration | None = 0,
        time_limit: Duration | None = None,
    ) -> Coroutine[Any, Any, list[Claim[E]]]:
        return self._connection.run(holds.claim_many(self, Claim, (source, where, params), limit, timeout, time_limit))

    def transaction(self) -> Transaction:
        return Transaction(self)

    def watch(self, source: Source[E], where: Any = ABSENT, *params: Any) -> Watch[E]:
        return Watch[E](self, source, where, params)._start()

    def subscribe(self, source: Source[E], *, member: str, depth: int = 10, sticky: bool = True) -> Subscription[E]:
        return Subscription[E](self, Claim, source, member, depth, sticky)._start()

    async def submit(
        self,
        entry: object,
        *,
        returns: type[R] | None = None,
        type: str | None = None,
        ttl: Duration | None = None,
        delay: Delay | None = None,
        if_exists: IfExists | None = None,
        timeout: Duration | None = 0,
    ) -> JobFuture[R]:
        job = await self._connection.run(jobs.submit(entry, returns, type, ttl, delay, if_exists, timeout))
        return JobFuture(self, self._connection, job)

    async def future(
        self, source: type | str, id: Any, *, returns: type[R] | None = None, routing: Any = None
    ) -> JobFuture[R]:
        return JobFuture(self, self._connection, await self._connection.run(jobs.find(source, id, routing, returns)))

    async def close(self) -> None:
        await self._connection.close()

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<aio.Space {self._connection.dialer.name}>"


class Connecting(Awaitable[Space]):
    def __init__(self, opening: Callable[[], Coroutine[Any, Any, Space]]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, Space]:
        return self._opening().__await__()

    async def __aenter__(self) -> Space:
        self._space = await self._opening()
        return self._space

    async def __aexit__(self, *_: object) -> None:
        await self._space.close()


def connect(
    address: Address = None,
    *,
    token: str | None = None,
    ca: Authority = None,
    sync: Sync = "commit",
    retry_for: Duration | None = 30,
    lazy: bool = False,
    _clock: Any = None,
) -> Connecting:
    """As `space_client.connect`, for `async with` or `await`."""

    def prepare(seconds: float) -> Space:
        return Space(AsyncConnection(dialer_for(address, token, ca, sync, seconds, _clock), seconds))

    async def opening() -> Space:
        seconds = retry_seconds(retry_for)
        space = await asyncio.to_thread(prepare, seconds)  # An embedded space may have a journal to replay.
        try:
            if not lazy:
                await space._connection.run(admin.greet())
        except BaseException:
            await space.close()
            raise
        space._finalizer.detach()
        return Space(AsyncDirectConnections.around(space._connection, seconds))

    return Connecting(opening)
