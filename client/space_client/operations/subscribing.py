"""Subscriptions, apart from how their claims are waited for."""

import weakref
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

from msgspec import structs

from space.wire import limits
from space.wire.commands import Collect, Cursor, Subscribe, Unsubscribe, is_after
from space.wire.errors import HoldLost, QueryError
from space.wire.frames import decode_query, encode
from space_client.operations import arguments
from space_client.operations.arguments import Duration, seconds
from space_client.operations.calling import ask
from space_client.operations.claims import BaseClaim
from space_client.operations.feeds import BaseFeed
from space_client.operations.queries import ABSENT, query_for
from space_client.operations.rows import UNREADABLE, meta_of, to_entries, types_of
from space_client.transport.calls import Operation

C = TypeVar("C", bound=BaseClaim[Any])


class BaseSubscription(BaseFeed[C]):
    def __init__(self, space: Any, make: Callable[..., C], source: Any, member: str, depth: int, sticky: bool) -> None:
        query, self._kind = query_for(source, ABSENT, ())
        decoded = decode_query(query)
        if isinstance(decoded.target, str) and set(decoded.target) & set("*?["):
            query = encode(structs.replace(decoded, pattern=True))
        depth, member = arguments.count(depth, "depth") or 0, arguments.text(member, "member")
        if not 1 <= depth <= limits.SUBSCRIPTION_DEPTH:
            raise QueryError(f"depth must be at least 1 and at most {limits.SUBSCRIPTION_DEPTH:,}")
        if len(member) > limits.NAME_CHARS:
            raise QueryError(f"a member's name has at most {limits.NAME_CHARS} characters")
        self._terms = Subscribe(0, query, member, depth, bool(sticky))
        self._space = space
        self._make = make
        self._claims: deque[C] = deque()
        self._collected = [0]
        self._unreadable: list[int] = []
        self._leaving: Unsubscribe | None = None
        """Kept up to date with the last claim given out: those after it go back to the others."""

    def _open(self) -> Operation[None]:
        subscribed = yield from ask(structs.replace(self._terms), (self._kind,))
        if self._leaving is not None:
            self._leave.detach()
        self._collected = [0] * subscribed.partitions
        self._leaving = Unsubscribe(0, subscribed.id, list(self._collected))
        self._leave: weakref.finalize[Any, Any] = weakref.finalize(
            self, self._space._connection.post_soon, self._leaving
        )
        self._leave.atexit = False
        if self._closed:
            self._leave()

    def _next(self, timeout: Duration | None) -> Operation[C | None]:
        began = monotonic()
        wait = timeout = seconds(timeout, "timeout")
        while not self._closed:
            assert self._leaving is not None
            if self._claims:
                claim = self._claims.popleft()
                _advance(self._leaving.after, claim._meta.hold)
                if claim.lost:
                    continue
                return claim
            command = Collect(0, self._leaving.subscription, list(self._collected), self._unreadable, wait)
            try:
                answer = yield from ask(command, (self._kind,))
            except HoldLost:  # Away for so long that the others took over: join again.
                if not self._closed:
                    yield from self._open()
                continue
            if answer is None:
                break
            entries, self._unreadable = to_entries(answer, self._kind)
            for entry, name, seq, meta in zip(entries, types_of(answer), answer.seqs, meta_of(answer)):
                if is_after(meta.hold, self._collected):  # Otherwise another consumer has had the same answer.
                    _advance(self._collected, meta.hold)
                    if entry is not UNREADABLE:
                        self._claims.append(self._make(self._space, entry, name, seq, meta, answer.skew))
            wait = timeout and max(0.0, timeout - (monotonic() - began))
        return None

    def _close(self) -> None:
        self._closed = True
        if self._leaving is not None and self._leave.detach():
            self._space._connection.post(self._leaving)


def _advance(cursor: Cursor, hold: int) -> None:
    cursor[hold % len(cursor)] = hold
