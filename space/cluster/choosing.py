"""How a desk finds out which entries go next: the best of all partitions' heads, or the next of their lanes."""

import heapq
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain, repeat
from math import ceil, inf

from msgspec import msgpack, structs

from space.cluster.client import Client, answers_of
from space.cluster.merging import fair_share, has_groups, merge_order
from space.cluster.rations import Rations
from space.engine.heads import Account, Head, pack_keys, unpack_keys
from space.engine.selection import Selection
from space.index.keyed import Key
from space.wire import limits
from space.wire.peers import Heads, Lanes, Peek, Survey
from space.wire.results import spread

FEW_VALUES = 16
FIRST_DEPTH = 1024
"""How much to survey at first for a take without a limit."""

_decode_heads = msgpack.Decoder(Heads).decode
_decode_lanes = msgpack.Decoder(Lanes).decode


@dataclass
class Choice:
    """The entries to hand out, in order."""

    homes: list[int]
    seqs: list[int]
    accounts: list[tuple[Account, ...]] | None = None
    """Given if they were chosen among lanes. Then a partition must be told which they are, not just how many."""
    turns: list[tuple[Key, int]] = field(default_factory=list)
    """The `fair_by` value of each, and its turn."""
    held_back: set[Account] = field(default_factory=set)
    """The shared accounts that kept others from being chosen."""
    cut: bool = False
    """There are more, which would not fit into one reply."""


class Look:
    """One peek at each partition. It is as good as a later one for the calls that arrived before it was sent."""

    def __init__(self, client: Client, partitions: list[int], peek: Peek, in_full: bool = False) -> None:
        self.client = client
        self._partitions = partitions
        self._peek = peek
        self._depth = peek.limit if in_full else peek.limit and fair_share(peek.limit, len(partitions))
        self._pendings = client.ask_each(partitions, lambda: structs.replace(peek, limit=self._depth))

    async def best(self, selection: Selection, wanted: int | None) -> Choice:
        answers = zip(self._partitions, await answers_of(self._pendings))
        heads = {partition: _decode_heads(answer.packed) for partition, answer in answers if answer is not None}
        seqs = [some.seqs for some in heads.values()]
        keys = [spread(unpack_keys(some.keys), len(some.seqs)) for some in heads.values() if some.keys]
        order = merge_order(keys if len(keys) == len(seqs) else None, seqs, has_groups(selection))[:wanted]
        all_homes = list(chain.from_iterable(map(repeat, heads, map(len, seqs))))
        homes = list(map(all_homes.__getitem__, order))
        if self._depth is not None and self._depth < (wanted or inf) and self._depth in map(homes.count, heads):
            deeper = structs.replace(self._peek, limit=wanted)  # that partition may have more that are as good
            return await Look(self.client, self._partitions, deeper, in_full=True).best(selection, wanted)
        choice = Choice(homes, list(map(list(chain.from_iterable(seqs)).__getitem__, order)))
        if self._peek.purpose != "read" and any(some.sizes for some in heads.values()):
            sizes = [size for some in heads.values() for size in some.sizes or [0] * len(some.seqs)]
            fitting = bisect_right(list(accumulate(map(sizes.__getitem__, order))), limits.COMMIT_BYTES)
            choice = Choice(homes[:fitting], choice.seqs[:fitting], cut=fitting < len(homes))
        return choice


class _Shallow(Exception):
    """The partitions have not shown enough to tell which entry is next."""


