"""Claims and transactions, apart from how their methods are waited for."""

from collections.abc import Callable
from datetime import datetime
from itertools import repeat
from typing import Any, Generic, Protocol, TypeVar

from space.wire import commands, limits
from space.wire.codec.values import pack, with_tags
from space.wire.commands import Batch, Begin, Command, Commit, Ending, Finish, How, Rollback
from space.wire.errors import HoldLost, SpaceError, StorageError, TooLarge, Unavailable, UnknownShape
from space.wire.results import Entries, EntryMeta, Failure, Refusals, shortened
from space_client.boundary import describe, log
from space_client.operations import arguments
from space_client.operations.arguments import Delay, Duration, IfExists, seconds
from space_client.operations.calling import ask, ask_again, register
from space_client.operations.entries import hand_over, hand_over_many
from space_client.operations.queries import E, Kind, query_for
from space_client.operations.rows import check_size, meta_of, to_batches, types_of, wall_time
from space_client.transport.calls import Operation
from space_client.transport.conversation import Conversation

C = TypeVar("C", bound="BaseClaim[Any]")


class Reject(Exception):
    """Raise it while working on a claim to fail the entry for good, with no further attempt."""


class Carrier(Protocol):
    conversation: Conversation

    def post(self, command: Command) -> None: ...


class Owner(Protocol):
    """A space. What it hands out refers to it, and so keeps it open."""

    @property
    def _connection(self) -> Carrier: ...


class BaseClaim(Generic[E]):
    __slots__ = ("_ended", "_kinds", "_lost", "_meta", "_seq", "_skew", "_space", "_writes", "entry", "type")

    def __init__(self, space: Any, entry: E, type: str, seq: int, meta: EntryMeta, skew: float) -> None:
        self.entry = entry
        self.type = type
        """The name of the entry's type."""
        self._space = space
        self._seq = seq
        self._meta = meta
        self._skew = skew
        self._ended = self._lost = False
        self._writes: list[Batch] = []
        self._kinds: list[Kind] = []

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        return self._meta.attempts + 1

    @property
    def redelivered(self) -> bool:
        """An earlier holder died or was cut off, so the work may have been begun."""
        return self._meta.redelivered

    @property
    def written_at(self) -> datetime:
        return wall_time(self._seq / 1e6, self._skew)

    @property
    def read_only(self) -> bool:
        """A copy of what another subscriber of the same member holds. Ending it changes nothing."""
        return not self._meta.holder

    @property
    def lost(self) -> bool:
        """The hold has been taken away, and someone else may have the entry."""
        if self.read_only:
            return False
        if self._ended:
            return self._lost
        return not self._space._connection.conversation.holds(self._meta.hold, self._seq)

    def __repr__(self) -> str:
        return f"Claim({self.entry!r}, attempt={self.attempt})"

    def _stage(self, entry: object, type: str | None, ttl: Any, delay: Any, if_exists: IfExists) -> None:
        self._require_open()
        if self.read_only:
            raise HoldLost("this is a read-only copy: the member's first subscriber holds the entry")
        batches, kinds = to_batches((entry,), type, ttl, delay, if_exists)
        self._writes += batches
        self._kinds += kinds

    def _require_open(self) -> None:
        if self._lost:
            raise HoldLost("this claim has been lost, and someone else may have its entry")
        if self._ended:
            raise HoldLost("this claim has already been ended, by done, fail or release")

    def _ending(self, how: How) -> Ending:
        return Ending(self.type, self._meta.hold, [self._seq], how)


def claim_many(
    space: Owner,
    make: Callable[[Any, Any, str, int, EntryMeta, float], C],
    query: tuple[Any, Any, tuple[Any, ...]],
    limit: int | None,
    timeout: Duration | None,
    time_limit: Duration | None,
) -> Operation[list[C]]:
    def claims(answer: Entries, entries: list[Any]) -> list[C]:
        if len(entries) == 1 and answer.meta and (meta := answer.meta[0]):
            return [make(space, entries[0], answer.types[0], answer.seqs[0], meta, answer.skew)]
        columns = entries, types_of(answer), answer.seqs, meta_of(answer)
        return list(map(make, repeat(space), *columns, repeat(answer.skew)))

    encoded, kind = query_for(*query)
    limit = arguments.count(limit, "limit")
    command = commands.Claim(0, encoded, limit, seconds(timeout, "timeout"), seconds(time_limit, "time_limit"))
    return hand_over(command, kind, claims) if limit == 1 else hand_over_many(command, kind, claims)


