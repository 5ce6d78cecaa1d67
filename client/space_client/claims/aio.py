"""The claim of asyncio callers, which they import as `space_client.aio.Claim`."""

from collections.abc import Coroutine, Generator
from typing import Any

from space_client.claims import BaseClaim
from space_client.operations.claims import leave
from space_client.operations.queries import E


class _Finished:
    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


class Claim(BaseClaim[Coroutine[Any, Any, None], _Finished, E]):
    """A hold on one entry. Leaving `async with` is `done()`, or `fail()` on an exception; cancellation releases."""

    __slots__ = ()
    _written = _Finished()

    async def __aenter__(self) -> E:
        return self.entry

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._held.connection.run(leave(self._held, error))