class _Shown:
    """The partitions' answers to one survey."""

    def __init__(self, partitions: list[int], answers: list[Lanes]) -> None:
        self.clock = max(lanes.clock for lanes in answers)
        self.more_values = any(lanes.more_values for lanes in answers)
        self.turns: dict[Key, float] = {}
        self.sources: dict[Key, list[tuple[int, list[Head], bool]]] = {}
        self.allowed: dict[Account, float] = {}
        self.held_back: set[Account] = set()
        for partition, lanes in zip(partitions, answers):
            for (value, turn, more), heads in zip(unpack_keys(lanes.values), lanes.heads):
                self.turns[value] = min(turn, self.turns.get(value, turn), key=_seniority)
                self.sources.setdefault(value, []).append((partition, unpack_keys(heads), more))
            self.allowed.update(unpack_keys(lanes.allowed))
            self.held_back.update(unpack_keys(lanes.held_back))

    def next_values(self, count: int) -> list[Key]:
        def place(value: Key) -> tuple[float, Head]:
            return self.turns[value], min(heads[0] for _, heads, _ in self.sources[value])

        return heapq.nsmallest(count, self.turns, key=place)

    def choose(self, wanted: float, shared: dict[Account, float], fair: bool) -> Choice:
        """What one partition with all these entries would hand out."""
        allowed, values = self.allowed | shared, list(self.turns)
        queues = [heapq.merge(*(_placed(*source) for source in self.sources[value])) for value in values]
        waiting: list[tuple[float, tuple[Head, int] | None, int]] = [
            (self.turns[value], next(queues[at]), at) for at, value in enumerate(values)
        ]
        heapq.heapify(waiting)
        accounts_of: dict[int, tuple[Account, ...]] = {}
        choice, clock, room = Choice([], [], held_back=self.held_back), self.clock, limits.COMMIT_BYTES
        while len(accounts_of) < wanted:
            if self.more_values and (not waiting or waiting[0][0] > self.clock):
                raise _Shallow
            if not waiting:
                break
            turn, placed, at = heapq.heappop(waiting)
            if (placed := placed or next(queues[at], None)) is None:
                continue
            (_, seq, size, accounts, leader), partition = placed
            used_up = [account for account in accounts if allowed[account] <= 0]
            if used_up or (leader and leader not in accounts_of):
                choice.held_back.update(shared.keys() & used_up)
                if placed := next(queues[at], None):
                    heapq.heappush(waiting, (turn, placed, at))
                continue
            room -= size
            if room < 0:
                choice.cut = True
                break
            for account in accounts:
                allowed[account] -= 1
            accounts_of[seq] = accounts
            choice.homes.append(partition)
            if fair:
                turn = clock = clock + 1
                choice.turns.append((values[at], clock))
            heapq.heappush(waiting, (turn, None, at))
        choice.seqs, choice.accounts = list(accounts_of), list(accounts_of.values())
        return choice


def _seniority(turn: float) -> tuple[int, float]:
    """A value that is new to one partition gets half a turn there (`Dealer`). Its true turn is the older one."""
    return ceil(turn), turn % 1


def _placed(partition: int, heads: list[Head], more: bool) -> Iterator[tuple[Head, int]]:
    yield from zip(heads, repeat(partition))
    if more:
        raise _Shallow


async def next_in_lanes(
    client: Client, partitions: list[int], survey: Survey, selection: Selection, wanted: int | None, rations: Rations
) -> Choice:
    """Surveys ever more, until that settles it. Each account that is met is looked up, and prunes the next survey."""

    async def show(values: bytes | int) -> _Shown:
        allowed = pack_keys(list(rations.allowed.items()))
        pendings = client.ask_each(
            partitions, lambda: structs.replace(survey, values=values, depth=depth, allowed=allowed)
        )
        return _Shown(partitions, [_decode_lanes(answer.packed) for answer in await answers_of(pendings)])

    fair, most = selection.query.fair_by is not None, inf if wanted is None else wanted
    for rule in selection.regulators:
        if not rule.columns and all(part.table in rule.tables for part in selection.parts):
            most = min(most, rations.allowed.get((rule.name, None), inf))
    size = max(1, int(FIRST_DEPTH if most == inf else most))
    breadth, depth = max(size, FEW_VALUES), fair_share(size, len(partitions) * (FEW_VALUES if fair else 1))
    while True:
        shown = await show(breadth)
        if shown.more_values:  # a value that is next in one partition may have its best entry in another
            held_back, shown = shown.held_back, await show(pack_keys(shown.next_values(breadth)))
            shown.more_values, shown.held_back = True, shown.held_back | held_back
        await rations.learn(shown.allowed)
        try:
            return shown.choose(most, rations.allowed, fair)
        except _Shallow:
            breadth, depth = 2 * breadth, 4 * depth


def spent_on(choice: Choice, handed: list[int], rations: Rations) -> Counter[Account]:
    if choice.accounts is None:
        return Counter(dict.fromkeys(rations.keyless, len(handed)))
    accounts_of = dict(zip(choice.seqs, choice.accounts))
    return Counter(chain.from_iterable(accounts_of.get(seq, ()) for seq in handed))
