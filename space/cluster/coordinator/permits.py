"""Finds out how many entries a round may hand out under a `rate` or `concurrency` that covers several partitions."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from math import inf
from time import monotonic

from space.cluster.coordinator.blocked_accounts import BlockedAccounts
from space.cluster.coordinator.chooser import Choice
from space.cluster.coordinator.locks import CoordinatorLock
from space.cluster.participant.handlers.fencing import limits_of
from space.cluster.participant.heads import Account, pack_keys, unpack_keys
from space.cluster.router.control_client import ControlClient
from space.engine.storage.limiter import Limiter
from space.wire.coordination import CountHolds, FencingToken, Offer

THROTTLED_RETRY_SECONDS = 0.01
"""The pause after a round that finds entries and gets none: a shared rule holds them back, or others were quicker."""


class Permits(CoordinatorLock):
    """A lock on some shared rules, with what they allow. While a round has it, the number of holds can only fall."""

    def __init__(
        self,
        control: ControlClient,
        rules: list[Limiter],
        to_hold: bool,
        blocked: BlockedAccounts | None,
        broker: bytes | None = None,
    ) -> None:
        """Accounts that are found used up are added to `blocked`. A subscription's round locks its `broker` too."""
        self.rules = {rule.name: rule.rules for rule in rules}
        self.blocked = blocked
        self.allowed: dict[Account, float] = {}
        self.keyless: list[Account] = [(rule.name, None) for rule in rules if not rule.columns]
        self._counts_holds = to_hold and any(rule.rules.concurrency is not None for rule in rules)
        scopes = [f"rule {name}".encode() for name in self.rules] + ([broker] if broker else [])
        super().__init__(control, scopes, needs_epoch=self._counts_holds or broker is not None)

    @property
    def token(self) -> FencingToken | None:
        """What the round's orders must bear."""
        if not (self.rules or self.epoch):
            return None
        return FencingToken({name: limits_of(rules) for name, rules in self.rules.items()}, self.epoch)

    async def for_offers(self, offers: Iterable[Offer]) -> dict[Account, float]:
        """What each account in these offers is allowed: by the whole space if it is shared, else by its partition."""
        local = {account: allowed for offer in offers for account, allowed in unpack_keys(offer.allowed)}
        await self._look_up(local)
        return local | self.allowed

    async def look_ahead(self, accounts: Iterable[Account]) -> None:
        """Look up accounts that are likely to be used up, so that the partitions can leave their entries out."""
        blocked = self.blocked.accounts if self.blocked else ()
        await self._look_up(account for account in accounts if account not in blocked)

    async def _look_up(self, accounts: Iterable[Account]) -> None:
        if not (new := [(name, key) for name, key in set(accounts) - self.allowed.keys() if name in self.rules]):
            return
        packed, asked_at, holds = pack_keys(new), monotonic(), [0] * len(new)
        grant = await self.acquire(packed)
        if self._counts_holds:
            holds = list(map(sum, zip(*await self.count(lambda _: CountHolds(0, self.epoch, packed)))))
        for (name, key), (by_rate, wait), held in zip(new, grant.rates, holds):
            rules = self.rules[name]
            by_holds = max(0, rules.concurrency - held) if self._counts_holds and rules.concurrency else inf
            self.allowed[name, key] = min(by_rate, by_holds)
            if self.blocked and rules.per is not None and not (by_rate and by_holds):
                self.blocked.block((name, key), inf if by_rate else asked_at + wait)

    def held_back(self, choice: Choice, offers: Iterable[Offer]) -> set[Account]:
        """The shared accounts that have kept an entry out of these offers, or out of the choice made from them."""
        hidden = {account for offer in offers for account in unpack_keys(offer.held_back)}
        return hidden | (choice.held_back & self.allowed.keys())

    def spend(self, choice: Choice, seqs: list[int]) -> None:
        """Charge the rates for the entries that were handed out. A plain take may have got others than were chosen."""
        spent = Counter(chain.from_iterable(choice.accounts.get(seq, self.keyless) for seq in seqs))
        self._spent = pack_keys([(account, count) for account, count in spent.items() if account in self.allowed])
