"""The calls that queue at a desk, and how they get the entries that it has chosen."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate, islice
from typing import Any

from msgspec import structs

from space.cluster.router.allowance import Allowance
from space.cluster.router.catalog_cache import CatalogCache
from space.cluster.router.merging import found, gathered, merged, order_of
from space.cluster.router.session import Client
from space.cluster.router.taking.head_cache import Choice
from space.cluster.router.upstream import Asking, Pending, Tray, failed_with
from space.engine.session import waiting_size
from space.wire.commands import Command, Read
from space.wire.coordination import Pick
from space.wire.errors import Misrouted
from space.wire.results import Entries, Failure, Reply

PARTY_BYTES = 6000
"""With the desk that it may have to itself."""


class RequestBatch:
    """Calls of one client that arrived together, with one query, limit and timeout. It is `Queued`.

    The answers go to the client. A party of one may have an `answer` instead, for a route that goes on from there.
    """

    def __init__(self, client: Client, calls: list[Asking], partitions: list[int], answer: Pending | None) -> None:
        first = self.first = calls[0]
        self.client = client
        self.partitions = partitions
        self.calls = {call.number: call for call in calls}
        self.limit = first.limit
        self.expired = first.timeout == 0
        self.stir: Callable[[], None] = lambda: None
        """Tells its desk that it has changed."""
        self._answer = answer
        self._charged: tuple[Allowance, int] | None = None
        self._timer: asyncio.TimerHandle | None = None
        if first.timeout:
            self._timer = client.loop.call_later(first.timeout, self._expire)
        for call in calls:
            call.timeout = 0.0  # the desk does the waiting
        client.queued.update(dict.fromkeys(self.calls, self))

    def charge(self, allowance: Allowance) -> bool:
        """Until its last call has gone. False if there is no room for it, which is then its answer."""
        if self.expired or self._charged is not None:
            return True
        if full := allowance.refusal(size := PARTY_BYTES + len(self.calls) * waiting_size(self.first)):
            self.answer_all(Failure.of(full))
            return False
        self._charged = allowance, size
        allowance.used += size
        return True

    def answer(self, replies: list[Reply]) -> None:
        """Those that have left meanwhile get none."""
        replies = [reply for reply in replies if self.calls.pop(reply[0], None) is not None]
        for number, _ in replies:
            del self.client.queued[number]
        if self._answer is None:
            self.client.reply_all(replies)
        elif replies and not self._answer.done():
            self._answer.set_result(replies[0][1])
        self._end_if_empty()

    def answer_all(self, answer: Any) -> None:
        self.answer([(number, answer) for number in self.calls])

    def leave(self, number: int) -> None:
        if self.calls.pop(number, None) is not None:
            del self.client.queued[number]
            self._end_if_empty()
            self.stir()

    def _end_if_empty(self) -> None:
        if self.calls:
            return
        if self._timer is not None:
            self._timer.cancel()
        if self._charged is not None:
            (allowance, size), self._charged = self._charged, None
            allowance.used -= size

    def _expire(self) -> None:
        self.expired = True
        self.stir()


class Hand:
    """A party's share of a choice, from `start` to `end`. Each call takes its own under its own number."""

    def __init__(self, party: RequestBatch, choice: Choice, start: int, reading: bool) -> None:
        self.party = party
        self._choice = choice
        self._spans: dict[int, slice] = {}
        asks: defaultdict[int, list[Command]] = defaultdict(list)
        in_transaction = getattr(party.first, "transaction", 0)
        if party.limit == 1 and choice.accounts is None and choice.warrant is None and not (reading or in_transaction):
            homes = choice.homes[start : start + len(party.calls)]
            for home, call in zip(homes, party.calls.values()):
                asks[home].append(call)
            served, self.end = len(homes), start + len(homes)
        else:
            self.end = start
            for number, call in party.calls.items():
                span = slice(self.end, None if party.limit is None else self.end + party.limit)
                if not (homes := choice.homes[span]):
                    break
                self._spans[number] = span
                self.end += 0 if reading else len(homes)
                for home in set(homes):
                    asks[home].append(self._share_of(call, home, homes, span))
            served = len(self._spans)
        self.left_out = list(islice(party.calls, served, None))
        """The calls for which there was nothing."""
        self._trays: dict[int, Tray] = {home: party.client.ask_all(home, calls) for home, calls in asks.items()}

    def _share_of(self, call: Asking, home: int, homes: list[int], span: slice) -> Command:
        choice, share, seqs = self._choice, structs.replace(call, limit=homes.count(home)), None
        if choice.accounts is not None:
            seqs = [seq for seq, other in zip(choice.seqs[span], homes) if other == home]
        transaction = getattr(call, "transaction", 0)  # which would take the answer to a plain `Take` for the whole
        if isinstance(share, Read) or not (seqs or choice.warrant or transaction):
            return share
        return Pick(call.number, share, seqs, transaction, choice.warrant)

    async def collect(self, catalog_cache: CatalogCache) -> list[Reply]:
        """A call that gets nothing has no reply yet: another was quicker, or the rules have changed."""
        for tray in self._trays.values():
            await tray.full
        if not self._spans:
            given = (tray.answers.items() for tray in self._trays.values())
            return [reply for some in given for reply in some if type(reply[1]) is Entries or _is_error(reply[1])]
        replies = []
        for number, span in self._spans.items():
            answers = {home: tray.answers[number] for home, tray in self._trays.items() if number in tray.answers}
            got = found(answers, answers.values())
            if len(got) <= 1:
                answer = next(iter(got.values()), None) or next(filter(_is_error, answers.values()), None)
            elif (answer := self._as_chosen(got, span)) is None:
                answer = merged(
                    await order_of(catalog_cache, self.party.client, self.party.first.query, got), got, None
                )
            if answer is not None:
                replies.append((number, answer))
        return replies

    def _as_chosen(self, got: dict[int, Entries], span: slice) -> Entries | None:
        """In the order of the choice, if they are just what was chosen."""
        homes, seqs = self._choice.homes[span], self._choice.seqs[span]
        counts = [len(entries.seqs) for entries in got.values()]
        if sum(counts) != len(homes):  # none is given more than it asked for
            return None
        positions = {home: iter(range(end - count, end)) for home, count, end in zip(got, counts, accumulate(counts))}
        entries = gathered(list(got.values()), list(map(next, map(positions.__getitem__, homes))))
        return entries if entries.seqs == seqs else None


def _is_error(answer: object) -> bool:
    return isinstance(answer, Failure) and not failed_with(answer, Misrouted)
