"""The one coordinator of the whole space, which runs in partition 0: its locks, its epoch and the shared rates.

Within an epoch, a scope passes from one holder to the next only by `Unlock`, after every order has been answered. If a
holder is lost instead, its epoch is retired for good (`coordinator/locks.py` has the routers' side). Nothing here is
stored: after a restart there is no epoch, so the first router to need one takes over.
"""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from space.cluster.participant.heads import unpack_keys
from space.engine.runtime.core import Wait, WaitQueue
from space.engine.session import Session
from space.engine.state import Space
from space.engine.storage.limiter import Limiter, Rules, type_of
from space.engine.storage.table import Table
from space.index.keyed import Key
from space.wire.coordination import Grant, Lock, Unlock
from space.wire.results import Answer

LOCK_SECONDS = 10.0
"""After this long, a router that has not given up a lock is taken for stuck."""
CHECK_SECONDS = 0.05
"""How often a waiting `Lock` looks whether the holder has been lost."""


class _Held(NamedTuple):
    scopes: frozenset[bytes]
    epoch: int
    expires: float


class Coordinator:
    """Lets one round at a time work on each shared rule, subscription or capacity, and keeps the shared rates."""

    def __init__(self, space: Space) -> None:
        self._core = space.core
        self._epoch = 0
        self._held: dict[tuple[Session, int], _Held] = {}
        """By the holder's connection and ticket."""
        self._unlocked = WaitQueue()
        self._rates: dict[str, dict[str, Limiter]] = {}
        """By type, then by the name of the limiter whose rate each counts for the whole space."""
        space.catalog.on_change[lambda: self._adopt_rules(space.catalog.changed)] = None
        self._adopt_rules(space.catalog.tables.values())

    def lock(self, space: Space, session: Session, command: Lock) -> Answer:
        now, holder = self._core.now, (session, command.ticket)
        self._held.pop(holder, None)
        for (other, ticket), held in list(self._held.items()):
            is_in_the_way = not held.scopes.isdisjoint(command.scopes)
            if not other.connected or (is_in_the_way and held.expires <= now):
                self._retire(self._held.pop((other, ticket)).epoch)
            elif is_in_the_way:
                self._core.wake_at(now + CHECK_SECONDS, self._unlocked)
                raise Wait(self._unlocked)
        self._held[holder] = _Held(frozenset(command.scopes), self._epoch, now + LOCK_SECONDS)
        return command.reply(Grant(self._epoch, [self._rate_of(*account) for account in unpack_keys(command.accounts)]))

    def unlock(self, space: Space, session: Session, command: Unlock) -> None:
        for (name, key), count in unpack_keys(command.spent):
            if rate := self._rates.get(type_of(name), {}).get(name):
                rate.spend(key, count)
        self._retire(command.retired)
        self._epoch = command.installed or self._epoch
        self._held.pop((session, command.ticket), None)
        self._core.wake(self._unlocked)

    def _retire(self, epoch: int) -> None:
        if epoch == self._epoch:
            self._epoch = 0

    def _rate_of(self, name: str, key: Key) -> tuple[float, float]:
        rate = self._rates.get(type_of(name), {}).get(name)
        return (inf, 0.0) if rate is None else (rate.allowance(key, False), rate.seconds_until_free(key))

    def _adopt_rules(self, tables: Iterable[Table]) -> None:
        """What has been used of a rate stays used, unless the rate has changed or its type has been dropped."""
        for table in tables:
            own = [one for one in table.limiters if one.tables[0] is table and one.rules.rate is not None]
            rates = {one.name: Limiter(self._core, Rules(rate=one.rules.rate, per=one.rules.per), []) for one in own}
            for old in self._rates.pop(table.name, {}).values():
                old.retire(list(rates.values()))
            if rates:
                self._rates[table.name] = rates
