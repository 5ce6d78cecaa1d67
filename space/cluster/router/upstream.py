"""One client's conversation with one partition. Calls wait here until the partition has welcomed it."""

import asyncio
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from msgspec import structs

from space.cluster.router.asking import Pending as Pending
from space.cluster.router.asking import failed_with as failed_with
from space.cluster.router.peers import Channel
from space.engine.session import waiting_size
from space.wire.commands import Claim, Command, Read, Take
from space.wire.errors import Misrouted, NoRoom, Unavailable
from space.wire.frames import Frame
from space.wire.peers import Clock
from space.wire.results import Failure, Reply, Welcome

if TYPE_CHECKING:
    from space.cluster.router.session import Client

Asking = Take | Claim | Read

CLOCK = -1
REDIAL_SECONDS = (0.02, 0.2)
"""The first pause between attempts, and the longest."""
NEW_RULES_SECONDS = 0.1
"""How long a change of rules is given to reach the router, before a call that ran into it is sent again."""

number_of = attrgetter("number")


class Tray:
    """The answers to several calls in one partition. Like a `Pending`, it never raises."""

    def __init__(self, count: int, full: "asyncio.Future[None]") -> None:
        self.answers: dict[int, Any] = {}
        self.count = count
        self.full = full


class Upstream:
    """A `Listener`. If it drops, the client is hung up on: only the client knows what to send again."""

    def __init__(self, client: "Client", partition: int, patience: float) -> None:
        """After `patience` seconds without reaching the partition, the client is hung up on."""
        self.client = client
        self.partition = partition
        self.channel: Channel | None = None
        self.welcome: Welcome | None = None
        self.trouble: str | None = None
        """Why an attempt to reach the partition has failed."""
        self.pending: dict[int, Pending | Tray] = {}
        self.waiters: dict[int, Asking] = {}
        """The client's own calls that may be waiting there for a match."""
        self.client_left = False
        self._calls: list[Command] = []
        self.unsent_bytes = 0
        """Of the calls that wait for the partition to be reached."""
        self._withdrawn: set[int] = set()
        self._confirmed: list[int] = []
        self._unconfirmed = set(client.hello.unconfirmed)
        self._writing = False
        self._last_seq = 0
        self._dialing = client.loop.create_task(self._dial(patience))

    @property
    def absence(self) -> Unavailable:
        return Unavailable(f"partition {self.partition} cannot be reached: {self.trouble or 'no answer'}", True)

    async def _dial(self, patience: float) -> None:
        client, pause = self.client, REDIAL_SECONDS[0]
        hello = structs.replace(client.hello, resume=False) if self._is_stranger else client.hello
        try:
            async with asyncio.timeout(None if patience == inf else patience):
                while self.channel is None:
                    try:
                        self.channel = await client.peers.open(self.partition, hello, client.read_only, self)
                    except (OSError, Unavailable) as error:
                        self.trouble = str(error) or type(error).__name__
                        client.consider_welcome()
                        await asyncio.sleep(pause)
                        pause = min(2 * pause, REDIAL_SECONDS[1])
        except TimeoutError:
            client.hang_up(self.absence)
        if self.channel is not None and client.closed:
            self.channel.close()
        self.flush()

    @property
    def _is_stranger(self) -> bool:
        return self.partition in self.client.hello.strangers

    def add(self, commands: list[Any]) -> None:
        """Alike calls, for the next frame."""
        first = commands[0]
        self._calls += commands
        if self.welcome is None:
            self.unsent_bytes += sum(map(waiting_size, commands))
        if first.mutates:
            self._writing = True
            self._unconfirmed.update(map(number_of, commands))
        if isinstance(first, Asking) and first.timeout != 0:
            self.waiters.update(zip(map(number_of, commands), commands))

    def confirm(self, numbers: list[int]) -> None:
        known = self._unconfirmed.intersection(numbers)
        self._unconfirmed -= known
        self._confirmed += known

    @property
    def unconfirmed(self) -> int:
        return len(self._unconfirmed)

    def may_have_run(self, number: int) -> bool:
        """Of a mutating call that is not confirmed."""
        return number in self._unconfirmed and (self.welcome is not None or number in self.client.resent)

    def unsend(self, number: int) -> None:
        """Before the welcome: its caller has gone, so the partition need never see it."""
        self._withdrawn.add(number)

    def unsent(self) -> list[Command]:
        if self._withdrawn:
            self._calls = [call for call in self._calls if call.number not in self._withdrawn]
            self._withdrawn.clear()
            self.unsent_bytes = sum(map(waiting_size, self._calls)) if self.welcome is None else 0
        return self._calls

    def flush(self) -> None:
        if self.channel is None or self.welcome is None or not ((calls := self.unsent()) or self._confirmed):
            return
        if self._writing:
            floor = self.client.clock.last_seq
            calls = [Clock(CLOCK, floor), *calls] if floor > self._last_seq else calls
            calls.append(Clock(CLOCK, 0))
        frame = Frame(calls, self._confirmed)
        self._calls, self._confirmed, self._writing = [], [], False
        self.channel.send(frame)

    def resolve(self, number: int, answer: Any) -> None:
        pending = self.pending.pop(number)
        if isinstance(pending, Tray):
            pending.answers[number] = answer
            if len(pending.answers) == pending.count and not pending.full.done():
                pending.full.set_result(None)
            return
        if number < 0 and number in self._unconfirmed:  # no sooner, or a call that waits would keep its outcome
            self.confirm([number])
        if not pending.done():
            pending.set_result(answer)

    def received(self, replies: list[Reply]) -> None:
        client, passing, pending = self.client, [], self.pending
        if self.waiters:
            for number, _ in replies:
                self.waiters.pop(number, None)
        for reply in replies:
            number, answer = reply
            if number in pending:
                self.resolve(number, answer)
            elif number > 0 and type(answer) is not Failure:
                passing.append(reply)
            elif number == CLOCK:
                if isinstance(answer, int):
                    self._last_seq = answer
                    client.clock.last_seq = max(client.clock.last_seq, answer)
            elif number == 0 and isinstance(answer, Welcome):
                self._welcomed(answer)
            elif number == 0 and isinstance(answer, Failure):
                client.hang_up(answer.error())
            elif failed_with(answer, NoRoom, Misrouted):  # sent again, it goes by the usher or a desk
                error = Unavailable("the type's rules have just changed; this call had no effect")
                client.loop.call_later(NEW_RULES_SECONDS, client.hold_up, number, error)
            elif number >= 0:
                passing.append(reply)
        if passing:
            client.deliver(passing)

    def _welcomed(self, welcome: Welcome) -> None:
        client = self.client
        welcome.resumed |= self._is_stranger
        if client.greeted and client.hello.resume and client.resent and not welcome.resumed:
            # The next greeting tells the client so. What it has resent must not run a second time.
            client.hang_up(Unavailable(f"partition {self.partition} no longer remembers this client", True))
            return
        self.welcome, self.unsent_bytes = welcome, 0
        client.welcomed(self)
        self.flush()

    def dropped(self) -> None:
        self.client.hang_up(Unavailable(f"the connection to partition {self.partition} was lost", True))

    def close(self, failure: Failure) -> None:
        if self.channel is not None:
            self.channel.close()
        else:
            self._dialing.cancel()
        for number in list(self.pending):
            self.resolve(number, failure)
