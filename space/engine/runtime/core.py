"""What every part of the engine shares: the time, pending effects, alarms, waiting lines and background work."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from math import inf
from typing import TYPE_CHECKING, Any

from msgspec import msgpack
from sortedcontainers import SortedList

from space.engine.runtime.budget import Budget
from space.engine.runtime.effects import TYPE_TOPIC, Effect, SetSystemRow
from space.engine.runtime.memory import Memory
from space.wire.commands import Delay, WallTime
from space.wire.results import Answer

if TYPE_CHECKING:
    from space.engine.storage.state_store import StateStore
    from space.engine.storage.table import Run, Table

SEQS_PER_SECOND = 1_000_000
WALL_CLOCK_TOLERANCE_SECONDS = 1.0
"""A smaller step of the wall clock is ignored. While a delay depends on that clock, it is read this often."""
NOTE_OVERHEAD_BYTES = 150
TYPE_BYTES = 16_000
TYPE_BYTES_PER_NOTE_BYTE = 80
SLICE_ENTRIES = 2_000
"""About how many entries long work examines before other calls get a turn."""

Alarm = tuple[float, int, Callable[[], None]]


class WaitQueue:
    """Calls that wait for the same thing, in arrival order."""

    __slots__ = ("alarm", "alike", "calls", "listeners", "on_empty")

    def __init__(self, alike: bool = False, on_empty: Callable[[], None] | None = None) -> None:
        self.calls: OrderedDict[int, Any] = OrderedDict()
        self.alike = alike
        """If the first call cannot go on, neither can the others."""
        self.on_empty = on_empty
        self.listeners: set[Callable[[], None]] = set()
        """Told of each wake-up, though they are not calls."""
        self.alarm: Alarm | None = None


class Wait(Exception):
    """Raised by a handler that has changed nothing, to be run again when its line is woken."""

    def __init__(self, queue: WaitQueue, timeout: float | None = None, otherwise: Answer = None) -> None:
        self.queue = queue
        self.timeout = timeout
        """Counted from the call's arrival. Then the call is answered with `otherwise`."""
        self.otherwise = otherwise
        self.on_timeout: Callable[[], object] | None = None
        """Run just before that answer is given."""


