"""Lets one router at a time do a piece of work, so that none undoes another's. It is tokens that keep it safe."""

from collections.abc import Collection, Hashable

from space.engine.runtime.core import Core, Wait, WaitQueue
from space.engine.session import Session
from space.engine.state import Space
from space.wire.coordination import EndTurn, TakeTurn

TURN_CHECK_SECONDS = 0.05
TURN_SECONDS = 10.0
"""After this long, a router that has not ended its turn is taken for stuck."""

Holder = tuple[Session, Hashable]
"""A router's conversation, and which of that router's jobs it is."""


class Turns:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._taken: dict[Hashable, tuple[Holder, float]] = {}
        self._ended = WaitQueue()

    def acquire(self, works: Collection[Hashable], holder: Holder) -> None:
        """All at once, or it raises `Wait`. Their holder may ask again."""
        core = self._core
        self._taken = {work: turn for work, turn in self._taken.items() if turn[0][0].connected and turn[1] > core.now}
        if any(work in self._taken and self._taken[work][0] != holder for work in works):
            core.wake_at(core.now + TURN_CHECK_SECONDS, self._ended)
            raise Wait(self._ended)
        self._taken.update(dict.fromkeys(works, (holder, core.now + TURN_SECONDS)))

    def release(self, holder: Holder) -> list[Hashable]:
        """Gives the works that were still its own."""
        works = [work for work, (other, _) in self._taken.items() if other == holder]
        for work in works:
            del self._taken[work]
        self._core.wake(self._ended)
        return works

    def take(self, space: Space, session: Session, command: TakeTurn) -> None:
        self.acquire([command.work], (session, command.work))

    def end(self, space: Space, session: Session, command: EndTurn) -> None:
        self.release((session, command.work))
