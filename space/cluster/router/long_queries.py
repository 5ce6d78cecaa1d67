"""Lets a router parse and check a long query text in slices, before it routes the call."""

import asyncio
from collections.abc import Generator
from typing import TypeVar

from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.sessions.client import ClientSession
from space.engine.planning.long_queries import LONG_TEXT_CHARS, in_slices
from space.engine.runtime.budget import Budget
from space.query import Parsed
from space.wire.commands import Command, Query, Select
from space.wire.errors import SpaceError
from space.wire.frames import decode_query

T = TypeVar("T")


def long_query(command: Command) -> Query | str | None:
    """A call's query, or its SELECT, if the text is long."""
    if type(command) is Select:
        return command.sql if len(command.sql) > LONG_TEXT_CHARS else None
    if len(encoded := getattr(command, "query", b"")) <= LONG_TEXT_CHARS:
        return None
    try:
        query = decode_query(encoded)
    except SpaceError:
        return None  # routing it will say so
    return query if len(query.where or "") > LONG_TEXT_CHARS else None


async def plan_ahead(catalog_cache: CatalogCache, client: ClientSession, command: Command) -> Parsed | None:
    """Parse a call's long query. The caller keeps the result while routing the call, which then finds the work done."""
    if (query := long_query(command)) is None:
        return None
    await catalog_cache.refresh()  # so that an error is not due to an old catalog
    space = catalog_cache.space
    work = space.queries.plan_ahead(catalog_cache.session(client), query)
    return await run_slices(in_slices(work, space.core.budget), space.core.budget)


async def run_slices(task: Generator[None, None, T], budget: Budget) -> T:
    """Run one of the engine's sliced tasks, letting the event loop run between its slices."""
    try:
        while True:
            budget.renew()
            next(task)
            await asyncio.sleep(0)
    except StopIteration as stop:
        result: T = stop.value
        return result
    finally:
        task.close()
