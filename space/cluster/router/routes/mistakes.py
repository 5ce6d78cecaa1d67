"""Makes the checks of `engine/planning/mistakes.py` that must look in every partition."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from msgspec import structs

from space.cluster.router.asking import broadcast
from space.cluster.router.sessions.client import ClientSession
from space.cluster.router.state import RouterState, Work
from space.engine.planning import mistakes
from space.engine.planning.selection import Selection
from space.wire.commands import Count, Read
from space.wire.frames import encode

M = TypeVar("M", bound=mistakes.Modification)
Route = Callable[[RouterState, ClientSession, M], int | Work]


def checking_fields(route: Route[M]) -> Route[M]:
    """For a change, clear or revival: first see that some entry has each untyped field that it tests for null."""

    @wraps(route)
    def checked(router: RouterState, client: ClientSession, command: M) -> int | Work:
        selection = router.catalog_cache.match(client, command.query)
        if not (paths := mistakes.fields_to_find(selection, command)):
            return route(router, client, command)

        async def check_and_route() -> Any:
            if not await client.ran_in(command):
                await _require(router, client, selection, paths, getattr(command, "transaction", 0))
            query = encode(structs.replace(selection.query, fields_checked=True))
            passed: Any = structs.replace(command, query=query)
            way = route(router, client, passed)
            return await (client.ask(way, passed) if isinstance(way, int) else way)

        return check_and_route()

    return checked


async def _require(
    router: RouterState, client: ClientSession, selection: Selection, paths: list[str], transaction: int
) -> None:
    async def is_found(question: Read | Count) -> bool:
        return any(await broadcast(client, router.everywhere, question))

    for path in paths:
        query = mistakes.encoded(selection, mistakes.having(path))
        if await is_found(Read(0, query)) or (transaction and await is_found(Count(0, query, transaction))):
            continue
        if await is_found(Read(0, mistakes.encoded(selection, ("", ())))):
            raise mistakes.unknown_field(selection, path)
