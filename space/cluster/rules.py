"""Keeps the partitions' rules alike, when changes race or a router dies in the middle of one.

A change is made in the `KEEPER`, and copied from there. The last partition, which routers follow, gets it last.
"""

import asyncio
import logging
from collections.abc import Callable

from msgspec import msgpack

from space.cluster.client import answer_of, answers_of
from space.cluster.mirror import Mirror, decode_notes
from space.cluster.office import SWEEP_SECONDS, Office
from space.cluster.turns import KEEPER
from space.cluster.upstream import Pending
from space.engine.handlers.vouching import digest_of
from space.engine.rules import RULES_TOPIC
from space.wire.commands import Command
from space.wire.errors import SpaceError
from space.wire.peers import AdoptRules, Rulebook, ShowRules, Types

log = logging.getLogger("space.cluster")

Ask = Callable[[int, Command], Pending]

_decode_rulebook = msgpack.Decoder(Rulebook).decode


async def copy_rules(ask: Ask, partitions: int) -> None:
    others = [partition for partition in range(partitions) if partition != KEEPER]
    while not await _copy_to(ask, others[:-1], others[-1:]):
        pass


async def _copy_to(ask: Ask, *stages: list[int]) -> bool:
    """The keeper is read after the others, and one that has changed since refuses. So none goes back to older rules."""
    books = {partition: ask(partition, ShowRules(0)) for stage in stages for partition in stage}
    theirs = {one: _decode_rulebook(answer.packed) for one, answer in zip(books, await answers_of(books.values()))}
    wanted = _decode_rulebook((await answer_of(ask(KEEPER, ShowRules(0)))).packed).rules
    for stage in stages:
        orders = [ask(one, AdoptRules(0, theirs[one].revision, wanted)) for one in stage if theirs[one].rules != wanted]
        if not all(await answers_of(orders)):
            return False
    return True


async def finish_changes(office: Office, mirror: Mirror) -> None:
    """For ever: copy any change that has not reached the last partition a while after it was made."""
    seen = b""
    while True:
        try:
            notes = decode_notes((await answer_of(office.ask(KEEPER, Types(0, seen)))).packed)
            await asyncio.sleep(SWEEP_SECONDS)
            if notes[RULES_TOPIC] != mirror.space.core.notes[RULES_TOPIC]:
                await copy_rules(office.ask, office.peers.count)
            seen = digest_of(notes)
        except SpaceError as error:
            log.debug("the partitions' rules cannot be compared: %s", error)
            await asyncio.sleep(SWEEP_SECONDS)
