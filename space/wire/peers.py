"""What a router asks of a partition, beyond what clients ask. Users never send these."""

from collections.abc import Callable
from functools import cache
from typing import Any, Generic, Literal, TypeVar, cast, get_args, get_origin

from msgspec import Struct, field, msgpack

from space.wire.codec.schema import Paths, Schema
from space.wire.commands import Batch, Command, Ending, Question, Seconds, StateName
from space.wire.results import Answer, Data, Failure

R = TypeVar("R")


class Returns(Generic[R]):
    """A second base for a router's command, which names the type of its reply.

    None and numbers travel as they are, and any other reply as msgpack inside `Data`. So the answers that clients know
    and journals store need no new kinds.
    """

    __slots__ = ()

    def reply(self, value: R) -> Answer:
        """What the partition's handler returns."""
        return value if value is None or isinstance(value, int) else Data(msgpack.encode(value))

    def decode(self, answer: Answer) -> R:
        return cast(R, _decoder_of(cast(type, type(self)))(answer.packed) if isinstance(answer, Data) else answer)


@cache
def _decoder_of(command: Any) -> Callable[[bytes], Any]:
    (reply,) = next(get_args(base) for base in command.__orig_bases__ if get_origin(base) is Returns)
    return msgpack.Decoder(reply).decode


class ForwardedWrite(Struct, array_like=True, gc=False):
    """Writes that one partition has committed for another. This is a stored format."""

    origin: int
    target: int
    number: int
    """Counts from 1 for each origin and target."""
    batches: list[Batch]
    seqs: list[int]
    """One for each row."""
    stored: bool = False
    """The rows come from a transaction: each target is a type's name, and the rows are as its table keeps them."""
    ticket: int = 0
    """Under which the target keeps how many rows it stored, for `Tally`."""


class OutboxPage(Struct, array_like=True, gc=False):
    """Some of a partition's outbox, by target."""

    parcels: dict[int, list[bytes]]
    last: dict[int, int]
    """The number of the last of them."""
    more: bool


class TransactionPart(Struct, array_like=True, gc=False):
    """What a transaction has done in one partition."""

    read: bool
    """It has read or taken something, or made a write that can be refused."""
    took: bool
    batches: list[Batch]
    """Its writes, in the stored form."""
    seqs: list[int]
    searched: bool = False
    """It has run queries, whose answers must be checked."""
    take: bytes | None = None
    """If it can count as made at the moment of its only take: that take's query, or empty if it made none here."""


class Rulebook(Struct, array_like=True, gc=False):
    """One type's rules as the catalog notes them, and the catalog's revision."""

    revision: int
    rules: bytes | None


class CatalogNotes(Struct, array_like=True, gc=False):
    """How to come by a partition's catalog, which has this digest."""

    digest: bytes
    whole: bool
    """These are all its notes, rather than those that differ from the catalog that was named."""
    notes: dict[str, dict[str, bytes | None]]
    """By topic and key. None is one that has gone."""
    memory_ceiling: float
    """The partition's, from which a router works out its own."""


class CatalogChange(Struct, array_like=True, frozen=True):
    """What a router needs to finish a change that another began. This is a stored format."""

    kind: Literal["define", "regulate", "drop_type", "drop_index"]
    types: list[str]
    """Those that it names, then their bases."""
    schemas: list[Schema] = []
    paths: Paths = ()

    @property
    def drops(self) -> bool:
        return self.kind in ("drop_type", "drop_index")

    def must_follow(self, other: "CatalogChange") -> bool:
        """Made side by side, these two could leave partitions different. Rules are always copied from one."""
        removes = any(one.drops or any(schema.unique for schema in one.schemas) for one in (self, other))
        return removes and "regulate" not in (self.kind, other.kind) and not set(self.types).isdisjoint(other.types)


class PeerCommand(Command):
    pass


class PeerQuestion(PeerCommand):
    mutates = Question.mutates


class Clock(PeerQuestion, Returns[int]):
    """Give later seqs than `floor` from now on, and set `reserve` of them aside. Answers the last seq."""

    floor: int
    reserve: int = 0


class Types(PeerQuestion, Returns[CatalogNotes]):
    """Answers `Data`: the `CatalogNotes` that lead on from the catalog with this digest."""

    digest: bytes
    waits: bool
    """Until there are some."""


class LeaseCatalog(PeerQuestion):
    """A router has the catalog with this digest, and no other. Answers 1, a lease, if it is this partition's too."""

    digest: bytes


class Outlast(PeerQuestion):
    """Answers None once no router has a lease on another catalog than this partition's."""


