"""A desk's side of a `rate` or `concurrency` that covers entries in several partitions (`handlers/rationing.py`)."""

import secrets
from collections import Counter
from collections.abc import Iterable

from msgspec import msgpack

from space.cluster.client import answer_of, answers_of
from space.cluster.mirror import Mirror
from space.cluster.office import Office
from space.cluster.turns import KEEPER
from space.engine.heads import Account, pack_keys
from space.engine.regulator import Regulator
from space.engine.selection import Selection
from space.wire.peers import Occupied, Ration, Spend


def shared_rules(mirror: Mirror, selection: Selection) -> list[Regulator]:
    """The rules on a take that no one partition can keep."""
    return [regulator for regulator in selection.regulators if mirror.placement.is_shared(regulator)]


class Rations:
    """One round's allowances. Until they are spent no other desk of any router hands out these types, so what is held
    can only fall."""

    def __init__(self, office: Office, query: bytes, rules: list[Regulator], to_hold: bool) -> None:
        self.allowed: dict[Account, float] = {}
        self.keyless: list[Account] = [(rule.name, None) for rule in rules if not rule.columns]
        self.fence = 0
        """What orders must bear, once a concurrency has been counted."""
        self._office = office
        self._query = query
        self._rules = {rule.name: rule.rules for rule in rules}
        self._to_hold = to_hold
        self._ticket = 0

    async def learn(self, accounts: Iterable[Account]) -> None:
        """Put those that are shared into `allowed`."""
        new = [
            account for account in dict.fromkeys(accounts) if account[0] in self._rules and account not in self.allowed
        ]
        if not new:
            return
        office, packed = self._office, pack_keys(new)
        self._ticket = self._ticket or 1 + secrets.randbits(62)
        by_rate = await answer_of(office.ask(KEEPER, Ration(0, self._query, self._ticket, packed)))
        self.allowed.update(zip(new, msgpack.decode(by_rate.packed)))
        if self._to_hold and any(rules.concurrency is not None for rules in self._rules.values()):
            fence, self.fence = 0 if self.fence else self._ticket, self._ticket
            asked = [office.ask(one, Occupied(0, self._query, packed, fence)) for one in range(office.peers.count)]
            counts = [msgpack.decode(answer.packed) for answer in await answers_of(asked)]
            for account, held in zip(new, map(sum, zip(*counts))):
                if (concurrency := self._rules[account[0]].concurrency) is not None:
                    self.allowed[account] = max(0, min(self.allowed[account], concurrency - held))

    def spend(self, spent: Counter[Account]) -> None:
        if self._ticket:
            shared = [(account, entries) for account, entries in spent.items() if account in self.allowed]
            self._office.ask(KEEPER, Spend(0, self._ticket, pack_keys(shared)))
