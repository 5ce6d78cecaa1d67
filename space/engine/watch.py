"""Watchers collect events as entries change. A reply waits for its commit, so only committed ones are ever seen."""

from collections import deque
from collections.abc import Callable
from itertools import islice

from space.engine.core import Line
from space.engine.selection import Part, Selection
from space.engine.table import Run, Table, in_play
from space.wire import limits
from space.wire.errors import Lagged, SpaceError
from space.wire.results import Entries, Events, Marks

EVENTS_PER_REPLY = 2_000


class Watcher:
    def __init__(self, select: Callable[[], Selection]) -> None:
        self._select = select
        self._selection = select()
        self._catalog = self._selection.catalog
        self._parts: dict[Table, Part] = {}
        self._schemas: dict[str, bytes] = {}
        self._events: deque[tuple[str, str, int, bytes]] = deque()
        self._dropped = self._bytes = 0
        self._error: SpaceError | None = None
        self.line = Line()
        self._catalog.on_change[self._follow] = None
        self._follow()

    def observe(self, table: Table, old: Run | None, new: Run | None, gone: str) -> None:
        """`old` and `new` are the same entries before and after. `gone` names the event if they match no longer."""
        run = new or old
        assert run is not None
        before, after = self._matching(table, old, len(run.seqs)), self._matching(table, new, len(run.seqs))
        for seq, row, was, is_now in zip(run.seqs, run.rows, before, after):
            if was or is_now:
                kind = gone if not is_now else "changed" if old is not None and in_play(old.marks) else "written"
                self._events.append((kind, table.name, seq, row))
                self._bytes += len(row)
        if len(self._events) > limits.WATCH_BACKLOG_EVENTS or self._bytes > limits.WATCH_BACKLOG_BYTES:
            self.close(Lagged("this watcher fell too far behind; read the current entries, and watch again"))
        elif self._events:
            self._catalog.core.wake(self.line)

    def after(self, seen: int) -> Events | None:
        if self._error is not None:
            raise self._error.with_traceback(None)
        if not self._dropped <= seen <= self._dropped + len(self._events):
            raise Lagged("the events that this watcher asks for are gone; read the current entries, and watch again")
        for _ in range(seen - self._dropped):
            self._bytes -= len(self._events.popleft()[3])
        self._dropped = seen
        if not self._events:
            return None
        kinds, names, seqs, rows = map(list, zip(*islice(self._events, EVENTS_PER_REPLY)))
        return Events(kinds, Entries(names, seqs, rows, None, self._schemas or None))

    def close(self, error: SpaceError) -> None:
        self._error = error
        self._events.clear()
        self._catalog.on_change.pop(self._follow, None)
        self._catalog.core.wake(self.line)
        self._leave()

    def _matching(self, table: Table, run: Run | None, count: int) -> list[bool]:
        if run is None or not in_play(run.marks):
            return [False] * count
        test = self._parts[table].test
        return [True] * count if test is None else test(run.seqs, run.rows, run.records)

    def _follow(self) -> None:
        self._leave()
        try:
            self._selection = self._select()
        except SpaceError as error:
            self.close(Lagged(f"the watched type has been dropped or no longer fits the query: {error}"))
            return
        self._parts = {part.table: part for part in self._selection.readable}
        self._schemas = self._schemas | (self._selection.schemas or {})
        for table in self._parts:
            table.watchers.append(self)

    def _leave(self) -> None:
        for table in self._parts:
            table.watchers.remove(self)
        self._parts = {}


class StampedWatcher(Watcher):
    """Gives each event's time as its `Marks.place`, by which a router merges the events of all partitions."""

    def __init__(self, select: Callable[[], Selection]) -> None:
        super().__init__(select)
        self._stamps: deque[int] = deque()
        self._last_stamp = 0

    def observe(self, table: Table, old: Run | None, new: Run | None, gone: str) -> None:
        super().observe(table, old, new, gone)
        if (count := len(self._events) - len(self._stamps)) > 0:
            now = 0 if old is None else table.core.new_seq()
            for _, _, seq, _ in reversed(list(islice(reversed(self._events), count))):
                self._last_stamp = max(self._last_stamp, now or seq)
                self._stamps.append(self._last_stamp)

    def after(self, seen: int) -> Events | None:
        events = super().after(seen)
        while len(self._stamps) > len(self._events):
            self._stamps.popleft()
        if events is not None:
            events.entries.marks = [Marks(place=stamp) for stamp in islice(self._stamps, len(events.kinds))]
        return events
