"""A real partition and real conversations, joined by a clock, a disk and a network that obey a seed."""

from collections import Counter, deque
from functools import partial
from math import inf

from space.journal import InDoubt
from space.partition.partition import Partition
from space.wire import frames, limits
from space.wire.errors import StorageError
from space.wire.results import Welcome
from space_client.transport.conversation import Conversation

GRACE = limits.RECONNECT_GRACE_SECONDS
MOVES_TO_SETTLE = 20_000


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def monotonic(self):
        return self.now

    time = monotonic


class Crash(BaseException):
    pass


class Disk:
    """A journal. `mishaps` says what becomes of the coming storage calls, one each."""

    durable = True

    def __init__(self, lossy, tally):
        self.lossy = lossy
        self.records = []
        self.first = 1
        self.flushed = self.booted_at = 0
        self.mishaps = deque()
        self.crashed = False
        self.in_doubt = []
        """The record of a failed append, which a restart may yet find."""
        self._tally = tally

    def _call(self, action):
        if self.crashed:
            raise Crash
        mishap = self.mishaps.popleft() if self.mishaps else None
        if mishap not in ("fail", "crash"):
            action()
        if mishap:
            self._tally[f"storage: {mishap}"] += 1
            self.crashed = mishap.endswith("crash")
            raise Crash if self.crashed else StorageError("a planned failure")

    def records_kept(self):
        return enumerate(self.records[self.first - 1 :], self.first)

    def replay(self):
        if self.crashed:
            raise Crash
        return self.records_kept()

    def append(self, record):
        length = len(self.records)
        try:
            self._call(lambda: self.records.append(record))
        except StorageError as error:
            if len(self.records) == length:
                raise
            self.in_doubt = [self.records.pop()]
            raise InDoubt(str(error)) from None
        finally:
            if len(self.records) > length:
                self.in_doubt = []
        return len(self.records)

    def trim(self, first):
        def cut():
            self.first, self.flushed = first, len(self.records)
            self._tally["checkpoint"] += 1

        self._call(cut)

    def may_have_lost(self, since):
        return since < self.booted_at

    def has_room(self):
        return True

    def maintain(self):
        return None


class Wire:
    """One connection, and the messages on their way along it."""

    congested = False

    def __init__(self):
        self.up, self.down = deque(), deque()
        self.welcomed = self.closed = False

    def deliver(self, replies):
        self.down.append(frames.encode(replies))

    def close(self):
        self.closed = True


class Client:
    def __init__(self, name):
        self.name = name
        self.conversation = Conversation("simulation", 30, lambda call: None, name)
        self.wire = None
        self.away = False
        self.claims = []
        self.transaction = self.subscription = None
        self.futures = []
        self.scanned = 0


class World:
    def __init__(self, rng, lossy):
        self.rng = rng
        self.tally = Counter()
        self.clock = Clock()
        self.disk = Disk(lossy, self.tally)
        self.clients = []
        self._floor = rng.choice([500, 5000])
        self.restart()

    @property
    def space(self):
        return self.partition.engine.space

    def restart(self):
        self.disk.records += self.disk.in_doubt
        self.disk.crashed, self.disk.in_doubt = False, []
        self.partition = Partition(self.disk, clock=self.clock, restart_grace=GRACE, memory_ceiling=limits.COMMIT_BYTES)
        self.partition.checkpoint_floor = self._floor
        self.wake_at = self.clock.now
        for client in self.clients:
            self.hang_up(client)

    def hang_up(self, client):
        if client.wire:
            self.partition.detach(client.wire)
            client.wire, self.wake_at = None, self.clock.now
            client.conversation.disconnected(self.clock.now)

    def settle(self, events=()):
        """Move messages in a random order until all is quiet. Each event happens at some point on the way."""
        events = list(events)
        for _ in range(MOVES_TO_SETTLE):
            if events and self.rng.random() < 0.2:
                events.pop(0)()
            elif not self.move() and not events:
                return
        raise AssertionError("the space never comes to rest")

    def move(self):
        """False if nothing is left to do."""
        moves = [partial(move, client) for client in self.clients if not client.away for move in self._moves(client)]
        if self.wake_at <= self.clock.now or self.partition.engine.frozen:
            moves.append(self._step)
        if moves:
            self.rng.choice(moves)()
        return bool(moves)

    def _moves(self, client):
        wire, conversation = client.wire, client.conversation
        if wire is None:
            return [self._dial]
        moves = [self._receive] if wire.down else [self.hang_up] if wire.closed else []
        if wire.welcomed and (conversation.outbox or conversation._confirmed):
            moves.append(self._send)
        return [*moves, self._arrive] if wire.up else moves

    def _dial(self, client):
        client.wire, self.wake_at = Wire(), self.clock.now
        self.partition.attach(client.wire, frames.decode_hello(frames.encode(client.conversation.hello())), False)

    def _send(self, client):
        if frame := client.conversation.frame():
            client.wire.up.append(frames.encode(frame))

    def _arrive(self, client):
        self.partition.submit(client.wire, frames.decode_frame(client.wire.up.popleft()))
        self.wake_at = self.clock.now

    def _receive(self, client):
        replies = frames.decode_replies(client.wire.down.popleft())
        if not client.wire.welcomed:
            assert isinstance(replies[0][1], Welcome), replies
            client.wire.welcomed = True
            client.conversation.welcomed(replies.pop(0)[1], self.clock.now)
        assert client.conversation.receive(replies, self.clock.now)

    def _step(self):
        try:
            delay = self.partition.step()
        except Crash:
            self.restart()
        else:
            self.wake_at = inf if delay is None else self.clock.now + delay
            self.tally["long commit"] += any(tx.decided for tx in self.space.transactions.open.values())
            if self.partition.engine.frozen:
                self.tally["frozen step"] += 1
                self.disk.in_doubt = []  # the model takes a call that is refused to have had no effect
