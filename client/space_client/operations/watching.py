"""Watches, apart from how their events are waited for."""

import weakref
from collections import deque
from dataclasses import dataclass
from time import monotonic
from typing import Any, Generic, Literal

from space.wire import commands
from space.wire.commands import Poll, Unwatch
from space.wire.errors import SpaceError
from space_client.operations.arguments import Duration, seconds
from space_client.operations.calling import ask
from space_client.operations.feeds import BaseFeed
from space_client.operations.queries import E, query_for
from space_client.operations.rows import UNREADABLE, to_entries
from space_client.transport.calls import Operation


@dataclass(frozen=True, slots=True)
class Event(Generic[E]):
    kind: Literal["written", "changed", "taken", "expired", "unmatched"]
    entry: E


class BaseWatch(BaseFeed[Event[E]]):
    def __init__(self, space: Any, source: Any, where: Any, params: tuple[Any, ...]) -> None:
        self._space = space
        self._query, self._kind = query_for(source, where, params)
        self._events: deque[Event[E]] = deque()
        self._id: int | None = None
        self._seen = 0

    def _open(self) -> Operation[None]:
        self._id = watch = yield from ask(commands.Watch(0, self._query), (self._kind,))
        self._forget = weakref.finalize(self, self._space._connection.post_soon, Unwatch(0, watch))
        self._forget.atexit = False
        if self._closed:
            self._forget()

    def _next(self, timeout: Duration | None) -> Operation[Event[E] | None]:
        began = monotonic()
        wait = timeout = seconds(timeout, "timeout")
        while not self._events and not self._closed:
            assert self._id is not None
            seen = self._seen
            try:
                answer = yield from ask(Poll(0, self._id, seen, wait))
            except SpaceError:
                if self._closed:
                    break
                raise
            if answer is None:
                break
            if seen == self._seen:  # Otherwise another consumer of this watch has had the same answer.
                entries, _ = to_entries(answer.entries, self._kind)
                events = [Event(kind, entry) for kind, entry in zip(answer.kinds, entries) if entry is not UNREADABLE]
                self._seen += len(answer.kinds)
                self._events += events
            wait = timeout and max(0.0, timeout - (monotonic() - began))
        return self._events.popleft() if self._events and not self._closed else None

    def _close(self) -> None:
        self._closed = True
        if self._id is not None and self._forget.detach():
            self._space._connection.post(Unwatch(0, self._id))
