"""What a router asks of partitions when it is its turn at work for the whole space (`cluster/coordinator/locks.py`)."""

from msgspec import Struct

from space.wire.commands import Batch, Subscribe
from space.wire.peers import BlockNews, PeerCommand, PeerQuestion, Warrant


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
    """As in `Lanes`."""


class Deal(PeerCommand):
    """Answers how many were dealt. One that has gone or changed since the roll is left out."""

    broker: bytes
    token: int
    entries: list[tuple[int, int, int]]
    """A holder, a seq and a turn."""
    warrant: Warrant | None


class Stirred(PeerQuestion):
    """Wait until the broker is at another version: then there may be something to deal."""

    broker: bytes
    version: int
