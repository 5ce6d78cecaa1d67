"""A pytest plugin, loaded with the SDK: the `space` fixture is the real engine, embedded, with a clock that moves."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from space_client.blocking.space import Space
from space_client.operations import admin
from space_client.operations.arguments import Duration, seconds
from space_client.transport.blocking import Connection


class _Clock:
    ahead = 0.0

    def monotonic(self) -> float:
        return time.monotonic() + self.ahead

    def time(self) -> float:
        return time.time() + self.ahead


class SpaceUnderTest(Space):
    """A new space in memory. Other processes and `aio.connect` reach it at its `address`."""

    def __init__(self) -> None:
        # Tests that use no space need not load the engine.
        from space_client.transport.links.embedded import EmbeddedDialer

        self._clock = _Clock()
        self._dialer = EmbeddedDialer(None, "commit", self._clock)
        super().__init__(Connection(self._dialer, retry_for=0))
        self._connection.run(admin.greet())

    def advance(self, duration: Duration) -> None:
        """Move the space's clock forward. On return, the delays, back-offs and leases in that time have ended."""
        self._clock.ahead += seconds(duration, "delay") or 0.0
        self._dialer.embedded.poke()

    def fail_fast(self) -> None:
        """In pools started from now on, a handler's error or `Reject` is not retried, and fails the test.

        `drain`, `wait`, the entry's future or leaving the pool raises `JobFailed`, with the handler's traceback.
        """
        self._fail_fast = True


@pytest.fixture
def space() -> Iterator[SpaceUnderTest]:
    """An empty space, with `advance(seconds)` and `fail_fast()`. Pools that are left running are stopped."""
    from space_client.pools.pool import pools_of

    with SpaceUnderTest() as space, ExitStack() as leftovers:
        yield space
        for pool in pools_of(space):
            leftovers.callback(pool.stop, 0)
