"""A partition's part in a `rate` or `concurrency` that covers entries in several partitions.

Every partition also applies such a rule to its own entries, which never binds before the whole space's count does.
"""

from math import inf
from typing import Any

from msgspec import msgpack

from space.engine.core import Line, Wait
from space.engine.heads import unpack_keys
from space.engine.placement import Place, Placement
from space.engine.regulator import Regulator, Rules
from space.engine.session import Session
from space.engine.state import Handler, Space
from space.wire.peers import Occupied, Ration, Spend
from space.wire.results import Answer, Data

RATION_CHECK_SECONDS = 0.05
RATION_SECONDS = 10.0
"""After this long, a router that has not spent its ration is taken for stuck."""


class Fences:
    """A router that has died may have orders on their way. Each is counted by the next router, or else ignored."""

    def __init__(self) -> None:
        self._standing: dict[int, set[str]] = {}
        """With the regulated types that each is for."""

    def occupied(self, space: Space, session: Session, command: Occupied) -> Data:
        regulators = {one.name: one for one in space.select(session, command.query).regulators}
        if command.fence:
            self._standing = {fence: names for fence, names in self._standing.items() if names.isdisjoint(regulators)}
            if regulators:
                self._standing[command.fence] = set(regulators)
        accounts = unpack_keys(command.accounts)
        return Data(msgpack.encode([regulators[name].held(key) if name in regulators else 0 for name, key in accounts]))

    def guarding(self, handler: Handler, otherwise: Answer) -> Handler:
        def guarded(space: Space, session: Session, command: Any) -> Any:
            obeyed = not command.fence or command.fence in self._standing
            return handler(space, session, command) if obeyed else otherwise

        return guarded


class Keeper:
    """Keeps the whole space's rates, and lets one desk at a time hand out what a shared rule covers."""

    def __init__(self, space: Space, place: Place) -> None:
        self._placement = Placement(space.catalog, place.partitions)
        self._rates: dict[str, Regulator] = {}
        self._rationed: dict[str, tuple[Session, int, float]] = {}
        self._spent = Line()

    def ration(self, space: Space, session: Session, command: Ration) -> Data:
        core, rates = space.core, self._shared(space, session, command.query)
        for name in rates:
            holder, ticket, until = self._rationed.get(name, (session, command.ticket, 0.0))
            if (holder, ticket) != (session, command.ticket) and holder.connected and until > core.now:
                core.wake_at(core.now + RATION_CHECK_SECONDS, self._spent)
                raise Wait(self._spent)
        self._rationed.update(dict.fromkeys(rates, (session, command.ticket, core.now + RATION_SECONDS)))
        accounts = unpack_keys(command.accounts)
        return Data(
            msgpack.encode([rates[name].allowance(key, False) if name in rates else inf for name, key in accounts])
        )

    def spend(self, space: Space, session: Session, command: Spend) -> None:
        for (name, key), count in unpack_keys(command.spent):
            if name in self._rates:
                self._rates[name].spend(key, count)
        for name, (holder, ticket, _) in list(self._rationed.items()):
            if holder is session and ticket == command.ticket:
                del self._rationed[name]
        space.core.wake(self._spent)

    def _shared(self, space: Space, session: Session, query: bytes) -> dict[str, Regulator]:
        rates = {}
        for regulator in filter(self._placement.is_shared, space.select(session, query).regulators):
            name, rules = regulator.name, Rules(rate=regulator.rules.rate, per=regulator.rules.per)
            if name not in self._rates or self._rates[name].rules != rules:
                self._rates[name] = Regulator(space.core, rules, [])
            rates[name] = self._rates[name]
        return rates
