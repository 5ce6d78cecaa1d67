"""A router's list of the accounts that it has found used up, so that no partition steps over their entries twice.

Each partition keeps a copy (`participant/throttled.py`), and reports the blocked accounts in which a hold has ended.
"""

import heapq
from collections.abc import Iterable
from itertools import count
from math import inf
from time import monotonic

from space.cluster.coordinator.locks import random_id
from space.cluster.participant.heads import Account, pack_keys, unpack_keys
from space.query.cost import key_bytes
from space.wire import limits
from space.wire.coordination import BlockListUpdate, Offer

MOST_BYTES = 16 * limits.MIB
"""The size limit of one list. Further accounts are not blocked, and so are stepped over at each round."""
BLOCK_BYTES = 200


class BlockedAccounts:
    """The used-up accounts of one take queue or subscription.

    Send `update` to every partition, and give all their offers to `hear`. If one goes astray, the list starts afresh.
    """

    def __init__(self) -> None:
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.accounts: set[Account] = set()
        self._id = random_id()
        self._is_everywhere = self._awaits_offers = False
        self._bytes = 0
        self._unsent: dict[Account, bool] = {}
        """The accounts that have changed since the last update, and whether each is now blocked."""
        self._timers: list[tuple[float, int, Account]] = []
        self._numbers = count()

    def block(self, account: Account, until: float) -> None:
        """Block an account until this time, or with `inf` until one of its holds ends."""
        if self._is_everywhere and account not in self.accounts and self._bytes < MOST_BYTES:
            self.accounts.add(account)
            self._unsent[account] = True
            self._bytes += BLOCK_BYTES + key_bytes([account[1]])
            if until < inf:
                heapq.heappush(self._timers, (until, next(self._numbers), account))

    def update(self) -> BlockListUpdate:
        if self._awaits_offers:
            self._start_afresh()
        now = monotonic()
        while self._timers and self._timers[0][0] <= now:
            self._free([heapq.heappop(self._timers)[2]])
        unsent, self._unsent, self._awaits_offers = self._unsent, {}, True
        blocked, freed = ([account for account in unsent if unsent[account] is which] for which in (True, False))
        return BlockListUpdate(self._id, pack_keys(blocked), pack_keys(freed))

    def hear(self, offers: list[Offer]) -> bool:
        """Free the accounts in which a hold has ended. Says whether the offers may lack an entry that is allowed."""
        self._awaits_offers = False
        if all(offer.released is not None for offer in offers):
            return self._free(account for offer in offers for account in unpack_keys(offer.released or b""))
        hid = bool(self.accounts)
        if hid:
            self._start_afresh()
        self._is_everywhere = not hid
        return hid

    def _free(self, accounts: Iterable[Account]) -> bool:
        freed = self.accounts.intersection(accounts)
        self.accounts -= freed
        self._unsent.update(dict.fromkeys(freed, False))
        self._bytes -= sum(BLOCK_BYTES + key_bytes([key]) for _, key in freed)
        return bool(freed)
