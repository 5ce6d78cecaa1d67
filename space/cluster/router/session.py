"""One client as a router sees it: a conversation with each partition, all under the client's own id.

So each partition keeps the client's holds and outcomes, and sees it die, exactly as if it stood alone. A call's effects
go under the call's own number, at most once in each partition. Whatever else the router asks has a negative number.

A client that can resend is welcomed without the partitions that are out of reach. Its calls for those wait, and the
rest go on.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from itertools import count
from math import inf
from typing import Any, Protocol

from space.cluster.router.asking import Asker, Pending
from space.cluster.router.asking import answer_of as answer_of
from space.cluster.router.asking import answers_of as answers_of
from space.cluster.router.peers import Peers
from space.cluster.router.upstream import CLOCK, Tray, Upstream, number_of
from space.partition.link import Link
from space.wire.commands import Cancel, Command
from space.wire.errors import SpaceError, Unavailable
from space.wire.frames import Hello
from space.wire.results import Failure, Overdue, Reply, Welcome

REACH_SECONDS = 3.0
"""How long to try for a caller that cannot resend, or that has reached no partition at all, before hanging up."""
SILENCE_SECONDS = 1.0
"""How long a welcome waits for a partition that neither answers nor refuses."""
OUTAGE_CHECK_SECONDS = 0.25
PACE_SECONDS = 0.005
CONFIRM_SECONDS = 0.05
"""How long a confirmation waits for a frame to ride in."""


class SharedClock:
    """The latest seq that any partition has reported. Passing it on makes write order the same in all of them."""

    last_seq = 0


class Queued(Protocol):
    """Where a call waits that has no task."""

    partitions: list[int]

    def leave(self, number: int) -> None: ...


class Client(Asker):
    """Without a link, it is the router itself."""

    def __init__(
        self,
        peers: Peers,
        clock: SharedClock,
        hello: Hello,
        read_only: bool = False,
        link: Link | None = None,
        on_close: Callable[["Client"], None] | None = None,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.peers = peers
        self.clock = clock
        self.hello = hello
        self.read_only = read_only
        self.link = link
        self.closed: Failure | None = None
        self.passes_over = False
        """It has given back entries that it could not read, and so sees other heads than the rest."""
        self.resent = set(hello.unconfirmed)
        """The calls that may have had effect before this conversation."""
        self.unplaced = set(hello.unconfirmed)
        """Those of them that have not since been passed to a single partition."""
        self.tasks: dict[int, tuple[Command, asyncio.Task[Any]]] = {}
        self.queued: dict[int, Queued] = {}
        self.ahead: set[asyncio.Task[Any]] = set()
        """The tasks of cancelled calls that run to their end. Later calls must not overtake them."""
        self.landing: dict[asyncio.Task[None], int] = {}
        """What carries its cancelled writes to each of these partitions. Later calls for one wait for that."""
        self.unbegun: set[int] = set()
        """The calls among `tasks` that are waiting for those."""
        self.overloaded: Upstream | None = None
        """One for which it has too many calls waiting."""
        self._lent = 0
        """How many desks are asking through its conversations. Others depend on those, so they must be read."""
        self._on_close = on_close
        self.upstreams: dict[int, Upstream] = {}
        self._numbers = count(CLOCK - 1, -1)
        self._unsent: dict[Upstream, None] = {}
        self._replies: list[Reply] = []
        self.greeted = self._flushing = self._confirming = self._pacing = False
        self._reading = True
        self._arrived = self.loop.time()
        self._held_up: set[int] = set()
        self._stuck_since: dict[int, float] = {}

    # The client's side

    def greet(self) -> None:
        """A client that can resend is introduced to every partition, which also ends its older conversations."""
        if self.hello.client:
            self.upstreams = {partition: Upstream(self, partition, inf) for partition in range(self.peers.count)}
            self.loop.call_later(OUTAGE_CHECK_SECONDS, self._check_outage)
        else:
            self.greeted = True
            self.reply(0, Welcome())

    def welcomed(self, upstream: Upstream) -> None:
        if not self.greeted:
            self.consider_welcome()
        elif self._held_up and not self._absent():
            self.hang_up(Unavailable("a partition is back, and some calls must be sent again", True))
        elif self.hello.client:
            self.reply(0, self._welcome_from([upstream]))

    def consider_welcome(self) -> None:
        if self.greeted:
            return
        present, absent = [one for one in self.upstreams.values() if one.welcome], self._absent()
        if present and (self.loop.time() > self._arrived + SILENCE_SECONDS or all(one.trouble for one in absent)):
            self.greeted = True
            self._replies.insert(0, (0, self._welcome_from(present)))
            self._flush_soon()

    def _welcome_from(self, upstreams: list[Upstream]) -> Welcome:
        whole = Welcome(resumed=True, holds={})
        for welcome in filter(None, (upstream.welcome for upstream in upstreams)):
            whole.resumed &= welcome.resumed
            for hold, seqs in welcome.holds.items():
                whole.holds.setdefault(hold, []).extend(seqs)
        if len(upstreams) < self.peers.count:
            whole.heard = [upstream in upstreams for upstream in self.upstreams.values()]
        return whole

    def reply(self, number: int, answer: Any) -> None:
        self._replies.append((number, answer))
        self._flush_soon()

    def reply_all(self, replies: list[Reply]) -> None:
        self._replies += replies
        self._flush_soon()

    def deliver(self, replies: list[Reply]) -> None:
        self._replies += replies
        self._deliver()

    def _deliver(self) -> None:
        if self.greeted and self._replies and self.link is not None and not self.closed:
            replies, self._replies = self._replies, []
            self.link.deliver(replies)
            if self.link.congested:
                self.pace()

    def lend(self, change: int) -> None:
        self._lent += change
        self.pace()

    def pace(self) -> None:
        """Leave replies with the partitions while the client is not reading."""
        reading = self.link is None or not self.link.congested or self._lent > 0
        if reading != self._reading:
            self._reading = reading
            for upstream in self.upstreams.values():
                if upstream.channel is not None:
                    upstream.channel.set_reading(reading)
        if not reading and not self._pacing:
            self._pacing = True
            self.loop.call_later(PACE_SECONDS, self._pace_again)

    def _pace_again(self) -> None:
        self._pacing = False
        if not self.closed:
            self.pace()

    @property
    def congested(self) -> bool:
        return (self.link is not None and self.link.congested) or any(
            upstream.channel is not None and upstream.channel.congested for upstream in self.upstreams.values()
        )

    def confirm(self, numbers: list[int]) -> None:
        self.resent.difference_update(numbers)
        for upstream in self.upstreams.values():
            upstream.confirm(numbers)
        if not self._confirming:
            self._confirming = True
            self.loop.call_later(CONFIRM_SECONDS, self._flush_all)

    # The partitions' side

    def forward(self, partition: int, commands: list[Command]) -> Upstream:
        """Calls of one kind. Their answers go straight to the client."""
        if (upstream := self.upstreams.get(partition)) is None:
            upstream = self.upstreams[partition] = Upstream(self, partition, REACH_SECONDS)
        upstream.add(commands)
        self._unsent[upstream] = None
        self._flush_soon()
        return upstream

    def ask(self, partition: int, command: Command) -> Pending:
        """A command numbered 0 is the router's own."""
        pending = self.loop.create_future()
        if self.closed:
            pending.set_result(self.closed)
            return pending
        command.number = command.number or next(self._numbers)
        self.forward(partition, [command]).pending[command.number] = pending
        return pending

    def ask_all(self, partition: int, commands: list[Command]) -> Tray:
        """The client's own calls, all of one kind."""
        tray = Tray(len(commands), self.loop.create_future())
        if self.closed:
            tray.full.set_result(None)
        else:
            self.forward(partition, commands).pending.update(dict.fromkeys(map(number_of, commands), tray))
        return tray

    def withdraw(self, partition: int, number: int) -> None:
        """Stop waiting for an answer, and for one of the router's own, have the partition stop too."""
        upstream = self.upstreams.get(partition)
        if upstream is None or number not in upstream.pending:
            return
        upstream.resolve(number, None)
        if upstream.welcome is None:
            upstream.unsend(number)
        elif number < 0 and not self.closed:
            self.forward(partition, [Cancel(next(self._numbers), number)])

    def give_up(self, number: int) -> list[int]:
        """Its caller has cancelled this call. Gives the partitions that must be told."""
        self._held_up.discard(number)
        for upstream in self.upstreams.values():
            upstream.waiters.pop(number, None)
            if upstream.welcome is None and number not in upstream.pending:
                upstream.unsend(number)
        return list(range(self.peers.count)) if number in self.resent else self.within_reach()

    def hold_back(self, partition: int, landing: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self.landing[task := self.loop.create_task(landing)] = partition
        task.add_done_callback(self.landing.pop)
        return task

    def _flush_soon(self) -> None:
        if not self._flushing:
            self._flushing = True
            self.loop.call_soon(self._on_flush)

    def _on_flush(self) -> None:
        self._flushing = False
        self.flush()

    def flush(self) -> None:
        if not self.closed:
            unsent, self._unsent = self._unsent, {}
            for upstream in unsent:
                upstream.flush()
            self._deliver()

    def _flush_all(self) -> None:
        self._confirming = False
        self._unsent.update(dict.fromkeys(self.upstreams.values()))
        self.flush()

    # Partitions that are out of reach

    def _absent(self) -> list[Upstream]:
        return [upstream for upstream in self.upstreams.values() if upstream.welcome is None and self.hello.client]

    def within_reach(self) -> list[int]:
        absent = [upstream.partition for upstream in self._absent()]
        return [partition for partition in range(self.peers.count) if partition not in absent]

    def hold_up(self, number: int, error: SpaceError) -> None:
        """This call has failed for want of a partition. The client is made to send it again, once that may help."""
        if self._absent():
            self._held_up.add(number)
        else:
            self.hang_up(error)

    def _check_outage(self) -> None:
        if self.closed or not (absent := self._absent()):
            return
        self.loop.call_later(OUTAGE_CHECK_SECONDS, self._check_outage)
        self.consider_welcome()
        now = self.loop.time()
        if not self.greeted and now > self._arrived + REACH_SECONDS:
            self.hang_up(absent[0].absence)
        self._stuck_since = {number: self._stuck_since.get(number, now) for number in self._stuck(absent)}
        if overdue := [number for number, since in self._stuck_since.items() if now >= since + self.hello.retry_for]:
            self._stuck_since.update(dict.fromkeys(overdue, inf))
            self.reply(0, Overdue(overdue, str(absent[0].absence)))

    def _stuck(self, absent: list[Upstream]) -> set[int]:
        """The calls that wait for these partitions, rather than for something to happen in another."""
        partitions = {upstream.partition for upstream in absent}
        stuck = self.tasks.keys() - self.queued.keys()
        for upstream in self.upstreams.values():
            stuck.difference_update(upstream.pending)
        stuck.update(call.number for upstream in absent for call in upstream.unsent() if call.number > 0)
        stuck.update(number for number, queued in self.queued.items() if partitions.intersection(queued.partitions))
        return stuck | self._held_up

    # The end

    def hang_up(self, error: SpaceError) -> None:
        """The client will resume, and resend what has no answer."""
        link = None if self.closed else self.link
        self._deliver()
        self.close(Failure.of(error))
        if link is not None:
            link.deliver([(0, Failure.of(error))])
            link.close()

    def close(self, failure: Failure | None = None) -> None:
        if self.closed:
            return
        for upstream in self.upstreams.values():
            upstream.client_left = self.greeted and self.link is None and failure is None
        self.link = None
        self._flush_all()
        self.closed = failure or Failure.of(Unavailable("the client has gone", True))
        for task in (*(task for _, task in self.tasks.values()), *self.landing):
            task.cancel()
        for number, queued in list(self.queued.items()):
            queued.leave(number)
        for upstream in self.upstreams.values():
            upstream.close(self.closed)
        if self._on_close is not None:
            self._on_close(self)


async def all_done(pendings: Iterable[Pending]) -> None:
    await answers_of(pendings)


async def first_of(client: Client, partitions: Iterable[int], make: Callable[[int], Command]) -> None:
    """Wait until one partition answers a question that waits."""
    asked = {partition: make(partition) for partition in partitions}
    pendings = [client.ask(partition, command) for partition, command in asked.items()]
    try:
        await answers_of((await asyncio.wait(pendings, return_when=asyncio.FIRST_COMPLETED))[0])
    finally:
        for partition, command in asked.items():
            client.withdraw(partition, command.number)
