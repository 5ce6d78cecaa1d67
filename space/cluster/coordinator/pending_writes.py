"""The room that a capacity has, the room that a write may need, and the queue of the writes that wait for some."""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import suppress

from space.cluster.placement import Placement
from space.cluster.router.asking import Pending
from space.cluster.router.sessions.client import ClientSession
from space.wire.commands import Batch, Command, Finish, Write
from space.wire.coordination import Usage
from space.wire.errors import SpaceError
from space.wire.peers import CommitAndForward, FinishAndForward
from space.wire.traits import batches_in

Writes = dict[int, list[Batch]]
"""Writes that are all or nothing, by the partition that they belong in."""
Room = dict[str, int]
"""A number of entries, by the name of a capacity."""


class Capacity:
    """A capacity, as counted in all partitions. They differ on the rule only while it is being changed."""

    def __init__(self, usage: dict[int, Usage], partitions: int) -> None:
        counts = usage.values()
        self.usage = usage
        self.agreed = len(counts) == partitions and len({(one.capacity, one.evicts) for one in counts}) == 1
        self.evicts = all(one.evicts for one in counts)
        self.spare = min(one.capacity for one in counts) - sum(one.entries for one in counts)
        self.free = self.spare + sum(one.ready for one in counts if self.evicts)
        overfull = self.evicts and any(one.overfull for one in counts)
        self.excess = min(-self.spare, self.free - self.spare) if overfull else 0

    def taken_in(self, partition: int) -> int:
        """The room that no write can have there."""
        here = self.usage.get(partition)
        return 0 if here is None else here.entries - here.ready * here.evicts


class PendingWrite:
    """A call that writes, from when the router sends it until it has its answer."""

    def __init__(self, client: ClientSession, home: int, command: Command) -> None:
        self.client = client
        self.home = home
        self.command = command
        self.answer: Pending = client.loop.create_future()
        self.forwards = not isinstance(command, Write | Finish)
        if isinstance(command, CommitAndForward):
            self.forwards = bool(command.elsewhere) or command.number in client.resent
        self.writes: list[Writes] = []
        """The writes of each of the call's endings, or else of the whole call."""
        self.lineages: dict[int | str, tuple[str, ...]] = {}
        """For each target of its writes, the types whose capacities count it."""
        self.arrival = 0
        self.demand: Hashable = ()
        """Equal for the calls that need the same room if all their entries are new."""
        self.refused_with: tuple[tuple[str, int], ...] | None = None
        """The call is not worth trying again until there is more room than this."""

    def place(self, placement: Placement, staged: list[Batch]) -> None:
        """Work out where the writes go. Raises if a type has been dropped; any other fault is for the home to find."""
        command = self.command
        if isinstance(command, CommitAndForward):
            self.writes = [{self.home: staged} | {one: part.batches for one, part in command.elsewhere.items()}]
        elif isinstance(command, Finish | FinishAndForward):
            self.writes = [self._split(placement, ending.writes or []) for ending in command.endings]
        else:
            self.writes = [self._split(placement, batches_in(command))]
        for target in {batch.target for batch in _flat(self.writes)}:
            schema = placement.catalog.table(target).schema
            self.lineages[target] = (schema.name, *schema.bases)
        rows = Counter[Hashable]()
        for batch in _flat(self.writes):
            rows[self.lineages[batch.target], bool(batch.delay)] += len(batch.rows)
        self.demand = frozenset(rows.items())

    def _split(self, placement: Placement, batches: list[Batch]) -> Writes:
        with suppress(SpaceError):
            return {partition: share.batches for partition, share in placement.split(batches).items()}
        return {self.home: batches}

    def most_room(self, capacities: dict[str, Capacity], writes: Writes | None = None) -> Room:
        """The room that all the call's writes, or these, take if every entry is new."""
        room = Counter[str]()
        for batch in _flat(self.writes if writes is None else [writes]):
            for name in capacities.keys() & self.lineages[batch.target]:
                room[name] += len(batch.rows) if batch.delay or not capacities[name].evicts else 0
        return dict(room)

    def forwarded(self) -> list[Writes]:
        return [{partition: some[partition] for partition in some.keys() - {self.home}} for some in self.writes]


Queues = dict[Hashable, OrderedDict[PendingWrite, None]]


class WaitingWrites:
    """The writes that wait for room, in queues of equal ones, so that finding those that fit does not look at each."""

    def __init__(self) -> None:
        self.arrivals = 0
        self.expired: dict[PendingWrite, None] = {}
        """The writes that will not wait for room any longer."""
        self._by_demand: Queues = {}
        self._by_refusal: Queues = {}

    def __bool__(self) -> bool:
        return bool(self._by_demand)

    def __iter__(self) -> Iterator[PendingWrite]:
        return iter([pending for queue in self._by_demand.values() for pending in queue])

    def add(self, pending: PendingWrite) -> None:
        pending.arrival = self.arrivals = self.arrivals + 1
        self._by_demand.setdefault(pending.demand, OrderedDict())[pending] = None
        self._by_refusal.setdefault(None, OrderedDict())[pending] = None

    def discard(self, pending: PendingWrite) -> None:
        self.expired.pop(pending, None)
        _leave(self._by_demand, pending.demand, pending)
        _leave(self._by_refusal, pending.refused_with, pending)

    def refused(self, pending: PendingWrite, room: Room | None) -> None:
        """Note that a write did not fit into this room. With None, it is worth trying in any."""
        if _leave(self._by_refusal, pending.refused_with, pending):
            pending.refused_with = None if room is None else tuple(room.items())
            self._by_refusal.setdefault(pending.refused_with, OrderedDict())[pending] = None

    def one_of_each(self, last: int) -> list[PendingWrite]:
        """The first of each demand. Here and below, only the writes up to the arrival `last` count."""
        return [first for queue in self._by_demand.values() if (first := next(iter(queue))).arrival <= last]

    def sure_to_fit(self, capacities: dict[str, Capacity], last: int) -> list[PendingWrite]:
        """The writes that fit all at once even if every entry is new, the earliest first."""
        free, sure = {name: capacity.free for name, capacity in capacities.items()}, []
        heap = [((first := next(rest)).arrival, first, rest) for rest in map(iter, self._by_demand.values())]
        heapq.heapify(heap)
        while heap and heap[0][0] <= last:
            _, pending, rest = heapq.heappop(heap)
            room = pending.most_room(capacities)
            if all(count <= free[name] for name, count in room.items()):
                free.update({name: free[name] - count for name, count in room.items()})
                sure.append(pending)
                if behind := next(rest, None):
                    heapq.heappush(heap, (behind.arrival, behind, rest))
        return sure

    def worth_trying(self, capacities: dict[str, Capacity], last: int) -> PendingWrite | None:
        """The earliest write that has not been refused with as much room as there is now."""
        hopeful = [
            first
            for queue in self._by_refusal.values()
            if (first := next(iter(queue))).arrival <= last
            if first.refused_with is None
            or any(name in capacities and capacities[name].free > room for name, room in first.refused_with)
        ]
        return min(hopeful, key=lambda pending: pending.arrival, default=None)


def _leave(queues: Queues, key: Hashable, pending: PendingWrite) -> bool:
    if pending not in queues.get(key, ()):
        return False
    del queues[key][pending]
    if not queues[key]:
        del queues[key]
    return True


def _flat(writes: list[Writes]) -> list[Batch]:
    return [batch for some in writes for batches in some.values() for batch in batches]
