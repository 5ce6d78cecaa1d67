"""A partition's part in a `rate` or `concurrency` that covers entries in several partitions.

It hands out such entries only on a router's order, with a warrant that they were counted under the rules that it has
itself. It also applies those rules to its own entries, which never binds before the whole space's count does.
"""

from collections.abc import Collection, Hashable
from math import inf

from msgspec import msgpack

from space.cluster.participant.handlers.locks import Turns
from space.cluster.participant.heads import unpack_keys
from space.cluster.participant.throttled import Blocks
from space.cluster.placement import Place, Placement
from space.engine.planning.selection import Selection
from space.engine.session import Session
from space.engine.state import Space
from space.engine.storage.limiter import Limiter, Rules, type_of
from space.engine.storage.table import Table
from space.wire.coordination import FencingToken, Limits, Occupied, Ration, Spend
from space.wire.results import Data


def limits_of(rules: Rules) -> Limits:
    return rules.rate, rules.concurrency, rules.per


class Fences:
    """A router that has died or stalled may have orders on their way. Each is counted by the next, or else ignored."""

    def __init__(self, space: Space, place: Place) -> None:
        self._placement = Placement(space.catalog, place.partitions)
        self._standing: dict[int, set[str]] = {}
        """With the regulated types that each is for."""
        self.blocks = Blocks(space.core)
        space.catalog.on_change[lambda: self._mark_shared_rules(space.catalog.changed)] = None
        self._mark_shared_rules(space.catalog.tables.values())

    def _mark_shared_rules(self, tables: Collection[Table]) -> None:
        self.blocks.forget()
        if dropped := {table.name for table in tables if table.name not in self._placement.catalog.tables}:
            self._standing = {
                fence: names for fence, names in self._standing.items() if dropped.isdisjoint(map(type_of, names))
            }
        for limiter in {one for table in tables for one in table.limiters}:
            limiter.shared = self._placement.is_shared(limiter)
            limiter.on_release = self.blocks.released if limiter.shared else None

    def occupied(self, space: Space, session: Session, command: Occupied) -> Data:
        limiters = {one.name: one for one in space.select(session, command.query).limiters}
        steady = True
        if command.fence:
            names = set(command.types)
            steady = self._standing.get(command.previous) == names
            self._standing = {fence: others for fence, others in self._standing.items() if others.isdisjoint(names)}
            self._standing[command.fence] = names
        held = [limiters[name].held(key) if name in limiters else 0 for name, key in unpack_keys(command.accounts)]
        return Data(msgpack.encode((steady, held)))

    def obeys(self, selection: Selection, warrant: FencingToken | None) -> bool:
        if warrant is not None and warrant.fence and warrant.fence not in self._standing:
            return False
        limits = {} if warrant is None else warrant.limits
        return all(limits.get(one.name) == limits_of(one.rules) for one in selection.limiters if one.shared)


class Keeper:
    """Keeps the whole space's rates, and lets one desk at a time hand out what a shared rule covers."""

    def __init__(self, space: Space) -> None:
        self._rates: dict[str, Limiter] = {}
        self._turns = Turns(space.core)
        self._last_fences: dict[Hashable, int] = {}
        self._names: dict[Table, set[str]] = {}
        """Of each type's rates."""
        space.catalog.on_change[lambda: self._forget_rules(space.catalog.changed)] = None

    def _forget_rules(self, changed: list[Table]) -> None:
        """Or a type that is dropped and defined again would find its rate used."""
        for table in changed:
            names = self._names.pop(table, set())
            if kept := names.intersection(limiter.name for limiter in table.limiters):
                self._names[table] = kept
            for name in names - kept:
                self._rates.pop(name).retire([])
                self._last_fences.pop(name, None)

    def ration(self, space: Space, session: Session, command: Ration) -> Data:
        rates = self._shared(space, session, command.query)
        self._turns.acquire(rates, (session, command.ticket))
        accounts = unpack_keys(command.accounts)
        allowed = [rates[name].allowance(key, False) if name in rates else inf for name, key in accounts]
        waits = [rates[name].seconds_until_free(key) if name in rates else 0.0 for name, key in accounts]
        return Data(msgpack.encode((allowed, waits, self._last_fences.get(next(iter(rates), None), 0))))

    def spend(self, space: Space, session: Session, command: Spend) -> None:
        for (name, key), count in unpack_keys(command.spent):
            if name in self._rates:
                self._rates[name].spend(key, count)
        names = self._turns.release((session, command.ticket))
        if command.fence:
            self._last_fences.update(dict.fromkeys(names, command.fence))

    def _shared(self, space: Space, session: Session, query: bytes) -> dict[str, Limiter]:
        rates = {}
        for limiter in space.select(session, query).limiters:
            if limiter.shared:
                name, rules = limiter.name, Rules(rate=limiter.rules.rate, per=limiter.rules.per)
                if name not in self._rates or self._rates[name].rules != rules:
                    if name in self._rates:
                        self._rates[name].retire([])
                    self._rates[name] = Limiter(space.core, rules, [])
                    self._names.setdefault(limiter.tables[0], set()).add(name)
                rates[name] = self._rates[name]
        return rates
