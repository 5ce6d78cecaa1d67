"""Makes the checks of `engine/planning/mistakes.py` that must look in every partition."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from msgspec import structs

from space.cluster.router.fanout import Fanout, Work
from space.cluster.router.session import Client, answers_of
from space.engine.planning import mistakes
from space.engine.planning.selection import Selection
from space.wire.commands import Count, Read
from space.wire.frames import encode

M = TypeVar("M", bound=mistakes.Modification)
Route = Callable[[Fanout, Client, M], int | Work]


def checking_fields(route: Route[M]) -> Route[M]:
    """For a change, clear or revival: first see that some entry has each untyped field that it tests for null."""

    @wraps(route)
    def checked(fanout: Fanout, client: Client, command: M) -> int | Work:
        selection = fanout.catalog_cache.space.match(fanout.catalog_cache.session(client), command.query)
        if not (paths := mistakes.fields_to_find(selection, command)):
            return route(fanout, client, command)

        async def check_and_route() -> Any:
            if not await fanout.recall(client, command):
                await _require(fanout, client, selection, paths, getattr(command, "transaction", 0))
            query = encode(structs.replace(selection.query, fields_checked=True))
            passed: Any = structs.replace(command, query=query)
            way = route(fanout, client, passed)
            return await (client.ask(way, passed) if isinstance(way, int) else way)

        return check_and_route()

    return checked


async def _require(fanout: Fanout, client: Client, selection: Selection, paths: list[str], transaction: int) -> None:
    async def is_found(question: Read | Count) -> bool:
        return any(await answers_of(client.ask_each(fanout.everywhere, lambda: structs.replace(question))))

    for path in paths:
        query = mistakes.encoded(selection, mistakes.having(path))
        if await is_found(Read(0, query)) or (transaction and await is_found(Count(0, query, transaction))):
            continue
        if await is_found(Read(0, mistakes.encoded(selection, ("", ())))):
            raise mistakes.unknown_field(selection, path)
