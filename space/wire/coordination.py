"""What a router asks of partitions when it is its turn at work for the whole space (`cluster/coordinator/locks.py`)."""

from typing import Literal

from msgspec import Struct

from space.wire.commands import Batch, Claim, Limit, Seconds, Subscribe, Take
from space.wire.peers import PeerCommand, PeerQuestion

# Takes across partitions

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


class Subqueues(Struct, array_like=True, gc=False):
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


class FencingToken(Struct, array_like=True, gc=False):
    """How the whole space was counted for an order to hand out entries."""

    limits: dict[str, Limits]
    """By the regulator's name."""
    fence: int
    """Of `Occupied`, or 0 if no holds were counted."""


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
    """What a take that chooses among lanes could get. Answers `Data`: `Subqueues`."""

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
    warrant: FencingToken | None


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


class TakeTurn(PeerQuestion):
    """Wait until no other router is at this work."""

    work: bytes


class EndTurn(PeerQuestion):
    work: bytes


# Capacities that partitions share (`cluster/participant/quotas.py`). Each is named by the type that has the rule.


class Headcount(Struct, array_like=True, gc=False):
    """A type and its subclasses in one partition."""

    capacity: int
    evicts: bool
    entries: int
    ready: int
    overfull: bool
    """A write here may have left entries to evict."""
    oldest: list[int]
    """The seqs of the first ready entries."""


class Census(PeerQuestion):
    """Admit no new entries of these types but under `token`. Answers `Data`: a `Counted`."""

    types: list[str]
    previous: int
    token: int
    oldest: int


class Counted(Struct, array_like=True, gc=False):
    steady: bool
    """Since the census with the previous token, nobody else has had a say, and nothing was leased or forwarded."""
    revision: int
    headcounts: dict[str, Headcount]


class Growth(PeerQuestion):
    """Answers `Data`: by capacity, how much room these writes would take now."""

    batches: list[Batch]
    stored: bool


class Admit(PeerQuestion):
    """The call that follows may take this much room."""

    call: int
    token: int
    room: dict[str, int]
    forwarded: list[dict[str, int]]
    """What its writes to other partitions take of it: for each of its endings, or else for the whole call."""
    final: bool
    """If that is too little, it is `Full` rather than `NoRoom`."""


class Evict(PeerCommand):
    token: int
    type: str
    seqs: list[int]


class Lease(PeerCommand):
    """End a census. Each type may grow to this many entries here. Answers 1, or 0 if the token is no longer good."""

    token: int
    ceilings: dict[str, int | None]


class Vacancy(PeerQuestion):
    """Wait until less room is taken than this, or the catalog is at another revision."""

    taken: dict[str, int]
    revision: int


class Unevicted(PeerQuestion):
    """Waits, and answers `Data`: the types whose eviction has begun and not ended."""


# Subscriptions that cover several partitions (`cluster/coordinator/subscriptions.py`). A broker's name is that of
# `Terms.broker`.


class Enrol(PeerCommand):
    """Subscribe here under this id, or under a new one if it is 0. Answers `Subscribed`."""

    call: Subscribe
    subscription: int


class Enrolled(PeerQuestion):
    """Answers `Data`: the broker and the query of one of this client's subscriptions."""

    subscription: int


Bookmark = tuple[int, int]
"""A point in one partition's record of the changes to its members: which record, and where in it."""


class Roll(PeerQuestion):
    """Deal only under `token` from now on. Answers `Data`: a `RollCall`."""

    broker: bytes
    previous: int
    token: int
    limit: int
    """Of each offer."""
    allowed: bytes
    """As in `Survey`."""
    elsewhere: dict[str, int]
    """How many slots these members now own in the other partitions."""
    moves: list[tuple[str, str]]
    """For each, first give a movable slot of the one member to the other."""
    known: Bookmark
    """The standings need to be told only from here on."""
    only: list[str] | None
    """The members whose own groups are to be offered, or None for all."""
    news: BlockNews


class Standing(Struct, array_like=True, gc=False):
    """A member in one partition."""

    holder: int
    """Its first subscription."""
    depth: int
    held: int
    connected: bool
    turn: int
    """When it was last dealt to, or joined."""
    slots: int
    movable: int
    """Those of its slots that it has not been dealt from since the members changed."""
    audience: int
    """The same for the members that see the same entries."""


class RollCall(Struct, array_like=True, gc=False):
    steady: bool
    """Nobody else has called the roll since the previous token."""
    version: int
    bookmark: Bookmark
    """In another record than `Roll.known`, it comes with every member's standing."""
    standings: dict[str, Standing | None]
    """None is a member that has left."""
    common: dict[int, bytes]
    """By audience: the packed heads that any of its members could be dealt, in order."""
    own: dict[str, bytes]
    """By member: those of the groups that it owns."""
    held_back: bytes
    """The packed accounts that kept others from being shown."""
    released: bytes | None
    """As in `Subqueues`."""


class Deal(PeerCommand):
    """Answers how many were dealt. One that has gone or changed since the roll is left out."""

    broker: bytes
    token: int
    entries: list[tuple[int, int, int]]
    """A holder, a seq and a turn."""
    warrant: FencingToken | None


class Stirred(PeerQuestion):
    """Wait until the broker is at another version: then there may be something to deal."""

    broker: bytes
    version: int
