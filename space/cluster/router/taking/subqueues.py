"""How a desk chooses among the lanes of all partitions (`engine/queueing/fair_queue.py`): for `fair_by`, and rules
with `per=`."""

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import chain, repeat
from math import ceil, inf

from msgspec import msgpack, structs

from space.cluster.coordinator.permits import Permits
from space.cluster.participant.heads import Account, Head, pack_keys, unpack_keys
from space.cluster.router.merging import fair_share
from space.cluster.router.session import Client, answers_of
from space.cluster.router.taking.head_cache import Choice, enough_bytes
from space.engine.planning.selection import Selection
from space.index.keyed import Key
from space.wire.coordination import Subqueues, Survey

FEW_VALUES = 16
FIRST_DEPTH = 1024
"""How much to survey at first for a take without a limit."""

_decode_subqueues = msgpack.Decoder(Subqueues).decode


class _Shallow(Exception):
    """The partitions have not shown enough to tell which entry is next."""


class _Shown:
    """The partitions' answers to one survey."""

    def __init__(self, partitions: list[int], answers: list[Subqueues]) -> None:
        self.clock = max(subqueues.clock for subqueues in answers)
        self.more_values = any(subqueues.more_values for subqueues in answers)
        self.turns: dict[Key, float] = {}
        self.sources: dict[Key, list[tuple[int, list[Head], bool]]] = {}
        self.allowed: dict[Account, float] = {}
        self.held_back: set[Account] = set()
        for partition, subqueues in zip(partitions, answers):
            for (value, turn, more), heads in zip(unpack_keys(subqueues.values), subqueues.heads):
                self.turns[value] = min(turn, self.turns.get(value, turn), key=_seniority)
                self.sources.setdefault(value, []).append((partition, unpack_keys(heads), more))
            self.allowed.update(unpack_keys(subqueues.allowed))
            self.held_back.update(unpack_keys(subqueues.held_back))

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
        choice, clock, room = Choice([], [], held_back=self.held_back), self.clock, enough_bytes()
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
            if room < 0:
                choice.cut = True
                break
            room -= size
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
    """A value that is new to one partition gets half a turn there (`FairQueue`). Its true turn is the older one."""
    return ceil(turn), turn % 1


def _placed(partition: int, heads: list[Head], more: bool) -> Iterator[tuple[Head, int]]:
    yield from zip(heads, repeat(partition))
    if more:
        raise _Shallow


async def next_in_subqueues(
    client: Client, partitions: list[int], survey: Survey, selection: Selection, wanted: int | None, permits: Permits
) -> Choice:
    """Surveys ever more, until that settles it. Each account that is met is looked up, and prunes the next survey."""

    async def show(values: bytes | int, in_full: bool = False) -> _Shown:
        """`in_full`: with nothing hidden that a hold which had ended by now has freed."""
        allowed, blocked = pack_keys(list(permits.allowed.items())), permits.blocked
        asked = structs.replace(survey, values=values, depth=depth, allowed=allowed, news=blocked and blocked.news())
        pendings = client.ask_each(partitions, lambda: structs.replace(asked))
        answers = [_decode_subqueues(answer.packed) for answer in await answers_of(pendings)]
        if blocked and blocked.hear([subqueues.released for subqueues in answers]) and in_full:
            return await show(values)
        return _Shown(partitions, answers)

    fair, most = selection.query.fair_by is not None, inf if wanted is None else wanted
    for rule in selection.limiters:
        if not rule.columns and all(part.table in rule.tables for part in selection.parts):
            most = min(most, permits.allowed.get((rule.name, None), inf))
    size = max(1, int(FIRST_DEPTH if most == inf else most))
    breadth, depth = max(size, FEW_VALUES), fair_share(size, len(partitions) * (FEW_VALUES if fair else 1))
    first = True
    while True:
        shown, first = await show(breadth, in_full=first), False
        if shown.more_values:  # a value that is next in one partition may have its best entry in another
            held_back, shown = shown.held_back, await show(pack_keys(shown.next_values(breadth)))
            shown.more_values, shown.held_back = True, shown.held_back | held_back
        await permits.learn(shown.allowed)
        try:
            return shown.choose(most, permits.allowed, fair)
        except _Shallow:
            breadth, depth = 2 * breadth, 4 * depth


def spent_on(choice: Choice, handed: list[int], permits: Permits) -> Counter[Account]:
    if choice.accounts is None:
        return Counter(dict.fromkeys(permits.keyless, len(handed)))
    accounts_of = dict(zip(choice.seqs, choice.accounts))
    return Counter(chain.from_iterable(accounts_of.get(seq, ()) for seq in handed))
