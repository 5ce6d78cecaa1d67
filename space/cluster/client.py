"""One client as a router sees it: a conversation with each partition, all under the client's own id.

So each partition keeps the client's holds and outcomes, and sees it die, exactly as if it stood alone. A call's effects
go under the call's own number, at most once in each partition. Whatever else the router asks has a negative number.
"""

import asyncio
from collections.abc import Callable, Iterable
from itertools import count
from operator import attrgetter
from typing import Any, Protocol

from space.cluster.peers import Channel, Peers
from space.partition.link import Link
from space.wire.commands import Cancel, Command
from space.wire.errors import NoRoom, SpaceError, Unavailable
from space.wire.frames import Frame, Hello
from space.wire.peers import Clock
from space.wire.results import Failure, Reply, Welcome

Pending = asyncio.Future[Any]
"""An answer to come. It never raises: losing the partition is a `Failure` like any other."""

CLOCK = -1
REACH_SECONDS = 3.0
"""How long to try to reach a partition before hanging up. The client then tries again, for its `retry_for`."""
REDIAL_SECONDS = 0.05
PACE_SECONDS = 0.005
CONFIRM_SECONDS = 0.05
"""How long a confirmation waits for a frame to ride in."""


number_of = attrgetter("number")


class SharedClock:
    """The latest seq that any partition has reported. Passing it on makes write order the same in all of them."""

    last_seq = 0


class Tray:
    """The answers to several calls in one partition. Like a `Pending`, it never raises."""

    def __init__(self, count: int, full: "asyncio.Future[None]") -> None:
        self.answers: dict[int, Any] = {}
        self.count = count
        self.full = full


class Queued(Protocol):
    """Where a call waits that has no task."""

    partitions: list[int]

    def leave(self, number: int) -> None: ...


def _resolve(pending: Pending | Tray, number: int, answer: Any) -> None:
    if isinstance(pending, Tray):
        pending.answers[number] = answer
        if len(pending.answers) == pending.count and not pending.full.done():
            pending.full.set_result(None)
    elif not pending.done():
        pending.set_result(answer)


class Upstream:
    """The conversation with one partition. A `Listener`."""

    def __init__(self, client: "Client", partition: int) -> None:
        self.client = client
        self.partition = partition
        self.channel: Channel | None = None
        self.welcome: Welcome | None = None
        self.calls: list[Command] = []
        self.confirmed: list[int] = []
        self.unconfirmed = set(client.hello.unconfirmed)
        """The calls whose outcomes the partition may have."""
        self.pending: dict[int, Pending | Tray] = {}
        self.writing = self.client_left = False
        self._last_seq = 0
        self.dialing = client.loop.create_task(self._dial())

    async def _dial(self) -> None:
        client, cause = self.client, "no answer"
        try:
            async with asyncio.timeout(REACH_SECONDS):
                while self.channel is None:
                    try:
                        self.channel = await client.peers.open(self.partition, client.hello, client.read_only, self)
                    except (OSError, Unavailable) as error:
                        cause = str(error)
                        await asyncio.sleep(REDIAL_SECONDS)
        except TimeoutError:
            client.hang_up(Unavailable(f"partition {self.partition} cannot be reached ({cause})", True))
        if self.channel is not None and client.closed:
            self.channel.close()
        self.flush()

    def flush(self) -> None:
        if self.channel is None or self.welcome is None or not (self.calls or self.confirmed):
            return
        calls = self.calls
        if self.writing:
            floor = self.client.clock.last_seq
            calls = [Clock(CLOCK, floor), *calls] if floor > self._last_seq else calls
            calls.append(Clock(CLOCK, 0))
        frame = Frame(calls, self.confirmed)
        self.calls, self.confirmed, self.writing = [], [], False
        self.channel.send(frame)

    def received(self, replies: list[Reply]) -> None:
        client, passing, waiting = self.client, [], self.pending
        for reply in replies:
            number, answer = reply
            if number in waiting:
                _resolve(waiting.pop(number), number, answer)
            elif number > 0 and type(answer) is not Failure:
                passing.append(reply)
            elif number == CLOCK:
                if isinstance(answer, int):
                    self._last_seq = answer
                    client.clock.last_seq = max(client.clock.last_seq, answer)
            elif number == 0 and isinstance(answer, Welcome):
                self.welcome = answer
                self.flush()
                client.welcomed()
            elif number == 0 and isinstance(answer, Failure):
                client.hang_up(answer.error())
            elif type(answer) is Failure and answer.code == NoRoom.__name__:  # a resent write goes by the usher
                client.hang_up(Unavailable("the type has just been given a capacity; nothing was changed"))
            elif number >= 0:
                passing.append(reply)
        if passing:
            client.deliver(passing)

    def dropped(self) -> None:
        self.client.hang_up(Unavailable(f"the connection to partition {self.partition} was lost", True))


