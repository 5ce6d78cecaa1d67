"""Lets one router at a time do a piece of work, so that none undoes another's. It is tokens that keep it safe."""

from space.engine.core import Line, Wait
from space.engine.session import Session
from space.engine.state import Space
from space.wire.turns import EndTurn, TakeTurn

TURN_CHECK_SECONDS = 0.05
TURN_SECONDS = 10.0
"""After this long, a router that has not ended its turn is taken for stuck."""


class Turns:
    def __init__(self) -> None:
        self._taken: dict[bytes, tuple[Session, float]] = {}
        self._ended = Line()

    def take(self, space: Space, session: Session, command: TakeTurn) -> None:
        core = space.core
        self._taken = {work: turn for work, turn in self._taken.items() if turn[0].connected and turn[1] > core.now}
        if command.work in self._taken:
            core.wake_at(core.now + TURN_CHECK_SECONDS, self._ended)
            raise Wait(self._ended)
        self._taken[command.work] = session, core.now + TURN_SECONDS

    def end(self, space: Space, session: Session, command: EndTurn) -> None:
        if (turn := self._taken.get(command.work)) and turn[0] is session:
            del self._taken[command.work]
            space.core.wake(self._ended)
