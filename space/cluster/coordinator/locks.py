"""Takes the coordinator's locks, and starts a new epoch when the coordinator has none.

A lock keeps out the routers that are alive and well. The epoch keeps out the late orders of one that is not: whenever
an order may still be on its way, its epoch is retired, and the next router *takes over* by installing a new one in
every partition. A late order has then either arrived before the new epoch, and is counted, or is ignored.

Epochs are random, and are never stored. A partition that restarts obeys none, which forces a takeover. Since each
epoch is sent to each partition once, two that both pass a count are in the same order in all partitions.
"""

import secrets
from collections.abc import Callable
from typing import Self, TypeVar

from space.cluster.router.asking import broadcast
from space.cluster.router.control_client import ControlClient
from space.wire.commands import Ping
from space.wire.coordination import Grant, InstallEpoch, Lock, Unlock
from space.wire.peers import Returns

R = TypeVar("R")

COORDINATOR = 0
"""The partition that runs the coordinator, and is the first to hear of a change to the catalog."""
TAKEOVER_SCOPE = b"takeover"


def random_id() -> int:
    return 1 + secrets.randbits(62)


class Fenced(Exception):
    """Raised when the epoch of a round is no longer in force, so the round must start again."""


class CoordinatorLock:
    """The sole right to work on some scopes, from the first `acquire` until the end of a `with` block."""

    def __init__(self, control: ControlClient, scopes: list[bytes], needs_epoch: bool = True) -> None:
        self.epoch = 0
        self.orders_in_doubt = False
        """Set this if the answer to an order was not heard, since the order may yet arrive."""
        self._control = control
        self._scopes = scopes
        self._needs_epoch = needs_epoch
        self._ticket = self._installed = 0
        self._spent = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._ticket:
            retired = self.epoch if error or self.orders_in_doubt else 0
            self._control.ask(COORDINATOR, Unlock(0, self._ticket, self._spent, retired, self._installed))

    async def acquire(self, accounts: bytes = b"") -> Grant:
        """Wait for the lock, or keep it. The grant has the rates of the packed `accounts`."""
        self._ticket = self._ticket or random_id()
        while True:
            grant = await self._control.call(COORDINATOR, Lock(0, self._ticket, self._scopes, accounts))
            if not self._needs_epoch:
                return grant
            if self.epoch not in (0, grant.epoch):
                raise Fenced
            if grant.epoch:
                self.epoch = grant.epoch
                return grant
            await self._take_over()

    async def count(self, make: Callable[[int], Returns[R | None]]) -> list[R]:
        """Send every partition `make(partition)`, a question that bears the epoch."""
        if self.orders_in_doubt:
            raise Fenced
        replies = await self._control.call_each(self._control.everywhere, make)
        if len(counts := [reply for reply in replies if reply is not None]) < len(replies):
            raise Fenced
        return counts

    async def _take_over(self) -> None:
        control = self._control
        # While a partition is down, let all the rounds that need it fail together, not one by one behind the lock.
        await broadcast(control, control.everywhere, Ping(0))
        with CoordinatorLock(control, [TAKEOVER_SCOPE], needs_epoch=False) as takeover:
            if not (await takeover.acquire()).epoch:
                epoch = random_id()
                await broadcast(control, control.everywhere, InstallEpoch(0, epoch))
                takeover._installed = epoch
