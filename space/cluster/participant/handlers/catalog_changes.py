"""A partition's side of a change to the catalog, which a router makes in one partition after another.

The coordinator's partition records each change until a router says that it has reached them all. A change that loses
its router is given to another. The router's side is `cluster/coordinator/catalog_changes.py`.
"""

from typing import Any

from msgspec import msgpack

from space.engine.runtime.core import Wait, WaitQueue
from space.engine.session import Session
from space.engine.state import Space
from space.engine.storage.rules import RULES_TOPIC
from space.wire import peers
from space.wire.results import Answer

CHANGE_TOPIC = "catalog change"
CHECK_SECONDS = 0.1
RESEND_SECONDS = 1.0
"""How long an interrupted drop is left for its client to send again, since that client is owed the count."""


class ChangeLog:
    """The changes that have begun and not ended, and which router is making each."""

    def __init__(self, space: Space) -> None:
        self._core = space.core
        rows = space.core.system_rows[CHANGE_TOPIC]
        self._changes = {key: msgpack.decode(row, type=peers.CatalogChange) for key, row in rows.items()}
        self._makers: dict[str, tuple[Session, int]] = {}
        self._left_at: dict[str, float] = {}
        self._ended, self._begun = WaitQueue(), WaitQueue()

    def begin(self, space: Space, session: Session, command: peers.BeginCatalogChange) -> int:
        key, change = command.key, command.change
        resumed = key in self._changes
        if not resumed and any(map(change.must_follow, self._changes.values())):
            raise Wait(self._ended)
        self._core.set_system_row(CHANGE_TOPIC, key, change)
        self._changes[key] = change
        self._give(key, session, command.token)
        self._core.wake_at(self._core.now + CHECK_SECONDS, self._begun)
        return int(resumed)

    def end(self, space: Space, session: Session, command: peers.EndCatalogChange) -> None:
        if self._makers.get(command.key) == (session, command.token):
            del self._makers[command.key]
            if command.finished:
                del self._changes[command.key]
                self._core.set_system_row(CHANGE_TOPIC, command.key, None)
                self._core.wake(self._ended)

    def resume(self, space: Space, session: Session, command: peers.ResumeCatalogChange) -> Answer:
        now = self._core.now
        for key, change in self._changes.items():
            if key not in self._makers or not self._makers[key][0].connected:
                left_at = self._left_at.setdefault(key, now)
                if not change.drops or now >= left_at + RESEND_SECONDS:
                    self._give(key, session, command.token)
                    return command.reply((key, change))
        if self._changes:
            self._core.wake_at(now + CHECK_SECONDS, self._begun)
        raise Wait(self._begun)

    def _give(self, key: str, session: Session, token: int) -> None:
        self._makers[key] = session, token
        self._left_at.pop(key, None)


def fetch_rules(space: Space, session: Session, command: peers.FetchRules) -> Answer:
    rules = space.core.system_rows[RULES_TOPIC].get(command.type)
    return command.reply(peers.StoredRules(space.catalog.revision, rules))


def replace_rules(space: Space, session: Session, command: peers.ReplaceRules) -> int:
    if space.catalog.revision != command.revision:
        return 0
    space.catalog.table(command.type)
    given: Any = command.rules and msgpack.decode(command.rules)
    space.core.set_system_row(RULES_TOPIC, command.type, given)
    space.catalog.load({RULES_TOPIC: {command.type: command.rules}})
    return 1


def retract(space: Space, session: Session, command: peers.RetractSchemas) -> None:
    space.catalog.retract(command.uniques, command.shapes)
