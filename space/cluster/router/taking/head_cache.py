"""What a desk knows of the partitions' heads, and which of them are the best.

On one machine the knowledge lasts from round to round, for as long as a partition's gauge shows no change but the
desk's own takes (`cluster/participant/version_counters.py`). A take then costs the same however many partitions there
are: only those that
have changed are asked again. In a cluster, every round asks them all.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, repeat
from math import inf
from time import monotonic

from msgspec import msgpack, structs

from space.cluster.participant.heads import Account, unpack_keys
from space.cluster.participant.version_counters import COUNTERS, WRAP
from space.cluster.router.merging import fair_share, has_groups, merge_order
from space.cluster.router.session import Client, answers_of
from space.cluster.router.taking.throttled import BlockedAccounts
from space.cluster.router.upstream import Pending
from space.engine.planning.selection import Selection
from space.index.keyed import Key
from space.wire import limits
from space.wire.coordination import FencingToken, Heads, Peek
from space.wire.results import spread

DEEPEST = 2048
"""How far ahead to peek, at most, in a partition whose heads have lasted until they were used up."""

_decode_heads = msgpack.Decoder(Heads).decode


def enough_bytes() -> int:
    """A round ends with the entry that passes this. A partition that has cut its heads short has shown more than
    this, so none of them is overtaken; and an SDK that gets more than this calls again."""
    return limits.DEQUEUE_BYTES - limits.ENTRY_BYTES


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
    warrant: FencingToken | None = None
    """Of the `Permits` under which it was made."""
    cut: bool = False
    """There are more, which would not fit into one reply."""


class _Shown:
    """One partition's heads, less those that the desk has taken since."""

    def __init__(self, heads: Heads, depth: int | None, asked_at: float) -> None:
        self.seqs, self.sizes, self.stamp = heads.seqs, heads.sizes, heads.stamp
        self.keys = spread(unpack_keys(heads.keys), len(heads.seqs)) if heads.keys else []
        self.depth = len(heads.seqs)
        self.more = self.depth == depth
        self.until = asked_at + heads.stamp.seconds if heads.stamp else -inf

    def lacks(self, count: int | None) -> bool:
        return self.more and (count is None or len(self.seqs) < count)


class HeadCache:
    def __init__(self, partitions: list[int], counters: Sequence[int] | None) -> None:
        """`counters` are those of all partitions, if they are on this machine."""
        self.partitions = partitions
        self.counters = counters
        self.crowd, self.crowd_until = 0, 0.0
        """How many calls the desk expects for its next round, and how long it is worth waiting for them."""
        self.blocked = BlockedAccounts()
        self._shown: dict[int, _Shown] = {}
        self._asked: dict[int, tuple[Pending, int | None]] = {}
        self._asked_at = 0.0

    def look(self, client: Client, peek: Peek) -> None:
        """What this finds is as good as anything later for the calls that have arrived by now."""
        self._asked, self._asked_at = {}, monotonic()
        each = peek.limit and fair_share(peek.limit, len(self.partitions))
        for partition in self.partitions:
            if (shown := self._shown.get(partition)) is None or not self._stands(partition, shown):
                self._ask(client, peek, partition, each)
            elif shown.lacks(each):
                self._ask(client, peek, partition, each and max(each, min(4 * shown.depth, DEEPEST)))

    def _stands(self, partition: int, shown: _Shown) -> bool:
        if self.counters is None or shown.stamp is None or self._asked_at >= shown.until:
            return False
        return self.counters[partition * COUNTERS + shown.stamp.gauge] == shown.stamp.reading

    def _ask(self, client: Client, peek: Peek, partition: int, depth: int | None) -> None:
        self.forget(partition)
        self._asked[partition] = client.ask(partition, structs.replace(peek, limit=depth)), depth

    async def best(self, client: Client, peek: Peek, selection: Selection) -> Choice:
        """After `look`."""
        wanted = peek.limit
        each = wanted and fair_share(wanted, len(self.partitions))
        while True:
            await self._receive()
            choice = self._merge(each, wanted, selection, fit=peek.purpose != "read")
            # A partition that has given all that it was asked for may have more that are as good.
            short = [
                partition
                for partition, shown in self._shown.items()
                if (shown.more or len(shown.seqs) > (each or inf))
                and choice.homes.count(partition) == min(len(shown.seqs), each or inf) < (wanted or inf)
            ]
            if not short:
                return choice
            each = wanted
            for partition in short:
                if self._shown[partition].lacks(wanted):
                    self._ask(client, peek, partition, wanted)

    async def _receive(self) -> None:
        asked, self._asked = self._asked, {}
        answers = await answers_of(pending for pending, _ in asked.values())
        for (partition, (_, depth)), answer in zip(asked.items(), answers):
            self._shown[partition] = _Shown(_decode_heads(answer.packed), depth, self._asked_at)

    def _merge(self, each: int | None, wanted: int | None, selection: Selection, fit: bool) -> Choice:
        heads = {partition: shown for partition, shown in self._shown.items() if shown.seqs}
        seqs, keys = [one.seqs[:each] for one in heads.values()], [one.keys[:each] for one in heads.values()]
        order = merge_order(keys if all(keys) else None, seqs, has_groups(selection))[:wanted]
        cut = False
        if fit and any(one.sizes for one in heads.values()):
            sizes = [size for one in heads.values() for size in (one.sizes or [0] * len(one.seqs))[:each]]
            fitting = 1 + bisect_right(list(accumulate(map(sizes.__getitem__, order))), enough_bytes())
            order, cut = order[:fitting], fitting < len(order)
        all_homes = list(chain.from_iterable(map(repeat, heads, map(len, seqs))))
        all_seqs = list(chain.from_iterable(seqs))
        return Choice(list(map(all_homes.__getitem__, order)), list(map(all_seqs.__getitem__, order)), cut=cut)

    def took(self, homes: list[int]) -> None:
        """Each of these partitions has handed out its first head, once for each time that it is named."""
        for partition in set(homes):
            if (shown := self._shown.get(partition)) is not None and shown.stamp is not None:
                count = homes.count(partition)
                del shown.seqs[:count], shown.keys[:count]
                shown.stamp.reading = (shown.stamp.reading + count) % WRAP

    def forget(self, partition: int) -> None:
        self._shown.pop(partition, None)
