"""Lets a router parse and check a long query text in slices, before it routes the call."""

import asyncio

from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.session import Client
from space.engine.planning.long_queries import LONG_TEXT_CHARS
from space.engine.runtime.budget import SLICE_MICROS
from space.query import Parsed
from space.wire.commands import Command, Query, Select
from space.wire.errors import SpaceError
from space.wire.frames import decode_query


def long_query(command: Command) -> Query | str | None:
    """Its query, or its SELECT, if the text is long."""
    if type(command) is Select:
        return command.sql if len(command.sql) > LONG_TEXT_CHARS else None
    if len(encoded := getattr(command, "query", b"")) <= LONG_TEXT_CHARS:
        return None
    try:
        query = decode_query(encoded)
    except SpaceError:
        return None  # routing it will say so
    return query if len(query.where or "") > LONG_TEXT_CHARS else None


async def plan_ahead(catalog_cache: CatalogCache, client: Client, command: Command) -> Parsed | None:
    """Keep the result while routing the call, which then finds the work done."""
    if (query := long_query(command)) is None:
        return None
    await catalog_cache.refresh()  # so that an error is not due to an old catalog
    work, left = catalog_cache.space.queries.plan_ahead(catalog_cache.session(client), query), SLICE_MICROS
    try:
        while True:
            if (left := left - next(work)) <= 0:
                left = SLICE_MICROS
                await asyncio.sleep(0)
    except StopIteration as stop:
        parsed: Parsed = stop.value
        return parsed
