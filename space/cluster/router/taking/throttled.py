"""A router's side of `cluster/participant/throttled.py`: the accounts that it has found used up, and told the
partitions of."""

import heapq
from collections.abc import Iterable
from itertools import count
from math import inf
from time import monotonic

from space.cluster.coordinator.locks import new_token
from space.cluster.participant.heads import Account, pack_keys, unpack_keys
from space.query.cost import key_bytes
from space.wire import limits
from space.wire.coordination import BlockNews

MOST_BYTES = 16 * limits.MIB
"""Of one list. Further accounts are not blocked, and so are stepped over at each round."""
BLOCK_BYTES = 200


class BlockedAccounts:
    """Send `news` to every partition, and give all their answers to `hear`. If one goes astray, start afresh."""

    def __init__(self) -> None:
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.accounts: set[Account] = set()
        self._token = new_token()
        self._known = self._unanswered = False
        """Every partition has the list; and some news of it have had no answer."""
        self._bytes = 0
        self._untold: dict[Account, bool] = {}
        """Whether each is now blocked."""
        self._timers: list[tuple[float, int, Account]] = []
        self._timed: set[Account] = set()
        self._numbers = count()

    def block(self, account: Account, until: float) -> None:
        """It has just been found used up: until this time by its rate, or with `inf` until one of its holds ends."""
        if self._known and account not in self.accounts and self._bytes < MOST_BYTES:
            self.accounts.add(account)
            self._untold[account] = True
            self._bytes += BLOCK_BYTES + key_bytes([account[1]])
            if until < inf and account not in self._timed:  # An account's time never moves earlier.
                self._timed.add(account)
                heapq.heappush(self._timers, (until, next(self._numbers), account))

    def news(self) -> BlockNews:
        if self._unanswered:
            self._start_afresh()
        now = monotonic()
        while self._timers and self._timers[0][0] <= now:
            self._timed.remove(account := heapq.heappop(self._timers)[2])
            self._free([account])
        untold, self._untold, self._unanswered = self._untold, {}, True
        blocked, freed = ([account for account in untold if untold[account] is which] for which in (True, False))
        return BlockNews(self._token, pack_keys(blocked), pack_keys(freed))

    def hear(self, released: list[bytes | None]) -> bool:
        """Says whether the answers may have hidden an entry that is allowed."""
        self._unanswered = False
        if None not in released:
            return self._free(account for some in released if some for account in unpack_keys(some))
        hid = bool(self.accounts)
        if hid:
            self._start_afresh()
        self._known = not hid
        return hid

    def _free(self, accounts: Iterable[Account]) -> bool:
        freed = self.accounts.intersection(accounts)
        self.accounts -= freed
        self._untold.update(dict.fromkeys(freed, False))
        self._bytes -= sum(BLOCK_BYTES + key_bytes([key]) for _, key in freed)
        return bool(freed)