class Client:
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
        self.resent = set(hello.unconfirmed)
        """The calls that may have had effect before this conversation."""
        self.tasks: dict[int, tuple[Command, asyncio.Task[Any]]] = {}
        self.queued: dict[int, Queued] = {}
        self._lent = 0
        """How many desks are asking through its conversations. Others depend on those, so they must be read."""
        self._on_close = on_close
        self._upstreams: dict[int, Upstream] = {}
        self._numbers = count(CLOCK - 1, -1)
        self._unsent: dict[Upstream, None] = {}
        self._replies: list[Reply] = []
        self.greeted = self._flushing = self._confirming = self._pacing = False
        self._reading = True

    # The client's side

    def greet(self) -> None:
        """A client that can resend is welcomed by every partition first, which also ends its older conversations."""
        if self.hello.client:
            for partition in range(self.peers.count):
                self._upstream(partition)
        else:
            self.greeted = True
            self.reply(0, Welcome())

    def welcomed(self) -> None:
        welcomes = [upstream.welcome for upstream in self._upstreams.values() if upstream.welcome]
        if not self.greeted and len(welcomes) == self.peers.count:
            self.greeted = True
            holds: dict[int, list[int]] = {}
            for welcome in welcomes:
                for hold, seqs in welcome.holds.items():
                    holds.setdefault(hold, []).extend(seqs)
            self._replies.insert(0, (0, Welcome(resumed=all(one.resumed for one in welcomes), holds=holds)))
            self._flush_soon()

    def reply(self, number: int, answer: Any) -> None:
        self._replies.append((number, answer))
        self._flush_soon()

    def reply_all(self, replies: list[Reply]) -> None:
        self._replies += replies
        self._flush_soon()

    def hold_up(self, number: int, error: SpaceError) -> None:
        """A partition that this call needs is out of reach. The client may yet ride it out."""
        self.hang_up(error)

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
            for upstream in self._upstreams.values():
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
            upstream.channel is not None and upstream.channel.congested for upstream in self._upstreams.values()
        )

    def confirm(self, numbers: list[int]) -> None:
        self.resent.difference_update(numbers)
        for upstream in self._upstreams.values():
            known = upstream.unconfirmed.intersection(numbers)
            upstream.unconfirmed -= known
            upstream.confirmed += known
        if not self._confirming:
            self._confirming = True
            self.loop.call_later(CONFIRM_SECONDS, self._flush_all)

    # The partitions' side

    def forward(self, partition: int, commands: list[Command]) -> Upstream:
        """Calls of one kind. Their answers go straight to the client."""
        upstream = self._upstream(partition)
        upstream.calls += commands
        if commands[0].mutates:
            upstream.writing = True
            if commands[0].number > 0:
                upstream.unconfirmed.update(map(number_of, commands))
            else:
                upstream.confirmed += map(number_of, commands)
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

    def ask_each(self, partitions: Iterable[int], make: Callable[[], Command]) -> list[Pending]:
        return [self.ask(partition, make()) for partition in partitions]

    def withdraw(self, partition: int, number: int) -> None:
        """Stop waiting for an answer, and for one of the router's own, have the partition stop too."""
        upstream = self._upstreams.get(partition)
        if upstream is not None and (pending := upstream.pending.pop(number, None)) is not None:
            _resolve(pending, number, None)
            if number < 0 and not self.closed:
                self.forward(partition, [Cancel(next(self._numbers), number)])

    def _upstream(self, partition: int) -> Upstream:
        if (upstream := self._upstreams.get(partition)) is None:
            upstream = self._upstreams[partition] = Upstream(self, partition)
        return upstream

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
        self._unsent.update(dict.fromkeys(self._upstreams.values()))
        self.flush()

    # The end

    def leave_queues(self) -> None:
        for number, queued in list(self.queued.items()):
            queued.leave(number)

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
        for upstream in self._upstreams.values():
            upstream.client_left = self.greeted and self.link is None and failure is None
        self.link = None
        self._flush_all()
        self.closed = failure or Failure.of(Unavailable("the client has gone", True))
        for _, task in list(self.tasks.values()):
            task.cancel()
        self.leave_queues()
        for upstream in self._upstreams.values():
            if upstream.channel is not None:
                upstream.channel.close()
            else:
                upstream.dialing.cancel()
            while upstream.pending:
                number, pending = upstream.pending.popitem()
                _resolve(pending, number, self.closed)
        if self._on_close is not None:
            self._on_close(self)


async def answers_of(pendings: Iterable[Pending]) -> list[Any]:
    """Wait for them all, and then raise the first failure."""
    answers = [await pending for pending in pendings]
    for answer in answers:
        if isinstance(answer, Failure):
            raise answer.error()
    return answers


async def answer_of(pending: Pending) -> Any:
    return (await answers_of([pending]))[0]


async def first_of(client: Client, partitions: Iterable[int], make: Callable[[int], Command]) -> None:
    """Wait until one partition answers a question that waits."""
    asked = {partition: make(partition) for partition in partitions}
    pendings = [client.ask(partition, command) for partition, command in asked.items()]
    try:
        await answers_of((await asyncio.wait(pendings, return_when=asyncio.FIRST_COMPLETED))[0])
    finally:
        for partition, command in asked.items():
            client.withdraw(partition, command.number)
