"""Types that are routed by tenant, and ways to tell whether a call went by the router."""

import itertools
from contextlib import contextmanager
from dataclasses import dataclass

from space.wire.routing import stable_hash
from space_client import entry
from tests.support import eventually

PARTITIONS = 3
TENANTS = [
    next(name for name in map(str, itertools.count()) if stable_hash(name) % PARTITIONS == at) for at in range(3)
]
"""One in each partition."""
A, B, C = TENANTS
MINE = "tenant = ? ORDER BY priority DESC"


@entry(id="id", routing="tenant", ordered=["priority"])
@dataclass
class Job:
    id: int
    tenant: str
    priority: int = 0


@entry(routing="tenant")
@dataclass
class Receipt:
    """It has no id, so a write that applied twice would show."""

    job: int
    tenant: str


@entry(id="id")
@dataclass
class Account:
    id: int


def routed(space):
    """How many calls it has sent to the router."""
    return space._connection.conversation.last_number


@contextmanager
def unrouted(space):
    before = routed(space)
    yield
    assert routed(space) == before


def learn(space, work):
    """Repeat it until the router has no part in it."""

    def went_straight():
        before = routed(space)
        work()
        return routed(space) == before

    eventually(went_straight)
