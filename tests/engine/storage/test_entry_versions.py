"""A stale version is refused, and the versions of entries that have left are remembered, up to a limit."""

from dataclasses import dataclass

import pytest

from space.engine.storage import versions
from space.wire import limits
from space_client import Conflict, connect, entry
from tests.engine.samples import Person


@entry(id="id", version="version")
@dataclass
class Draft:
    id: int
    version: int = 1


@pytest.mark.interfaces
def test_a_stale_version_is_refused(space):
    space.write(Person(1, "a"))
    mine, theirs = space.get(Person, 1), space.get(Person, 1)
    space.write(theirs)
    with pytest.raises(Conflict, match="version 1, not 0"):
        space.write(mine)


def test_they_outlast_a_restart_and_go_with_their_type(tmp_path):
    with connect(tmp_path) as space:
        space.write(Draft(1, 7))
        space.take(Draft)
    with connect(tmp_path) as space:
        space.write(Draft(1))
        assert space.take(Draft) == Draft(1, 8)
        space.drop_type("Draft")
        space.write(Draft(1))
        assert space.take(Draft) == Draft(1, 1)


def test_only_the_latest_are_kept(monkeypatch):
    monkeypatch.setattr(limits, "LAST_VERSIONS", 10)
    monkeypatch.setattr(versions, "FORGOTTEN_AT_ONCE", 2)
    with connect("memory:") as space:
        for id in range(30):
            space.write(Draft(id))
            space.take(Draft)
        space.write_many([Draft(0), Draft(20)])
        assert space.read_many(Draft) == [Draft(0, 1), Draft(20, 2)]