class BeginChange(PeerCommand, Returns[int]):
    """Note a change, once none is under way that it must follow. Answers 1 if it was noted already, or 0."""

    key: str
    token: int
    change: CatalogChange


class EndChange(PeerCommand):
    """Of the router that has the change under this token. One that is not finished is left for `ResumeChange`."""

    key: str
    token: int
    finished: bool


class ResumeChange(PeerQuestion, Returns[tuple[str, CatalogChange]]):
    """Wait for a change that no router is making, and take it on. Answers `Data`: its key and the `CatalogChange`."""

    token: int


class Retract(PeerCommand):
    """Take back these types' unique indexes, and these versions."""

    uniques: list[tuple[str, Paths]]
    shapes: list[int]


class ShowRules(PeerQuestion, Returns[Rulebook]):
    """Answers `Data`: a `Rulebook`."""

    type: str


class AdoptRules(PeerCommand, Returns[int]):
    """Give a type these rules. Answers 1, or 0 with no effect if the catalog is at another revision."""

    revision: int
    type: str
    rules: bytes | None


class Recall(PeerQuestion, Returns[int]):
    """Answers 1 if the outcome of this client's call is remembered, or 0."""

    call: int


class Editable(PeerQuestion, Returns[int]):
    """Answers 1 if a `Change` would find something, or 0."""

    query: bytes
    transaction: int


class Vet(PeerQuestion):
    """Answers None, or fails if one of these writes would erase an entry of a sibling type."""

    batches: list[Batch]


class Locate(PeerQuestion, Returns[int]):
    """Answers 1 if this entry is here, or 0."""

    type: str
    seq: int


class Gather(PeerQuestion):
    """Answers the `Entries` that a `Select` needs, in its order, or None."""

    sql: str
    params: bytes | None
    state: StateName
    transaction: int


class Spread(PeerCommand):
    """A write whose rows may belong in other partitions. Answers how many it stores.

    If they may skip some, it answers `Data`: how many it stored here, its parcels' ticket, and their targets.
    """

    batches: list[Batch]


class Settle(PeerCommand):
    """A `Finish` whose writes may belong in other partitions."""

    endings: list[Ending]
    refused: dict[int, Failure]
    """By an ending's position: why some partition could not store its writes."""


class Tally(PeerQuestion, Returns[int | None]):
    """Answers how many rows of the parcel with this ticket were stored, or None if that is forgotten."""

    ticket: int


class FetchOutbox(PeerQuestion, Returns[OutboxPage | None]):
    """Parcels up to `stored[target]` have arrived. Answers `Data`: the `OutboxPage` that is left, or None."""

    stored: list[int]
    own: bool = False
    """Only what this client's calls have posted since it last asked."""
    overfull: dict[int, bool] = field(default_factory=dict)
    """News of whether these partitions are so far past their memory ceiling that nothing must be sent to them."""


class Unshipped(PeerQuestion):
    """Answers None once the outbox has a parcel, which it looks for every second."""


class Deliver(PeerCommand):
    """Store each encoded parcel that is the next from its origin.

    Answers the number of the last to be stored; packed in `Data` if the partition is far past its memory ceiling.
    """

    origin: int
    parcels: list[bytes]


class Seal(PeerQuestion, Returns[int]):
    """Store no parcel for this long, or until this client seals again. Answers 1 if its seal was unbroken, or 0."""

    seconds: Seconds


class Join(PeerCommand):
    """Open here the transaction that another partition has begun."""

    transaction: int
    time_limit: Seconds | None


class Stage(PeerCommand):
    """A transaction's write, under reserved seqs. Answers how many rows were stored."""

    transaction: int
    batches: list[Batch]
    seqs: list[int]


class Searched(PeerQuestion):
    """Note what a transaction's read or take across partitions got from them all."""

    transaction: int
    verb: Literal["read", "take"]
    query: bytes
    seqs: list[int]
    last: tuple[str, int, bytes] | None
    """The type, seq and row of the last entry, if the call got as many as it asked for."""


class Inspect(PeerQuestion):
    """Begin a transaction's commit. Answers `Data`: a `TransactionPart`."""

    transaction: int


class Validate(PeerQuestion):
    """Check what a transaction has read here, though another partition will commit it."""

    transaction: int
    backdated: bool
    """It counts as made at the moment of its only take."""


class Conclude(PeerCommand):
    """Commit, with the writes that the transaction has made in other partitions."""

    transaction: int
    elsewhere: dict[int, TransactionPart]
    backdated: bool = False
    """As for `Validate`."""
