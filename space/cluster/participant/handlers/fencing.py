"""Makes a partition hand out entries under a shared `rate` or `concurrency` only on an order that was counted for.

The order's fencing token must name the rules that the partition has itself, and the partition's epoch. The partition
also applies those rules to its own entries, which never binds before the whole space's count does.
"""

from collections.abc import Callable, Collection
from typing import Any

from space.cluster.participant.heads import unpack_keys
from space.cluster.participant.throttled import BlockLists
from space.cluster.placement import Placement
from space.engine.planning.selection import Selection
from space.engine.session import Session
from space.engine.state import Handler, Space
from space.engine.storage.limiter import Limiter, Rules
from space.engine.storage.table import Table
from space.wire.commands import Claim, Take
from space.wire.coordination import CountHolds, FencingToken, InstallEpoch, Limits
from space.wire.errors import Misrouted
from space.wire.results import Answer


def limits_of(rules: Rules) -> Limits:
    return rules.rate, rules.concurrency, rules.per


class Fence:
    """A partition's epoch, and the rules that it may not keep alone."""

    def __init__(self, space: Space, placement: Placement) -> None:
        self.block_lists = BlockLists(space.core)
        self._placement = placement
        self._epoch = 0
        self._shared: dict[str, Limiter] = {}
        space.catalog.on_change[lambda: self._adopt_rules(space.catalog.changed)] = None
        self._adopt_rules(space.catalog.tables.values())

    def _adopt_rules(self, tables: Collection[Table]) -> None:
        self.block_lists.forget()
        self._shared = {name: one for name, one in self._shared.items() if one in one.tables[0].limiters}
        for limiter in {one for table in tables for one in table.limiters}:
            self._shared.pop(limiter.name, None)
            if self._placement.is_shared(limiter):
                self._shared[limiter.name] = limiter
                limiter.watch_releases(self.block_lists.released)

    def install(self, space: Space, session: Session, command: InstallEpoch) -> None:
        self._epoch = command.epoch

    def admits(self, epoch: int) -> bool:
        """Epoch 0 is that of a command which rests on no count."""
        return epoch in (0, self._epoch)

    def obeys(self, selection: Selection, token: FencingToken | None) -> bool:
        """Whether an order with this token may hand out the selection's entries."""
        limits, epoch = ({}, 0) if token is None else (token.limits, token.epoch)
        shared = (one for one in selection.limiters if one.name in self._shared)
        return self.admits(epoch) and all(limits.get(one.name) == limits_of(one.rules) for one in shared)

    def guarding(self, handler: Callable[..., Any]) -> Handler:
        """Have a plain take or claim, which has no token, refuse the entries of a shared rule."""

        def guarded(space: Space, session: Session, command: Take | Claim, *more: Any) -> Any:
            if self._shared and command.limit != 0 and not self.obeys(space.select(session, command.query), None):
                raise Misrouted("the type has just been given a rate or concurrency that covers several partitions")
            return handler(space, session, command, *more)

        return guarded

    def count_holds(self, space: Space, session: Session, command: CountHolds) -> Answer:
        if not self.admits(command.epoch):
            return None
        shared, accounts = self._shared, unpack_keys(command.accounts)
        return command.reply([shared[name].held(key) if name in shared else 0 for name, key in accounts])
