"""A partition's part in writes that reach other partitions: a batch's, a claim's and a transaction's."""

from itertools import accumulate, groupby

from msgspec import msgpack, structs

from space.engine import parcels
from space.engine.core import Line, Wait
from space.engine.handlers import holding
from space.engine.parcels import PlacedDraft
from space.engine.placement import Place, Placement
from space.engine.quotas import Quotas
from space.engine.session import Session
from space.engine.state import Space
from space.engine.transactions import TOPIC, Header, Transaction
from space.wire import limits
from space.wire.commands import Batch, Ending, Finish
from space.wire.errors import QueryError, SpaceError, TooLarge
from space.wire.peers import (
    Conclude,
    Deliver,
    Footprint,
    Inspect,
    Join,
    Ledger,
    Outbox,
    Parcel,
    Seal,
    Settle,
    Share,
    Shipped,
    Spread,
    Stage,
    Tally,
    Unshipped,
)
from space.wire.results import Data, Failure, Refusals

SEAL_CHECK_SECONDS = 0.1
OUTBOX_CHECK_SECONDS = 1.0


class Forwarding:
    def __init__(self, space: Space, place: Place) -> None:
        self._here = place.partition
        self._placement = Placement(space.catalog, place.partitions)
        self.quotas = Quotas(space, self._placement, place.partition)
        self._seals: dict[Session, float] = {}
        self._unsealed, self._outbox_checked = Line(), Line()

    def spread(self, space: Space, session: Session, command: Spread) -> Data:
        draft = PlacedDraft(space.catalog)
        stored, outgoing = self._prepare(draft, command.shares, 0)
        ticket = 0
        if any(batch.if_exists == "skip" for share in command.shares.values() for batch in share.batches):
            ticket = space.core.new_seq()
        else:
            stored += sum(len(parcel.seqs) for parcel in outgoing)
        draft.apply()
        for parcel in outgoing:
            parcel.ticket = ticket
            parcels.post(space.core, parcel)
        return Data(msgpack.encode((stored, ticket)))

    def settle(self, space: Space, session: Session, command: Settle) -> Refusals | None:
        refusals = []
        for position, ending in enumerate(command.endings):
            try:
                if refused := self._end(space, session, ending, command.writes.get(position), position):
                    refusals.append((position, *refused.endings[0][1:]))
            except SpaceError as error:
                refusals.append((position, Failure.of(error), ending.seqs))
        return Refusals(refusals) if refusals else None

    def _end(
        self, space: Space, session: Session, ending: Ending, shares: dict[int, Share] | Failure | None, position: int
    ) -> Refusals | None:
        _, held, lost = holding._split_held(space, ending.type, ending.hold, ending.seqs)
        if shares is None or lost or not held:
            return holding.finish(space, session, Finish(0, [ending]))
        if isinstance(shares, Failure):
            raise shares.error()
        draft = PlacedDraft(space.catalog, set(held))
        _, outgoing = self._prepare(draft, shares, position)
        if refused := holding.finish(space, session, Finish(0, [structs.replace(ending, writes=None)])):
            return refused
        draft.apply()
        for parcel in outgoing:
            parcels.post(space.core, parcel)
        return None

    def _prepare(self, draft: PlacedDraft, shares: dict[int, Share], position: int) -> tuple[int, list[Parcel]]:
        """Check everything. Gives how many rows the draft will store here, and the parcels of the others."""
        size = sum(sum(map(len, batch.rows)) for share in shares.values() for batch in share.batches)
        if size > limits.COMMIT_BYTES:
            raise TooLarge(f"one commit holds at most {limits.COMMIT_BYTES // limits.MIB} MiB of entries; split it")
        seqs = draft.core.new_seqs(sum(len(share.positions) for share in shares.values()))
        stored, outgoing = 0, []
        for partition, share in shares.items():
            promised = [seqs[at] for at in share.positions]
            if partition == self._here:
                stored = draft.write_at(share.batches, promised)
                continue
            if condition := self._placement.condition_in(share.batches):
                raise cannot_forward(condition)
            outgoing.append(Parcel(self._here, partition, 0, share.batches, promised))
        draft.check_room()
        with self.quotas.forwarding(position, draft.leaving):
            draft.check()
        return stored, outgoing

    # Parcels

    def outbox(self, space: Space, session: Session, command: Outbox) -> Data | None:
        notes, size, more = [], 0, False
        for number, target, key in parcels.kept(space.core):
            if number > command.after[target]:
                note = space.core.notes[parcels.OUTBOX_TOPIC][key]
                if more := size > 0 and size + len(note) > limits.UNREAD_REPLY_BYTES:
                    break
                notes.append(note)
                size += len(note)
        return Data(msgpack.encode((notes, more))) if notes else None

    def unshipped(self, space: Space, session: Session, command: Unshipped) -> None:
        if not space.core.notes[parcels.OUTBOX_TOPIC]:
            space.core.wake_at(space.core.now + OUTBOX_CHECK_SECONDS, self._outbox_checked)
            raise Wait(self._outbox_checked)

    def deliver(self, space: Space, session: Session, command: Deliver) -> None:
        core = space.core
        self._seals = {holder: end for holder, end in self._seals.items() if holder.connected and end > core.now}
        if self._seals:
            core.wake_at(core.now + SEAL_CHECK_SECONDS, self._unsealed)
            raise Wait(self._unsealed)
        for parcel in command.parcels:
            parcels.store(space.catalog, parcel)

    def shipped(self, space: Space, session: Session, command: Shipped) -> None:
        for number, target, key in parcels.kept(space.core):
            if number <= command.up_to[target]:
                space.core.note(parcels.OUTBOX_TOPIC, key, None)

    def tally(self, space: Space, session: Session, command: Tally) -> int | None:
        note = space.core.notes[parcels.TALLY_TOPIC].get(str(command.ticket))
        return None if note is None else int(msgpack.decode(note))

    def ledger(self, space: Space, session: Session, command: Ledger) -> Data:
        core, here, others = space.core, self._here, self._placement.everywhere
        posted = [parcels.counter(core, parcels.POSTED_TOPIC, here, other) for other in others]
        stored = [parcels.counter(core, parcels.STORED_TOPIC, other, here) for other in others]
        return Data(msgpack.encode((posted, stored)))

    def seal(self, space: Space, session: Session, command: Seal) -> int:
        unbroken = self._seals.pop(session, None) is not None  # a seal that has let a parcel through is gone
        if command.seconds:
            self._seals[session] = space.core.now + command.seconds
        else:
            space.core.wake(self._unsealed)
        return int(unbroken)

    # Transactions. Each is open in every partition under one number, and keeps its writes where they belong.

    def join(self, space: Space, session: Session, command: Join) -> None:
        deadline = None if command.time_limit is None else space.core.now + command.time_limit
        header = Header(session.client, deadline)
        space.core.note(TOPIC, str(command.transaction), header)
        space.transactions._open(command.transaction, header)

    def stage(self, space: Space, session: Session, command: Stage) -> int:
        tx = space.transactions.get(session.client, command.transaction)
        space.core.last_seq = max(space.core.last_seq, command.seqs[-1])
        draft = PlacedDraft(space.catalog, tx.taken.keys(), tx.draft)
        stored = draft.write_at(command.batches, command.seqs)
        tx.absorb(draft)
        return stored

    def inspect(self, space: Space, session: Session, command: Inspect) -> Data:
        tx = space.transactions.get(session.client, command.transaction)
        writes = list(tx.draft.pending.values())
        batches = [
            Batch(table.name, [pending.row for pending in some], options.ttl, options.delay)
            for (table, options), some in groupby(writes, lambda pending: (pending.table, pending.options))
        ]
        read = bool(tx.taken or tx._read or tx._absent or tx._doomed or self._placement.condition_in(batches))
        return Data(msgpack.encode(Footprint(read, bool(tx.taken), batches, _times_of_writes(tx))))

    def conclude(self, space: Space, session: Session, command: Conclude) -> None:
        tx = space.transactions.get(session.client, command.transaction)
        core, last_seq = space.core, space.core.last_seq
        try:
            with self.quotas.forwarding(0, tx.taken.keys()):
                draft, held = tx.prepare()
        except SpaceError:
            space.transactions.rollback(tx)
            raise
        # New entries get their seqs now, in the order in which they were written, wherever that was.
        written_at = dict(zip((id(pending.row) for pending in tx.draft.pending.values()), _times_of_writes(tx)))
        new = [pending for pending in draft.pending.values() if max(pending.seq, pending.place) > last_seq]
        order = [(written_at[id(pending.row)], self._here, at) for at, pending in enumerate(new)]
        order += [(seq, other, at) for other, part in command.elsewhere.items() for at, seq in enumerate(part.seqs)]
        promised: dict[int, list[int]] = {other: [] for other in command.elsewhere}
        for (_, partition, at), seq in zip(sorted(order), core.new_seqs(len(order))):
            if partition != self._here:
                promised[partition].append(seq)
            elif new[at].seq > last_seq:
                draft.pending[seq] = draft.pending.pop(new[at].seq)
                new[at].seq = seq
            else:
                new[at].place = seq
        for table, runs in held:
            space.lifecycle.done(table, runs, {})
        space.transactions._close(tx)
        draft.apply()
        for other, part in command.elsewhere.items():
            parcels.post(core, Parcel(self._here, other, 0, part.batches, promised[other], stored=True))


def _times_of_writes(tx: Transaction) -> list[int]:
    """A replacement has the seq of the old entry, so it counts as made when the write before it was."""
    return list(accumulate(tx.draft.pending, max, initial=tx.number))[1:]


def cannot_forward(condition: str) -> QueryError:
    return QueryError(
        f"a write cannot go to another partition than the rest of its call if it might be refused there: {condition}. "
        "Nothing was changed. Write it by itself, or give the entries one routing value"
    )