def done(self: BaseClaim[Any], result: Any = None) -> Operation[None]:
    """Remove the entry and store this claim's writes, in one commit. A result that cannot be stored makes it dead."""
    ending = self._ending("done")
    if result is not None:
        try:
            ending.results = [pack_result(result)]
        except SpaceError as error:
            return _reject_result(self, error)
    if self._writes:
        check_size(self._writes)
        ending.writes = self._writes
    return _end(self, ending)


def _reject_result(claim: BaseClaim[Any], error: SpaceError) -> Operation[None]:
    yield from fail(claim, f"the result cannot be stored: {error}", retry=False)
    raise error


def fail(
    self: BaseClaim[Any], reason: str | BaseException, *, retry: bool = True, delay: Delay | None = None
) -> Operation[None]:
    """Spend an attempt. The entry returns after `delay` or its back-off, or is dead. Nothing is written."""
    ending = self._ending("fail" if retry else "reject")
    ending.reason, ending.delay = reason_text(reason), arguments.delay_seconds(delay)
    yield from _end(self, ending)


def release(self: BaseClaim[Any], delay: Delay | None = None) -> Operation[None]:
    """Give the entry back, at no cost in attempts. Nothing is written."""
    ending = self._ending("release")
    ending.delay = arguments.delay_seconds(delay)
    yield from _end(self, ending)


def leave_claim(claim: BaseClaim[Any], error: BaseException | None) -> Operation[None]:
    """What leaving a claim's block does."""
    if claim._ended:
        return
    if error is None:
        try:
            yield from done(claim)
        except SpaceError as refusal:
            yield from leave_claim(claim, refusal)
            raise
    elif isinstance(error, Exception):
        try:
            yield from fail(claim, error, retry=not isinstance(error, Reject))
        except SpaceError as trouble:  # It must not hide the error that is on its way out.
            log.warning("could not record the failure of a claimed %s: %s", claim.type, trouble)
            if isinstance(trouble, StorageError):  # A release waits for the storage to return.
                claim._ended = True
                claim._space._connection.post(Finish(0, [claim._ending("interrupted")]))
    else:
        claim._ended = True
        if not claim.read_only:
            claim._space._connection.post(Finish(0, [claim._ending("interrupted")]))


def _end(claim: BaseClaim[Any], ending: Ending) -> Operation[None]:
    claim._require_open()
    claim._ended = True
    if claim.read_only:
        return
    try:
        if (answer := (yield (command := Finish(0, [ending])))) is None:
            return
        if isinstance(answer, Failure):
            answer = yield from ask_again(command, claim._kinds, answer)
        if isinstance(answer, Refusals) and answer.endings[0][1].code == UnknownShape.__name__:
            yield from register(claim._kinds)
            answer = yield from ask(Finish(0, [ending]))
        if isinstance(answer, Refusals):
            raise answer.endings[0][1].error()
    except SpaceError as error:
        claim._lost = isinstance(error, HoldLost)
        claim._ended = claim._lost or (isinstance(error, Unavailable) and error.may_have_happened)
        raise


def pack_result(result: Any) -> bytes:
    packed = pack(result, what="the result", simplify=with_tags)
    if len(packed) > limits.ENTRY_BYTES:
        raise TooLarge(f"the result is larger than {limits.ENTRY_BYTES // limits.MIB} MiB")
    return packed


def reason_text(reason: object) -> str:
    text = describe(reason) if isinstance(reason, BaseException) else str(reason)
    return shortened(text.encode(errors="backslashreplace").decode())


class BaseTransaction:
    def __init__(self, space: Owner) -> None:
        self._space = space
        self._id: int | None = None

    @property
    def _transaction(self) -> int:
        if self._id is None:
            raise SpaceError("this transaction is not open; use it inside `with space.transaction() as tx:`")
        return self._id

    def _begin(self) -> Operation[None]:
        if self._id is not None:
            raise SpaceError("this transaction is open already")
        self._id = yield from ask(Begin(0))

    def _leave(self, error: BaseException | None) -> Operation[None]:
        transaction, self._id = self._transaction, None
        if error is None:
            yield from ask(Commit(0, transaction))
        elif isinstance(error, Exception) and not isinstance(error, Unavailable):
            yield Rollback(0, transaction)  # If it fails, the transaction is gone already or will be rolled back later.
        else:
            self._space._connection.post(Rollback(0, transaction))
