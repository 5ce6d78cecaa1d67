"""A desk's side of a `rate` or `concurrency` that covers entries in several partitions (`handlers/rationing.py`)."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from math import inf
from time import monotonic

from msgspec import msgpack

from space.cluster.coordinator.locks import KEEPER, new_token
from space.cluster.participant.handlers.permits import limits_of
from space.cluster.participant.heads import Account, pack_keys
from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.control_client import ControlClient
from space.cluster.router.session import answer_of, answers_of
from space.cluster.router.taking.throttled import BlockedAccounts
from space.engine.planning.selection import Selection
from space.engine.storage.limiter import Limiter
from space.wire.coordination import FencingToken, Occupied, Ration, Spend

_decode_ration = msgpack.Decoder(tuple[list[float], list[float], int]).decode


def shared_rules(catalog_cache: CatalogCache, selection: Selection) -> list[Limiter]:
    """The rules on a take that no one partition can keep."""
    return [limiter for limiter in selection.limiters if catalog_cache.placement.is_shared(limiter)]


class Permits:
    """One round's allowances. Until they are spent no other desk of any router hands out these types, so what is held
    can only fall."""

    def __init__(
        self, control: ControlClient, query: bytes, rules: list[Limiter], to_hold: bool, blocked: BlockedAccounts | None
    ) -> None:
        """The accounts that are found used up are added to `blocked`."""
        self.blocked = blocked
        self.allowed: dict[Account, float] = {}
        self.keyless: list[Account] = [(rule.name, None) for rule in rules if not rule.columns]
        self._control = control
        self._query = query
        self._rules = {rule.name: rule.rules for rule in rules}
        self._counts_holds = to_hold and any(rule.rules.concurrency is not None for rule in rules)
        self._ticket = self._fence = 0

    @property
    def warrant(self) -> FencingToken | None:
        """What this round's orders must bear."""
        if not self._rules:
            return None
        return FencingToken({name: limits_of(rules) for name, rules in self._rules.items()}, self._fence)

    async def learn(self, accounts: Iterable[Account], shown: bool = True) -> None:
        """Put those that are shared into `allowed`. Unless a partition has `shown` them, the blocked are left out."""
        blocked = self.blocked.accounts if self.blocked else ()
        wanted = (account for account in dict.fromkeys(accounts) if account[0] in self._rules)
        if not (new := [one for one in wanted if one not in self.allowed and (shown or one not in blocked)]):
            return
        packed, asked_at = pack_keys(new), monotonic()
        by_rate, waits, previous = await self._ration(packed)
        self.allowed.update(zip(new, by_rate))
        for account, held in zip(new, await self._held(packed, previous)) if self._counts_holds else ():
            if (concurrency := self._rules[account[0]].concurrency) is not None:
                self.allowed[account] = max(0, min(self.allowed[account], concurrency - held))
        for account, rate_allows, wait in zip(new, by_rate, waits):
            if self.blocked and not self.allowed[account] and self._rules[account[0]].per is not None:
                self.blocked.block(account, inf if rate_allows else asked_at + wait)

    async def _ration(self, accounts: bytes) -> tuple[list[float], list[float], int]:
        self._ticket = self._ticket or new_token()
        answer = await answer_of(self._control.ask(KEEPER, Ration(0, self._query, self._ticket, accounts)))
        return _decode_ration(answer.packed)

    async def _held(self, accounts: bytes, previous: int) -> list[int]:
        """The keeper may have given the ration to another as well. So a fence is set as a token is in `turns.py`."""
        control, names = self._control, list(self._rules)
        while True:
            fence = 0 if self._fence else new_token()
            count = partial(Occupied, 0, self._query, accounts, names, previous, fence)
            answers = await answers_of([control.ask(one, count()) for one in range(control.peers.count)])
            steady, counts = zip(*(msgpack.decode(answer.packed) for answer in answers))
            if all(steady):
                self._fence = self._fence or fence
                return list(map(sum, zip(*counts)))
            previous = fence
            await self._ration(accounts)  # or two routers could go on undoing each other's fences

    def spend(self, spent: Counter[Account]) -> None:
        if self._ticket:
            shared = [(account, entries) for account, entries in spent.items() if account in self.allowed]
            self._control.ask(KEEPER, Spend(0, self._ticket, self._fence, pack_keys(shared)))
