"""What a router asks of a partition, beyond what clients ask. Users never send these."""

from typing import Literal

from msgspec import Struct, field

from space.wire.codec.schema import Paths, Schema
from space.wire.commands import Batch, Claim, Command, Ending, Limit, Question, Seconds, StateName, Take
from space.wire.results import Failure


class Parcel(Struct, array_like=True, gc=False):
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


class Mail(Struct, array_like=True, gc=False):
    """Some of a partition's outbox, by target."""

    parcels: dict[int, list[bytes]]
    last: dict[int, int]
    """The number of the last of them."""
    more: bool


class Footprint(Struct, array_like=True, gc=False):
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


Purpose = Literal["read", "take", "claim"]


class Stamp(Struct, array_like=True, gc=False):
    """Heads stand for as long as a gauge has this reading (`cluster/participant/version_counters.py`), and for these
    seconds at most."""

    gauge: int
    reading: int
    seconds: float


class Heads(Struct, array_like=True, gc=False):
    """A partition's first matches. *Keys* are packed by `cluster/participant/heads.py`."""

    seqs: list[int]
    keys: bytes | None
    """Their sort keys, or a single one for them all. None in write order."""
    sizes: list[int] | None
    """Of their rows, if those are large."""
    stamp: Stamp | None = None


class Lanes(Struct, array_like=True, gc=False):
    """A partition's first matches for each `fair_by` value. An *account* is a regulator's name and a `per` key."""

    clock: int
    """The last turn that was served."""
    values: bytes
    """Keys: the value, its turn, and whether it has more than is shown."""
    more_values: bool
    heads: list[bytes]
    """For each value, keys: an entry's sort key, seq, size and accounts, and the seq that must go before it or 0."""
    allowed: bytes
    """Keys: an account, and how many entries this partition's own count allows."""
    held_back: bytes
    """Keys: the accounts of `Survey.allowed` that have hidden an entry, and one of the blocked that has."""
    released: bytes | None
    """Keys: the blocked accounts in which a hold has ended. None if the partition did not have the list."""


class BlockNews(Struct, array_like=True, gc=False):
    """Changes to a router's list of the accounts that are used up (`cluster/participant/throttled.py`). Both are
    keys."""

    token: int
    blocked: bytes
    freed: bytes


Limits = tuple[float | None, int | None, str | None]
"""A type's `rate`, `concurrency` and `per`."""


class Warrant(Struct, array_like=True, gc=False):
    """How the whole space was counted for an order to hand out entries."""

    limits: dict[str, Limits]
    """By the regulator's name."""
    fence: int
    """Of `Occupied`, or 0 if no holds were counted."""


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


class Clock(PeerQuestion):
    """Give later seqs than `floor` from now on, and set `reserve` of them aside. Answers the last seq."""

    floor: int
    reserve: int = 0


class Types(PeerQuestion):
    """Answers `Data`: the `CatalogNotes` that lead on from the catalog with this digest."""

    digest: bytes
    waits: bool
    """Until there are some."""


class Vouch(PeerQuestion):
    """A router has the catalog with this digest, and no other. Answers 1, a lease, if it is this partition's too."""

    digest: bytes


class Outlast(PeerQuestion):
    """Answers None once no router has a lease on another catalog than this partition's."""


class BeginChange(PeerCommand):
    """Note a change, once none is under way that it must follow. Answers 1 if it was noted already, or 0."""

    key: str
    token: int
    change: CatalogChange


class EndChange(PeerCommand):
    """Of the router that has the change under this token. One that is not finished is left for `ResumeChange`."""

    key: str
    token: int
    finished: bool


class ResumeChange(PeerQuestion):
    """Wait for a change that no router is making, and take it on. Answers `Data`: its key and the `CatalogChange`."""

    token: int


class Retract(PeerCommand):
    """Take back these types' unique indexes, and these versions."""

    uniques: list[tuple[str, Paths]]
    shapes: list[int]


class ShowRules(PeerQuestion):
    """Answers `Data`: a `Rulebook`."""

    type: str


class AdoptRules(PeerCommand):
    """Give a type these rules. Answers 1, or 0 with no effect if the catalog is at another revision."""

    revision: int
    type: str
    rules: bytes | None


class Recall(PeerQuestion):
    """Answers 1 if the outcome of this client's call is remembered, or 0."""

    call: int


class Peek(PeerQuestion):
    """What a read, take or claim would get, with no effect. Answers `Data`: `Heads`. It may wait for one.

    A take that chooses among lanes is shown one entry at most. `Survey` shows more.
    """

    query: bytes
    purpose: Purpose
    limit: Limit
    timeout: Seconds | None
    transaction: int = 0
    one_caller: bool = True
    negligible_bytes: int = 0
    """Rows that come to no more than this need no `Heads.sizes`."""
    for_all: bool = False
    """The answer is for other clients too. It is `Misrouted` if this one passes over entries that it cannot read."""


class Survey(PeerQuestion):
    """What a take that chooses among lanes could get. Answers `Data`: `Lanes`."""

    query: bytes
    purpose: Purpose
    transaction: int
    one_caller: bool
    values: bytes | int
    """The keys of the `fair_by` values to show, or how many of those whose turn is next."""
    depth: int
    """How many entries to show of each."""
    allowed: bytes
    """Keys: an account, and how many entries the whole space allows."""
    for_all: bool = False
    """As in `Peek`."""
    news: BlockNews | None = None


class Pick(PeerCommand):
    """A take or claim of just these entries, as far as they are still on offer; or without `seqs`, of the first."""

    call: Take | Claim
    seqs: list[int] | None
    transaction: int
    warrant: Warrant | None


class Served(PeerQuestion):
    """These `fair_by` values have had their turns. Keys: a value and its turn."""

    query: bytes
    turns: bytes


class Ration(PeerQuestion):
    """Wait for the sole right to hand out a query's entries, or keep it.

    Answers `Data`: what the rates allow each account, in how many seconds they will allow more, and the fence of the
    last `Spend`.
    """

    query: bytes
    ticket: int
    accounts: bytes


class Spend(PeerQuestion):
    """End a `Ration`. Keys: an account, and how many entries were handed out under it."""

    ticket: int
    fence: int
    spent: bytes


class Occupied(PeerQuestion):
    """Answers `Data`: False if the fence that it replaces is not `previous`, and how many each account holds.

    A `fence` other than 0 replaces the last for these types. An order that bears another was given on an older count,
    and is ignored.
    """

    query: bytes
    accounts: bytes
    types: list[str]
    previous: int
    fence: int


class Editable(PeerQuestion):
    """Answers 1 if a `Change` would find something, or 0."""

    query: bytes
    transaction: int


class Vet(PeerQuestion):
    """Answers None, or fails if one of these writes would erase an entry of a sibling type."""

    batches: list[Batch]


class Locate(PeerQuestion):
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


class Tally(PeerQuestion):
    """Answers how many rows of the parcel with this ticket were stored, or None if that is forgotten."""

    ticket: int


class Outbox(PeerQuestion):
    """Parcels up to `stored[target]` have arrived. Answers `Data`: the `Mail` that is left, or None."""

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


class Seal(PeerQuestion):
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
    """Begin a transaction's commit. Answers `Data`: a `Footprint`."""

    transaction: int


class Validate(PeerQuestion):
    """Check what a transaction has read here, though another partition will commit it."""

    transaction: int
    backdated: bool
    """It counts as made at the moment of its only take."""


class Conclude(PeerCommand):
    """Commit, with the writes that the transaction has made in other partitions."""

    transaction: int
    elsewhere: dict[int, Footprint]
    backdated: bool = False
    """As for `Validate`."""
