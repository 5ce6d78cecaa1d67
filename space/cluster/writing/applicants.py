"""The two sides of an usher's sums: the room that a capacity has, and the room that a write may need."""

from collections import Counter
from contextlib import suppress

from space.cluster.client import Client
from space.cluster.upstream import Pending
from space.engine.placement import Placement
from space.engine.quotas import batches_in
from space.wire.commands import Batch, Command, Finish, Write
from space.wire.errors import SpaceError
from space.wire.peers import Conclude, Settle
from space.wire.turns import Headcount

Writes = dict[int, list[Batch]]
"""Writes that are all or nothing, by the partition that they belong in."""
Room = dict[str, int]
"""By the name of a capacity."""


class Capacity:
    """One capacity, as a census has found it. The partitions differ on the rule only while it is being changed."""

    def __init__(self, headcounts: dict[int, Headcount], partitions: int) -> None:
        counts = headcounts.values()
        self.headcounts = headcounts
        self.agreed = len(counts) == partitions and len({(one.capacity, one.evicts) for one in counts}) == 1
        self.evicts = all(one.evicts for one in counts)
        self.spare = min(one.capacity for one in counts) - sum(one.entries for one in counts)
        self.free = self.spare + sum(one.ready for one in counts if self.evicts)
        overfull = self.evicts and any(one.overfull for one in counts)
        self.excess = min(-self.spare, self.free - self.spare) if overfull else 0

    def taken_in(self, partition: int) -> int:
        """The room that no write can have there."""
        headcount = self.headcounts.get(partition)
        return 0 if headcount is None else headcount.entries - headcount.ready * headcount.evicts


class Applicant:
    def __init__(self, client: Client, home: int, command: Command) -> None:
        self.client = client
        self.home = home
        self.command = command
        self.answer: Pending = client.loop.create_future()
        self.forwards = not isinstance(command, Write | Finish)
        if isinstance(command, Conclude):
            self.forwards = bool(command.elsewhere) or command.number in client.resent
        self.expired = True
        """It will not wait for room."""
        self.writes: list[Writes] = []
        """One for each of its endings, or else for the whole call."""
        self.lineages: dict[int | str, tuple[str, ...]] = {}
        """For each target of its writes, the types whose capacities count it."""
        self.refused_with: Room | None = None
        """It is not worth trying again until there is more room than this."""

    def place(self, placement: Placement, staged: list[Batch]) -> None:
        """Raises if a type has been dropped. Whatever else is wrong with its writes is for its home to say."""
        command = self.command
        if isinstance(command, Conclude):
            self.writes = [{self.home: staged} | {one: part.batches for one, part in command.elsewhere.items()}]
        elif isinstance(command, Finish | Settle):
            self.writes = [self._split(placement, ending.writes or []) for ending in command.endings]
        else:
            self.writes = [self._split(placement, batches_in(command))]
        for target in {batch.target for batch in _flat(self.writes)}:
            schema = placement.catalog.table(target).schema
            self.lineages[target] = (schema.name, *schema.bases)

    def _split(self, placement: Placement, batches: list[Batch]) -> Writes:
        with suppress(SpaceError):
            return {partition: share.batches for partition, share in placement.split(batches).items()}
        return {self.home: batches}

    def most_room(self, capacities: dict[str, Capacity], writes: Writes | None = None) -> Room:
        """What all its writes, or these, take if every entry is new."""
        room = Counter[str]()
        for batch in _flat(self.writes if writes is None else [writes]):
            for name in capacities.keys() & self.lineages[batch.target]:
                room[name] += len(batch.rows) if batch.delay or not capacities[name].evicts else 0
        return dict(room)

    def forwarded(self) -> list[Writes]:
        return [{partition: some[partition] for partition in some.keys() - {self.home}} for some in self.writes]


def _flat(writes: list[Writes]) -> list[Batch]:
    return [batch for some in writes for batches in some.values() for batch in batches]
