"""`pool`, as a method of both spaces. The rest of the package, and asyncio, are imported on first use."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack, cast, overload

from space_client.claims import Claim, aio
from space_client.operations.arguments import Duration
from space_client.operations.queries import E, Snapshot
from space_client.operations.scope import Scope

if TYPE_CHECKING:
    from space_client.pools.pool import AsyncPool, Pool

PoolT = TypeVar("PoolT")

TypedSource: TypeAlias = type[E] | Snapshot[E]
ClaimHandler: TypeAlias = Callable[[E, Claim[E]], object] | Callable[[E, aio.Claim[E]], Awaitable[object]]
Results: TypeAlias = Sequence[object] | None
BatchHandler: TypeAlias = (
    Callable[[list[E]], Results | Awaitable[Results]]
    | Callable[[list[E], list[Claim[E]]], Results]
    | Callable[[list[E], list[aio.Claim[E]]], Awaitable[Results]]
)


class Options(TypedDict, total=False):
    """The keywords that all of `pool`'s overloads share."""

    workers: int
    processes: int
    time_limit: Duration | None
    grace: Duration | None


class Pools(Scope, Generic[PoolT]):
    """The `pool` method of a space."""

    _fail_fast = False

    @overload
    def pool(
        self, source: TypedSource[E], handler: Callable[[E], object], *, batch: None = None, **options: Unpack[Options]
    ) -> PoolT: ...

    @overload
    def pool(
        self, source: TypedSource[E], handler: ClaimHandler[E], *, batch: None = None, **options: Unpack[Options]
    ) -> PoolT: ...

    @overload
    def pool(
        self, source: TypedSource[E], handler: BatchHandler[E], *, batch: int, **options: Unpack[Options]
    ) -> PoolT: ...

    @overload
    def pool(
        self, source: str, handler: Callable[..., object], *, batch: int | None = None, **options: Unpack[Options]
    ) -> PoolT: ...

    def pool(
        self,
        source: Any,
        handler: Any,
        *,
        workers: int = 1,
        processes: int = 0,
        batch: int | None = None,
        time_limit: Duration | None = None,
        grace: Duration | None = 30,
    ) -> PoolT:
        """Call the handler on every match. Returning makes the entry done, with that result; raising fails it.

        `workers` is threads, or tasks for an async handler, in each of `processes` children, or in this process. With
        `batch` the handler gets a list of up to that many entries. It may take the claim, or claims, as a second
        argument. A call fails at `time_limit`. On stopping, running calls get `grace` to finish.
        """
        from space_client.pools.config import PoolConfig
        from space_client.pools.pool import AsyncPool, Pool

        config = PoolConfig(source, handler, workers, processes, batch, time_limit, grace)
        config.fail_fast = self._fail_fast
        return cast(PoolT, (AsyncPool if self._is_async else Pool)(self, config))


BlockingPools: TypeAlias = Pools["Pool"]
AsyncPools: TypeAlias = Pools["AsyncPool"]
