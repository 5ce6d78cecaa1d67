"""Stands in for the connection to a space with several partitions, and runs each operation where it is cheapest.

A *lane* is one more connection, and one more client, straight to a partition. It opens in the background on first
need. An operation goes there if the lane is up and its first command seems to belong there, and otherwise to the
router. It stays where it began, and so do its resends, unless the partition refuses it with no effect.

A caller that has its answer is in order wherever it goes next. But a call that was posted or cancelled is still on its
way, so before its partition is reached by the other way, a `Ping` must come back behind it. No other partition is
waited for, since one may be down.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from math import inf
from time import monotonic
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

from space.wire.commands import Command, Commit, Finish, Ping, Rollback
from space.wire.errors import Misrouted, SpaceError
from space.wire.results import Failure
from space_client.blocking.connection import Connection
from space_client.operations.calling import Operation
from space_client.transport import process
from space_client.transport.conversation import Conversation
from space_client.transport.dialing import PartitionDialer, RemoteDialer
from space_client.transport.routing import Guides

T = TypeVar("T")

REOPEN_SECONDS = 60.0
"""How soon a partition that could not be reached is tried again."""

_ENDINGS = (Finish, Commit, Rollback)
"""These wait for no `Ping`: a caller that went away meanwhile would leave something held."""


class Carrier(Protocol):
    conversation: Conversation
    dialer: Any

    def __init__(self, dialer: Any, retry_for: float) -> None: ...

    def ask_later(self, command: Command, then: Callable[[Any], None]) -> object: ...

    def post(self, command: Command) -> None: ...

    def close_soon(self) -> None: ...


C = TypeVar("C", bound=Carrier)
Pings = Sequence[tuple[C, Operation[None]]]
"""To run first, each on its connection."""
Unsettled = dict[int, object]
"""The partitions to which a call may be on its way that nobody waits for, and a token for the latest."""


class Detour(SpaceError):
    """Takes an operation off a lane, with the command that was refused there."""

    def __init__(self, command: Command) -> None:
        self.command = command


class _Lane(NamedTuple):
    connection: Any
    dialer: PartitionDialer


class BaseLanes(ABC, Generic[C]):
    def __init__(self, main: C, retry_for: float) -> None:
        self.main = main
        self._retry_for = retry_for
        self._count: int = main.dialer.partitions
        self._closed = False
        self.start_anew()
        process.open_connections[self] = None

    @classmethod
    def around(cls, main: C, retry_for: float) -> C:
        """The connection as it is, if its space is known to have no partitions to go to."""
        if isinstance(main.dialer, RemoteDialer) and (main.dialer.partitions > 1 or not main.conversation.known):
            return cast(C, cls(main, retry_for))
        return main

    def start_anew(self) -> None:
        self._guides = Guides(self._count, self._ask_later)
        self._lanes: dict[int, _Lane] = {}
        self._open_at: dict[int, float] = {}
        self._by_router: Unsettled = {}
        self._by_lane: Unsettled = {}
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Any:
        """Whatever needs no choice is the main connection's."""
        return getattr(self.main, name)

    def post(self, command: Command) -> None:
        carrier, _ = self._choose(command)
        carrier.post(command)
        self._unsettle(carrier)

    def close_soon(self) -> None:
        for carrier in self._closing():
            carrier.close_soon()

    def close_at_exit(self) -> None:
        """Each connection sees to itself."""
        self._closed = True

    def _ask_later(self, command: Command, then: Callable[[Any], None]) -> None:
        self.main.ask_later(command, then)

    @abstractmethod
    def _begin_dialing(self, lane: C) -> None: ...

    # Running

    def _choose(self, command: Command) -> tuple[C, Pings[C]]:
        if self._count == 1:
            if self.main.dialer.partitions == 1:
                return self.main, ()
            self._recount()  # A lazy connection has had its first welcome.
            self._unsettle(self.main)
        partition = self._holder_of(command) if type(command) is Finish else self._guides.partition_of(command)
        if partition is not None:
            lane = self._lanes.get(partition) or self._open(partition)
            if lane is not None and lane.dialer.up:
                if partition in self._by_router and type(command) not in _ENDINGS:
                    return lane.connection, [(self.main, self._settling(self._by_router, partition))]
                return lane.connection, ()
        return self.main, self._before_router(command, partition) if self._by_lane else ()

    def _holder_of(self, finish: Finish) -> int | None:
        """The partition whose lane has claimed the entries, unless they end with writes to another."""
        partition = finish.endings[0].hold % self._count
        if (lane := self._lanes.get(partition)) is None:
            return None
        for ending in finish.endings:
            if ending.hold not in lane.connection.conversation.held:
                return None
            if ending.writes and self._guides.of_batches(ending.writes) != partition:
                return None
        return partition

    def _resumed(self, operation: Operation[T], command: Command) -> Operation[T]:
        """The rest of an operation that has yielded a command already."""
        try:
            while True:
                began = monotonic()
                answer = yield command
                if type(answer) is Failure and answer.code == Misrouted.__name__:
                    self._guides.forget(command)
                    if timeout := getattr(command, "timeout", None):
                        command.timeout = max(0.0, timeout - (monotonic() - began))  # type: ignore[attr-defined]
                    raise Detour(command)
                command = operation.send(answer)
        except StopIteration as stop:
            result: T = stop.value
            return result

    # Calls that nobody waits for

    def _unsettle(self, carrier: C) -> None:
        with self._lock:
            if carrier is self.main:
                self._by_router.update(dict.fromkeys(range(self._count), object()))
            else:
                self._by_lane[carrier.dialer.partition] = object()

    def _before_router(self, command: Command, partition: int | None = None) -> Pings[C]:
        """Without a partition, the command may concern any."""
        if type(command) in _ENDINGS:
            return ()
        return [
            (lane.connection, self._settling(self._by_lane, one))
            for one in list(self._by_lane)
            if partition in (None, one) and (lane := self._lanes.get(one)) and not lane.dialer.failing
        ]

    def _settling(self, unsettled: Unsettled, partition: int) -> Operation[None]:
        """If the answer is that the connection is down, there is nothing more to wait for either."""
        token = unsettled.get(partition)
        yield Ping(0, partition)
        with self._lock:
            if unsettled.get(partition, self) is token:
                del unsettled[partition]

    # Opening and closing

    def _open(self, partition: int) -> _Lane | None:
        if monotonic() < self._open_at.get(partition, -inf):
            return None
        with self._lock:
            if self._closed or partition in self._lanes:
                return None
            dialer = PartitionDialer(self.main.dialer, partition, self._count, self._give_up)
            connection = type(self.main)(dialer, self._retry_for)
            lane = self._lanes[partition] = _Lane(connection, dialer)
            self.main.conversation.lanes[partition] = connection.conversation
            self._begin_dialing(connection)
        return lane

    def _give_up(self, dialer: PartitionDialer) -> None:
        """On the thread that dialed. The lane has never been up, or the space is no longer the one that it served."""
        with self._lock:
            self._recount()
            if dialer.count == self._count:
                self._open_at[dialer.partition] = monotonic() + REOPEN_SECONDS
            if (lane := self._lanes.pop(dialer.partition, None)) is not None:
                lane.connection.close_soon()

    def _recount(self) -> None:
        if (count := self.main.dialer.partitions) != self._count:
            self._count, self._guides = count, Guides(count, self._ask_later)

    def _carriers(self) -> list[C]:
        """The main connection first: it may be carrying the end of a hold, which a lane's goodbye would release."""
        return [self.main, *(lane.connection for lane in list(self._lanes.values()))]

    def _closing(self) -> list[C]:
        self._closed = True
        carriers, self._lanes = self._carriers(), {}
        return carriers


class Lanes(BaseLanes[Connection]):
    """For blocking callers. `aio/lanes.py` is its twin."""

    def run(self, operation: Operation[T]) -> T:
        try:
            command = next(operation)
        except StopIteration as stop:
            result: T = stop.value
            return result
        carrier = self.main
        try:
            carrier, pings = self._choose(command)
            while True:
                for other, ping in pings:
                    other.run(ping)
                try:
                    return carrier.run(self._resumed(operation, command))
                except Detour as detour:
                    carrier, command, pings = self.main, detour.command, self._before_router(detour.command)
        except SpaceError:
            raise
        except BaseException:
            process.release_leaked(self._lock)
            self._unsettle(carrier)
            raise

    def close(self) -> None:
        with self._lock:
            carriers = self._closing()
        with ExitStack() as stack:
            for carrier in reversed(carriers):
                stack.callback(carrier.close)

    def _begin_dialing(self, lane: Connection) -> None:
        lane.post(Ping(0))