class Core:
    """The state that every part of the engine works on."""

    __slots__ = (
        "__dict__",
        "_alarm_count",
        "_alarms",
        "budget",
        "caught_up",
        "dealt",
        "disk_full",
        "effects",
        "halted",
        "holds",
        "lag",
        "last_seq",
        "locked",
        "memory",
        "next_alarm",
        "notices",
        "now",
        "on_room",
        "on_system_row",
        "on_wall_step",
        "overdue",
        "patched_bytes",
        "reprieve_until",
        "skew",
        "stored_bytes",
        "stored_entries",
        "system_bytes",
        "system_rows",
        "tasks",
        "turns",
        "undo_log",
        "unsettled",
        "wall",
        "wall_timed",
        "woken",
    )  # fmt: skip

    def __init__(self, now: float, last_seq: int, notes: defaultdict[str, dict[str, bytes]]) -> None:
        self.now = self.wall = now
        self.last_seq = last_seq
        self.system_rows = notes
        self.system_bytes = sum(_note_size(topic, *note) for topic, some in notes.items() for note in some.items())
        self.memory = Memory()
        self.memory.used = self.system_bytes
        self.holds: dict[str, dict[int, Table]] = {}
        """By holder, then seq."""
        self.dealt: dict[int, dict[int, Table]] = {}
        """The holds of subscriptions, by subscription."""
        self.wall_timed: dict[int, Table] = {}
        """By seq, the entries whose delay ends at a time of the wall clock."""
        self.stored_entries = self.stored_bytes = 0
        self.disk_full = False
        self.reprieve_until = -inf
        """After a stall of the server: no hold ends before this for want of news from its client."""
        self.restart()

    def restart(self) -> None:
        """Drop all that does not follow from the stored entries and notes (`undo.py`)."""
        self.skew = inf
        """The wall clock minus `now`, to within a second. Unknown until the first turn."""
        self.on_wall_step: dict[object, Callable[[], None]] = {}
        """By owner, what sets an alarm again that is meant for a time of the wall clock."""
        self.on_system_row: dict[str, Callable[[str, bytes | None], None]] = {}
        """By topic: told the key and the new value of a note that is about to change."""
        self.effects: list[Effect] = []
        self.undo_log: list[tuple[Any, ...]] = []
        """For each change since the last commit, a function that takes it back, and then its arguments."""
        self.woken: set[WaitQueue] = set()
        self.tasks: deque[Iterator[None]] = deque()
        self.budget = Budget()
        self.on_room: dict[int, Callable[[], None]] = {}
        self.unsettled: dict[Callable[[], None], None] = {}
        """Upkeep that is put off until the end of the call, so that a batch pays for it once."""
        self.lag: tuple[Table, StateStore | None, StateStore | None, Run] | None = None
        """The last entries to move, from a shelf or to one. Their rows and marks have moved, and their ids, listings
        and byte counts have not. That waits for `flush_indexes`, so that the reply need not: whatever looks must call
        it."""
        self.notices: list[tuple[str, Answer]] = []
        """What to tell clients unasked."""
        self.overdue: set[Table] = set()
        """Tables with more timers due than one slice handles. Calls about them wait in `caught_up`."""
        self.caught_up = WaitQueue()
        self.halted: set[Table] = set()
        """Tables that stay `overdue` while a router evicts from them, so that nobody sees or takes what must go."""
        self.locked: set[Table] = set()
        """Tables that stay `overdue` while a bulk change is made to them (`bulk.py`)."""
        self.turns = 0
        """How many fair shares have been served."""
        self.patched_bytes = 0
        """Of the rows that effects have patched, since the journal's cost last took them in."""
        self.next_alarm = inf
        self._alarms: SortedList[Alarm] = SortedList()
        self._alarm_count = 0

    def new_seqs(self, count: int) -> list[int]:
        first = int(self.now * SEQS_PER_SECOND)
        if first <= self.last_seq:
            first = self.last_seq + 1
        self.last_seq = first + count - 1
        return [first] if count == 1 else list(range(first, first + count))

    def new_seq(self) -> int:
        return self.new_seqs(1)[0]

    def due_after(self, delay: Delay) -> tuple[float | None, float | None]:
        """When a delay ends, unless it has ended: by the space's clock, and by the wall clock if that was given."""
        if not isinstance(delay, WallTime):
            return self.now + delay if delay else None, None
        left = delay.epoch_seconds - self.wall
        return (self.now + left, delay.epoch_seconds) if left > 0 else (None, None)

    def set_system_row(self, topic: str, key: str, value: object) -> None:
        """Store a durable fact, or with None delete it."""
        encoded = None if value is None else msgpack.encode(value)
        if (old := self.system_rows[topic].get(key)) == encoded:
            return
        if topic in self.on_system_row:
            self.on_system_row[topic](key, encoded)
        self.store_system_row(topic, key, encoded)
        self.undo_log.append((self.store_system_row, topic, key, old))
        self.effects.append(SetSystemRow(topic, key, encoded))

    def store_system_row(self, topic: str, key: str, encoded: bytes | None) -> None:
        """In memory only: the journal is not told."""
        notes = self.system_rows[topic]
        growth = _note_size(topic, key, encoded) - _note_size(topic, key, notes.get(key))
        self.system_bytes += growth
        self.memory.used += growth
        if encoded is None:
            notes.pop(key, None)
        else:
            notes[key] = encoded

    def wake(self, queue: WaitQueue) -> None:
        if queue.calls or queue.listeners:
            self.woken.add(queue)

    def wake_at(self, time: float, queue: WaitQueue) -> None:
        if queue.alarm is None or queue.alarm[0] <= self.now or time < queue.alarm[0]:
            self.disarm(queue.alarm)
            queue.alarm = self.arm(time, lambda: self.wake(queue))

    def flush_indexes(self) -> None:
        if self.lag is not None:
            table, source, target, run = self.lag
            self.lag = None
            table.flush_indexes(source, target, run)

    def settle(self) -> None:
        self.flush_indexes()
        while self.unsettled:
            self.unsettled.popitem()[0]()
            self.flush_indexes()

    def arm(self, time: float, action: Callable[[], None]) -> Alarm:
        self._alarm_count += 1
        alarm = (time, self._alarm_count, action)
        self._alarms.add(alarm)
        self.next_alarm = min(self.next_alarm, time)
        return alarm

    def disarm(self, alarm: Alarm | None) -> None:
        if alarm is not None:
            self._alarms.discard(alarm)
            self.next_alarm = self._alarms[0][0] if self._alarms else inf

    def ring_alarms(self) -> None:
        """Those that ringing arms for now wait for the next turn, so that a long job can go in slices."""
        for alarm in list(self._alarms.irange(maximum=(self.now, inf))):  # type: ignore[arg-type]
            if alarm in self._alarms:
                self.disarm(alarm)
                self.flush_indexes()
                alarm[2]()


def _note_size(topic: str, key: str, value: bytes | None) -> int:
    """A type's note stands for its table and its codecs too."""
    if value is None:
        return 0
    if topic == TYPE_TOPIC:
        return TYPE_BYTES + TYPE_BYTES_PER_NOTE_BYTE * len(value)
    return NOTE_OVERHEAD_BYTES + len(key) + len(value)
