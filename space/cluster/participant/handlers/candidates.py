"""A partition's part in a take across partitions: it shows what it could hand out, and a router's desk chooses."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import islice
from math import inf
from typing import Any

from msgspec import msgpack

from space.cluster.participant.handlers.permits import Fences
from space.cluster.participant.heads import Account, Head, pack_keys, sort_keys, unpack_keys
from space.cluster.participant.throttled import BlockList, Blocks
from space.cluster.participant.version_counters import VersionCounters
from space.engine.handlers import holding, reading
from space.engine.handlers.answers import wait_for_match
from space.engine.planning.selection import Part, Piece, Selection
from space.engine.queueing import throttle_cursor
from space.engine.queueing.dequeue import Dequeue, uses_subqueues, within_reply_limit
from space.engine.session import Session
from space.engine.state import Space
from space.engine.storage.limiter import Limiter
from space.engine.storage.table import READY, Table
from space.engine.writes.transactions import Transaction
from space.index.keyed import Key
from space.query import Column
from space.wire import limits
from space.wire.commands import Claim
from space.wire.coordination import Heads, Peek, Pick, Served, Subqueues, Survey
from space.wire.errors import Misrouted
from space.wire.results import Data, Entries


def peek(space: Space, session: Session, command: Peek, counters: VersionCounters | None = None) -> Data:
    selection, tx = _look_up(space, session, command)
    dequeue = None
    if command.purpose == "read":
        pieces = selection.find(selection.stores(selection.readable), command.limit, tx)
        if space.core.stored_bytes > limits.COMMIT_BYTES and within_reply_limit(pieces) != pieces:
            raise reading.reply_too_large()
    else:
        # A handout by lanes finds its next entry only once the last has been removed.
        dequeue = _handout(selection, 1 if uses_subqueues(selection) else command.limit, tx, command)
        pieces = preview(dequeue)
        if not pieces and tx is not None:
            holding.refuse_if_held(selection, tx)
    selection.report_unreadable(session)
    if pieces or command.timeout == 0:
        heads = _heads(selection, pieces, command)
        if counters and command.timeout == 0 and dequeue and not session.unreadable and _lasts(dequeue, heads):
            heads.stamp = counters.stamp(selection)
        return Data(msgpack.encode(heads))
    purpose = ("peek", command.purpose, command.transaction)
    queue = selection.queue(purpose) if dequeue is None else dequeue.queue(purpose)
    if selection.states != [READY]:
        space.core.wake_at(space.core.now + reading.STATE_POLL_SECONDS, queue)
    raise wait_for_match(queue, command.timeout, tx)


def _look_up(space: Space, session: Session, command: Peek | Survey) -> tuple[Selection, Transaction | None]:
    if command.for_all and session.unreadable:
        raise Misrouted("this client passes over entries that others may be able to read")
    return space.select(session, command.query), space.transaction(session, command.transaction)


def _lasts(dequeue: Dequeue, heads: Heads) -> bool:
    """Only a change to the ready entries can change these heads, and none was left out for its size."""
    selection = dequeue.selection
    plain = not (selection.limiters or selection.query.fair_by or dequeue.tx or heads.sizes)
    return plain and all(part.table.groups is None for part in selection.parts)


def _handout(selection: Selection, limit: int | None, tx: Transaction | None, command: Peek | Survey) -> Dequeue:
    return Dequeue(selection, limit, command.purpose == "claim" or tx is not None, tx, command.one_caller)


def preview(dequeue: Dequeue) -> list[Piece]:
    """What a handout would give, with no rate spent."""
    dequeue.spends = False
    return list(islice(dequeue, dequeue.limit))  # and no step further, or a fair share would count as served


def _heads(selection: Selection, pieces: list[Piece], command: Peek) -> Heads:
    all_seqs, keys, sizes = list[int](), list[Key](), list[int]()
    may_be_large = command.transaction or selection.catalog.core.stored_bytes > command.negligible_bytes
    for store, seqs in pieces:
        all_seqs += seqs
        if may_be_large:
            sizes += map(len, store.rows.get_many(seqs))
        if selection.bound.sort_key is not None:
            keys += sort_keys(selection, store, seqs)
    if keys and keys.count(keys[0]) == len(keys):
        del keys[1:]
    return Heads(all_seqs, pack_keys(keys) if keys else None, sizes if sum(sizes) > command.negligible_bytes else None)


def survey(blocks: Blocks, space: Space, session: Session, command: Survey) -> Data:
    selection, tx = _look_up(space, session, command)
    dequeue = _handout(selection, None, tx, command)
    dequeue.fair_queues()  # which may wait, so it comes before the news are used up
    blocked, released = blocks.hear(command.news)
    surveyor = Surveyor(dequeue, command, blocked)
    values: list[tuple[Key, float, bool]] = []
    heads, more_values = [], False
    for value in surveyor.values_in_turn() if isinstance(command.values, int) else unpack_keys(command.values):
        if shown := list(islice(surveyor.heads_of(value), command.depth + 1)):
            if more_values := len(values) == command.values:
                break
            values.append((value, surveyor.turn_of(value), len(shown) > command.depth))
            heads.append(pack_keys(shown[: command.depth]))
    if not values and tx is not None:
        holding.refuse_if_held(selection, tx)
    selection.report_unreadable(session)
    allowed, held_back = pack_keys(list(surveyor.allowed_here.items())), pack_keys(list(surveyor.all_held_back()))
    subqueues = Subqueues(space.core.turns, pack_keys(values), more_values, heads, allowed, held_back, released)
    return Data(msgpack.encode(subqueues))


class Surveyor:
    """Shows of each lane as much as its accounts allow. What lanes share of an account is for the desk to count."""

    def __init__(self, dequeue: Dequeue, command: Survey, blocked: BlockList | None) -> None:
        self._blocked = blocked
        self.allowed_here: dict[Account, float] = {}
        self.held_back: set[Account] = set()
        self._handout = dequeue
        self._dealers = dequeue.fair_queues()
        self._parts = {part.table: part for part in dequeue.selection.readable}
        self._allowed_in_all: dict[Account, float] = dict(unpack_keys(command.allowed))
        self._depth = command.depth
        self._with_followers = command.one_caller and not dequeue.to_hold

    def all_held_back(self) -> set[Account]:
        hiding = self._blocked and self._blocked.one_that_hides()
        return self.held_back | {hiding} if hiding else self.held_back

    def values_in_turn(self) -> Iterator[Key]:
        if self._handout.selection.query.fair_by is None:
            yield 0
            return
        seen = set()
        for *_, (value, _) in heapq.merge(*map(self._open_heads, self._dealers)):
            if value not in seen:
                seen.add(value)
                yield value

    def _open_heads(self, table: Table) -> Iterator[throttle_cursor.Head]:
        """Of its lanes in order, but for those that a limit on their values is known to hold back."""
        fair_queue, limiters, blocked, to_hold = (
            self._dealers[table],
            table.limiters,
            self._blocked,
            self._handout.to_hold,
        )
        whole = [limiter for limiter in limiters if not limiter.columns]
        if fair_queue.is_empty or not self._accounts_of(whole, [None] * len(whole))[1]:
            return iter(())
        if not any(limiter.columns for limiter in limiters):
            return fair_queue.heads()
        known = fair_queue.cursor((to_hold, blocked) if blocked else to_hold, limiters)

        def refuses(subqueue: Any) -> bool:
            keyed = [(limiter, key) for limiter, key in zip(limiters, subqueue[1]) if limiter.columns]
            for limiter, key in keyed:
                if not limiter.allowance(key, to_hold):
                    limiter.tell_when_free(key, known, subqueue)
                    return True
            for limiter, key in keyed:
                if blocked and (account := (limiter.name, key)) in blocked.accounts:
                    blocked.pass_over(account, known, subqueue)
                    return True
            return False

        return known.allowed(table.core.now, refuses)

    def turn_of(self, value: Key) -> float:
        return min(turn for fair_queue in self._dealers.values() if (turn := fair_queue.turn(value)) is not None)

    def heads_of(self, value: Key) -> Iterator[Head]:
        """As if taken one by one: once the head of a group has gone, the next of that group competes."""
        heap: list[tuple[Head, Table, Iterator[Head], Iterator[tuple[Table, int]] | None]] = [
            (next(subqueue), table, subqueue, None)
            for table in self._dealers
            for subqueue in islice(self._subqueues(table, value), self._depth + 1)
        ]
        heapq.heapify(heap)
        while heap:
            head, table, subqueue, members = heapq.heappop(heap)
            yield head
            if behind := next(subqueue, None):
                heapq.heappush(heap, (behind, table, subqueue, None))
            if self._with_followers and table.groups is not None:
                seq = head[1]
                if members is None:
                    key = table.groups.key(table, seq, table.ready.load([seq])[1][0])
                    members = islice(table.groups.members(key), 1, None)
                table, follower = next(members, (table, 0))
                if follower and table in self._parts and (behind := self._follower(table, follower, seq, value)):
                    heapq.heappush(heap, (behind, table, iter(()), members))

    def _subqueues(self, table: Table, value: Key) -> Iterator[Iterator[Head]]:
        fair_queue, fair = self._dealers[table], self._handout.selection.query.fair_by is not None
        subqueue: Any
        for *_, subqueue in fair_queue.heads_of(value) if fair else self._open_heads(table):
            accounts, allowed = self._accounts_of(table.limiters, subqueue[1])
            if allowed:
                yield _as_heads(
                    table, islice(fair_queue.entries(subqueue), int(min(allowed, self._depth + 1))), accounts
                )

    def _follower(self, table: Table, seq: int, leader: int, value: Key) -> Head | None:
        if table.meta_of(seq).state is not READY:
            return None
        part, fair_by = self._parts[table], self._handout.selection.query.fair_by
        (row,), (record,) = table.ready.load([seq])
        if not part.wants(seq, row, record) or (fair_by and Column(table.schema, fair_by).key(record) != value):
            return None
        accounts, allowed = self._accounts_of(table.limiters, [one.key_of(table, record) for one in table.limiters])
        sort_key = part.bound.sort_key
        return (sort_key(record) if sort_key else 0, seq, len(row), accounts, leader) if allowed else None

    def _accounts_of(self, limiters: list[Limiter], keys: Sequence[Key]) -> tuple[tuple[Account, ...], float]:
        accounts = []
        for limiter, key in zip(limiters, keys):
            if limiter.throttles:
                accounts.append(account := (limiter.name, key))
                self.allowed_here[account] = float(limiter.allowance(key, self._handout.to_hold))
        if all(self.allowed_here[account] for account in accounts):
            self.held_back.update(account for account in accounts if not self._allowed(account))
        return tuple(accounts), min(map(self._allowed, accounts), default=inf)

    def _allowed(self, account: Account) -> float:
        return min(self.allowed_here[account], self._allowed_in_all.get(account, inf))


def _as_heads(table: Table, entries: Iterator[tuple[Key, int]], accounts: tuple[Account, ...]) -> Iterator[Head]:
    return ((key, seq, len(table.offered.rows.get(seq) or b""), accounts, 0) for key, seq in entries)


class Picking(Dequeue):
    """Hands out the entries that a desk has chosen. One that has gone or changed since is left out."""

    def __init__(self, selection: Selection, seqs: list[int], to_hold: bool, tx: Transaction | None) -> None:
        super().__init__(selection, len(seqs), to_hold, tx, True)
        self._seqs = seqs

    def __iter__(self) -> Iterator[Piece]:
        for seq in self._seqs:
            for part in self.selection.readable:
                if part.table.offered.rows.get(seq) is not None and self._spend_on(part, seq):
                    yield part.table.offered, [seq]
                    self.selection.catalog.core.settle()

    def _spend_on(self, part: Part, seq: int) -> bool:
        table = part.table
        (row,), (record,) = table.offered.load([seq])
        keyed = [(limiter, limiter.key_of(table, record)) for limiter in table.limiters]
        if not part.wants(seq, row, record) or not all(one.allowance(key, self.to_hold) for one, key in keyed):
            return False
        for limiter, key in keyed:
            limiter.spend(key, 1)
        return True


def pick(fences: Fences, space: Space, session: Session, command: Pick) -> Entries | None:
    call, seqs = command.call, command.seqs
    selection, tx = space.select(session, call.query), space.transaction(session, command.transaction)
    if not fences.obeys(selection, command.warrant):
        return None
    to_hold = isinstance(call, Claim) or tx is not None
    dequeue = Picking(selection, seqs, to_hold, tx) if seqs else Dequeue(selection, call.limit, to_hold, tx, True)
    if isinstance(call, Claim):
        return holding.claim_from(space, session, call, dequeue)
    return holding.take_from(space, session, call, dequeue)


def served(space: Space, session: Session, command: Served) -> None:
    fair_queues = Dequeue(space.select(session, command.query), None, False, None, True).fair_queues()
    for value, turn in unpack_keys(command.turns):
        space.core.turns = max(space.core.turns, turn)
        for fair_queue in fair_queues.values():
            fair_queue.served(value, turn)
