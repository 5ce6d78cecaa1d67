"""Writes on their way to another partition are checked where they start, and their memory is counted."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import pytest

from space_client import Full, QueryError, connect, entry
from tests.support.waiting import eventually


@entry(id="id")
@dataclass
class Crate:
    id: int
    load: str = ""


@dataclass
class Label:
    text: str


@pytest.fixture
def space(start_server):
    server = start_server("--partitions", 4, "--memory-ceiling", "16MiB", data=None)
    with connect(server.address) as space:
        yield space


def test_a_write_that_its_partition_would_refuse_is_not_forwarded(space):
    space.write_many(Crate(id) for id in range(12))
    for id in range(12):
        claim = space.claim(Crate, {"id": id})
        with pytest.raises(QueryError, match="has none"):
            claim.write(Label("x"), if_exists="skip")
            claim.done()
    assert space.write_many(Crate(id) for id in range(12, 24)) == 12


def test_the_outbox_needs_room_and_gives_it_back(space):
    space.define(Crate)
    empty = space.stats()["memory_bytes"]
    with pytest.raises(Full):
        space.write_many(Crate(id, "x" * 100_000) for id in range(60))
    for _ in range(5):
        space.write_many(Crate(id, "x" * 100_000) for id in range(20))
        space.clear(Crate)
    eventually(lambda: space.stats()["memory_bytes"] < empty + 100_000)


def test_claims_in_other_partitions_cannot_fill_one_far_past_its_ceiling(space):
    def finish(id):
        with suppress(Full):
            space.write(Crate(id))
            claim = space.claim(Crate, {"id": id})
            claim.write(Label("x" * 100_000))
            claim.done()
            return True

    for id in range(150):
        finish(id)
    assert space.count(Label) < 55  # a partition has 4 MiB
    space.clear(Label)
    ids = count(150)
    eventually(lambda: all(finish(next(ids)) for _ in range(12)))
