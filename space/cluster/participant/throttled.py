"""The accounts that a whole-space `per` limit is holding back, as routers have told this partition.

Only a router can count such a limit. It tells each partition of the accounts that it finds used up, so that no later
offer steps over them, and frees them again (`coordinator/blocked_accounts.py`). In turn it is told of the holds that
end. Forgetting a block is harmless, since the router finds it again. Missing the end of a hold is not, so the router is
told whenever a list has been lost.
"""

from collections import deque
from itertools import islice

from space.cluster.participant.heads import Account, pack_keys, unpack_keys
from space.engine.queueing.throttle_cursor import Subqueue, ThrottleCursor
from space.engine.runtime.core import Core
from space.query.cost import key_bytes
from space.wire.coordination import BlockListUpdate

LISTS_KEPT = 64
RELEASES_KEPT = 10_000
RELEASE_KEY_BYTES = 1000
"""A longer key is not kept in the log of releases. Every list is forgotten instead."""
BLOCK_BYTES = 400


class BlockList:
    """The blocked accounts of one router's take queue, or of one subscription."""

    def __init__(self, releases_seen: int) -> None:
        self.accounts: set[Account] = set()
        self.releases_seen = releases_seen
        self.bytes = 0
        self._passed_over: dict[Account, dict[ThrottleCursor, set[Subqueue]]] = {}

    def pass_over(self, account: Account, cursor: ThrottleCursor, subqueue: Subqueue) -> None:
        self._passed_over.setdefault(account, {}).setdefault(cursor, set()).add(subqueue)

    def one_that_hides(self) -> Account | None:
        """A blocked account that still has an entry here, if any has."""
        while self._passed_over:
            account, cursors = next(reversed(self._passed_over.items()))
            if any(cursor.has(subqueue) for cursor, subqueues in cursors.items() for subqueue in subqueues):
                return account
            del self._passed_over[account]
        return None

    def apply(self, update: BlockListUpdate) -> None:
        for account in self.accounts.intersection(unpack_keys(update.freed)):
            self.accounts.remove(account)
            self.bytes -= BLOCK_BYTES + key_bytes([account[1]])
            for cursor, subqueues in self._passed_over.pop(account, {}).items():
                for subqueue in subqueues:
                    cursor.freed(subqueue)
        for account in set(unpack_keys(update.blocked)) - self.accounts:
            self.accounts.add(account)
            self.bytes += BLOCK_BYTES + key_bytes([account[1]])


class BlockLists:
    """The latest lists of all routers, and a log of the holds that have ended under whole-space limits."""

    def __init__(self, core: Core) -> None:
        self._memory = core.memory
        self._lists: dict[int, BlockList] = {}
        self._releases: deque[Account] = deque(maxlen=RELEASES_KEPT)
        self._release_count = 0

    def released(self, account: Account) -> None:
        if not self._lists:
            return
        if key_bytes([account[1]]) > RELEASE_KEY_BYTES:
            self.forget()
        else:
            self._releases.append(account)
            self._release_count += 1

    def forget(self) -> None:
        while self._lists:
            self._pop(next(iter(self._lists)))
        self._releases.clear()

    def hear(self, update: BlockListUpdate | None) -> tuple[BlockList | None, bytes | None]:
        """Apply an update. Gives the list, and its packed accounts in which a hold has ended, or None if it is new."""
        if update is None:
            return None, None
        known = self._pop(update.list_id)
        if known is None or (missed := self._release_count - known.releases_seen) > len(self._releases):
            blocks, released = BlockList(self._release_count), None
        else:
            blocks, blocks.releases_seen = known, self._release_count
            blocks.apply(update)
            released = pack_keys(list(blocks.accounts.intersection(islice(reversed(self._releases), missed))))
        self._lists[update.list_id] = blocks
        self._memory.add_cached(blocks.bytes)
        while len(self._lists) > LISTS_KEPT or (len(self._lists) > 1 and not self._memory.has_room()):
            self._pop(next(iter(self._lists)))
        return blocks, released

    def _pop(self, list_id: int) -> BlockList | None:
        if (blocks := self._lists.pop(list_id, None)) is not None:
            self._memory.add_cached(-blocks.bytes)
        return blocks
