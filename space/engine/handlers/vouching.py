"""A partition's part in keeping the copies of the catalog current (`cluster/mirror.py`, `cluster/rules.py`)."""

from hashlib import blake2b
from typing import Any

from msgspec import msgpack

from space.engine.catalog import SHAPE_TOPIC
from space.engine.core import Line, Wait
from space.engine.effects import TYPE_TOPIC
from space.engine.rules import RULES_TOPIC
from space.engine.session import Session
from space.engine.state import Space
from space.wire.peers import AdoptRules, Outlast, Rulebook, ShowRules, Types, Vouch
from space.wire.results import Data

CATALOG_TOPICS = (TYPE_TOPIC, SHAPE_TOPIC, RULES_TOPIC)
LEASE_SECONDS = 3.0


def digest_of(notes: dict[str, Any]) -> bytes:
    """The same in every partition that has the same catalog, in whatever order it came about."""
    return blake2b(msgpack.encode(notes, order="sorted"), digest_size=16).digest()


class Voucher:
    def __init__(self, space: Space) -> None:
        self._core = space.core
        self._changed, self._given_up = Line(), Line()
        self._leases: dict[Session | None, tuple[bytes, float]] = {}
        """For which catalog, and until when."""
        if space.catalog.tables:  # for those that this partition gave before it started here
            self._leases[None] = digest_of(self._notes()), space.core.now + LEASE_SECONDS
        space.catalog.on_change[lambda: space.core.wake(self._changed)] = None

    def _notes(self) -> dict[str, dict[str, bytes]]:
        return {topic: self._core.notes[topic] for topic in CATALOG_TOPICS}

    def types(self, space: Space, session: Session, command: Types) -> Data:
        if digest_of(notes := self._notes()) == command.digest:
            raise Wait(self._changed)
        return Data(msgpack.encode(notes))

    def vouch(self, space: Space, session: Session, command: Vouch) -> int:
        now = self._core.now
        self._leases = {
            holder: (digest, until)
            for holder, (digest, until) in self._leases.items()
            if until > now and (holder is not session or digest == command.digest)
        }
        self._core.wake(self._given_up)
        if command.digest != digest_of(self._notes()):
            return 0
        self._leases[session] = command.digest, now + LEASE_SECONDS
        return 1

    def outlast(self, space: Space, session: Session, command: Outlast) -> None:
        current, now = digest_of(self._notes()), self._core.now
        if ends := [until for digest, until in self._leases.values() if digest != current and until > now]:
            self._core.wake_at(min(ends), self._given_up)
            raise Wait(self._given_up)


def show_rules(space: Space, session: Session, command: ShowRules) -> Data:
    return Data(msgpack.encode(Rulebook(space.catalog.revision, space.core.notes[RULES_TOPIC])))


def adopt_rules(space: Space, session: Session, command: AdoptRules) -> int:
    catalog, own = space.catalog, space.core.notes[RULES_TOPIC]
    if catalog.revision != command.revision:
        return 0
    adopted = {name: command.rules.get(name) for name in catalog.tables if command.rules.get(name) != own.get(name)}
    for name, note in adopted.items():
        space.core.note(RULES_TOPIC, name, note and msgpack.decode(note))
    catalog.load({RULES_TOPIC: adopted})
    return 1
