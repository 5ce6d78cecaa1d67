"""Changes to the catalog, made in every partition however the calls race, and whoever dies in the middle of one.

A change is noted in the `KEEPER` until it has reached them all, so any router can finish it (`handlers/changes.py`).
A new type or rule reaches the last partition last, and a dropped type leaves it first. Routers follow that partition,
so whatever a router knows, every partition knows.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from msgspec import msgpack, structs

from space.cluster.coordinator.locks import KEEPER, new_token
from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.control_client import SWEEP_SECONDS, Ask, ControlClient
from space.cluster.router.session import Client, answer_of, answers_of
from space.cluster.router.upstream import failed_with
from space.engine.storage.catalog import declared
from space.wire.codec.schema import Schema, shape_of
from space.wire.commands import Command, Define, DropIndex, DropType
from space.wire.errors import Conflict, Full, SchemaError, SpaceError, StorageError, Unavailable
from space.wire.peers import (
    AdoptRules,
    BeginChange,
    CatalogChange,
    EndChange,
    ResumeChange,
    Retract,
    Rulebook,
    ShowRules,
)
from space.wire.results import Failure

log = logging.getLogger("space.cluster")

PASSING_ERRORS = (Unavailable, StorageError, Full)
"""A change that has met one of these on its way is tried again."""

_decode_rulebook = msgpack.Decoder(Rulebook).decode
_decode_resumed = msgpack.Decoder(tuple[str, CatalogChange]).decode


class Refused(Exception):
    """The first partition to be asked has refused a change, so there is nothing to finish."""

    def __init__(self, error: SpaceError) -> None:
        self.error = error


class CatalogChanges:
    """One router's means to change the catalog. Each takes the `Ask` of the conversation that the change goes by."""

    def __init__(self, control: ControlClient, catalog_cache: CatalogCache) -> None:
        self._control = control
        self._catalog_cache = catalog_cache
        self._others = [partition for partition in range(control.peers.count) if partition != KEEPER]

    @asynccontextmanager
    async def noted(self, client: Client, command: Command, change: CatalogChange) -> AsyncIterator[bool]:
        """Make the change in here. Gives whether an earlier send of this call has left it unfinished."""
        token = new_token()
        key = f"{client.hello.client or token} {command.number}"
        begin = BeginChange(0, key, token, change)
        with self._making(key, token):
            try:
                resumed = await answer_of(self._control.ask(KEEPER, begin))
            finally:
                self._control.withdraw(KEEPER, begin.number)
            yield bool(resumed)

    @contextmanager
    def _making(self, key: str, token: int) -> Iterator[None]:
        finished = False
        try:
            yield
            finished = True
        except Refused as refused:
            finished = True
            raise refused.error from None
        except SpaceError as error:
            finished = not isinstance(error, PASSING_ERRORS)
            raise
        finally:
            self._control.ask(KEEPER, EndChange(0, key, token, finished))

    async def finish_abandoned(self) -> None:
        """For ever."""
        ask = self._control.ask
        while True:
            try:
                token = new_token()
                key, change = _decode_resumed((await answer_of(ask(KEEPER, ResumeChange(0, token)))).packed)
                with self._making(key, token):
                    if change.kind == "define":
                        await self.define(ask, Define(0, change.schemas), resumed=True)
                    elif change.kind == "regulate":
                        await self.copy_rules(ask, change.types[0])
                    elif change.kind == "drop_type":
                        await self.drop(ask, DropType(0, change.types[0]))
                    else:
                        await self.drop(ask, DropIndex(0, change.types[0], change.paths))
                await self._catalog_cache.publish(ask)
            except SpaceError as error:
                log.debug("an interrupted change to the types has not been finished: %s", error)
                await asyncio.sleep(SWEEP_SECONDS)

    async def define(self, ask: Ask, command: Define, resumed: bool) -> None:
        """If stored entries break a new unique index in some partition, no partition keeps it."""
        try:
            await self._define_in_turn(ask, command, resumed)
        except Conflict:
            plain = [structs.replace(schema, unique=()) for schema in command.schemas]
            await self._define_in_turn(ask, Define(0, plain), True)
            await self._retract(ask, command.schemas)
            raise

    async def _define_in_turn(self, ask: Ask, command: Define, resumed: bool) -> None:
        first = await ask(KEEPER, structs.replace(command))  # which settles who wins a race
        if isinstance(first, Failure):
            raise first.error() if resumed or failed_with(first, Conflict, Unavailable) else Refused(first.error())
        for stage in (self._others[:-1], self._others[-1:]):
            await _each(ask, stage, lambda: structs.replace(command))

    async def _retract(self, ask: Ask, schemas: list[Schema]) -> None:
        """What the last partition lacks of these, no router has used."""
        await self._catalog_cache.refresh()
        catalog = self._catalog_cache.space.catalog
        shapes = [shape for shape in map(shape_of, schemas) if shape not in catalog.shapes]
        uniques = [
            (table.name, paths)
            for schema in schemas
            for table in catalog.family(schema.name)
            for kind, paths in declared(schema)
            if kind == "unique" and (kind, paths) not in declared(table.schema)
        ]
        await _each(ask, [KEEPER, *self._others], lambda: Retract(0, uniques, shapes))

    async def drop(self, ask: Ask, command: DropType | DropIndex) -> list[Any]:
        """Gives the answers of the partitions that still had it."""
        *rest, last = KEEPER, *self._others
        answers = [await ask(last, structs.replace(command))]
        await self._catalog_cache.refresh()
        answers += [await pending for pending in [ask(partition, structs.replace(command)) for partition in rest]]
        failures = [answer for answer in answers if isinstance(answer, Failure)]
        for failure in failures:
            if len(failures) == len(answers) or not failed_with(failure, SchemaError):
                raise failure.error()
        return [answer for answer in answers if not isinstance(answer, Failure)]

    async def copy_rules(self, ask: Ask, name: str) -> None:
        """From the keeper, until all have what it has. It is read after the others, and one that has changed since
        refuses. So none goes back to older rules."""
        while True:
            answers = await _each(ask, self._others, lambda: ShowRules(0, name))
            books = {partition: _decode_rulebook(answer.packed) for partition, answer in zip(self._others, answers)}
            wanted = _decode_rulebook((await answer_of(ask(KEEPER, ShowRules(0, name)))).packed).rules
            if all(book.rules == wanted for book in books.values()):
                return
            for stage in (self._others[:-1], self._others[-1:]):
                behind = [partition for partition in stage if books[partition].rules != wanted]
                orders = [ask(one, AdoptRules(0, books[one].revision, name, wanted)) for one in behind]
                if not all(await answers_of(orders)):
                    break


async def _each(ask: Ask, partitions: Iterable[int], make: Callable[[], Command]) -> list[Any]:
    return await answers_of([ask(partition, make()) for partition in partitions])
