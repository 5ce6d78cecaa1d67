"""What a node concludes from the heartbeats that it has heard."""

import pytest

from space.cluster.nodes.layout import Layout
from space.cluster.nodes.ownership import SILENCE_SECONDS, Beat, Owner, Roster

LAYOUT = Layout(("a:1", "b:1", "c:1"), 3)


def beat(node, **fields):
    return Beat(LAYOUT, node, bytes([node]), **fields)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def standby(clock):
    """Node 1, which stands by for partition 0."""
    roster = Roster(beat(1, formed=True, warm={0}), clock)
    roster.hear(beat(0, epochs={0: 5}, warm={0}))
    roster.hear(beat(2))
    return roster


def test_the_standby_claims_once_the_owner_falls_silent(standby, clock):
    assert [standby.should_follow(partition) for partition in range(3)] == [True, True, False]
    clock.now += SILENCE_SECONDS - 0.1
    standby.hear(beat(2))
    assert (standby.owner(0), standby.should_claim(0)) == (Owner(5, 0), False)
    clock.now += 0.2
    assert (standby.owner(0), standby.should_claim(0), standby.should_follow(2)) == (None, True, True)


def test_a_leaving_owner_is_replaced_as_soon_as_it_has_let_go(standby):
    standby.hear(beat(0, leaving=True, epochs={0: 5}, warm={0}))
    assert not standby.should_claim(0)
    standby.hear(beat(0, leaving=True, warm={0}))
    assert standby.should_claim(0)


def test_a_node_on_its_own_neither_keeps_nor_claims_nor_routes(standby, clock):
    standby.mine.epochs[1] = 7
    assert standby.should_keep(1)
    clock.now += SILENCE_SECONDS
    assert (standby.should_keep(1), standby.should_claim(0), standby.owner(1)) == (False, False, None)
    standby.hear(beat(2))
    assert not standby.should_claim(0), "the owner's next beat may be on its way"


def test_a_partition_goes_back_only_once_its_first_choice_has_caught_up(standby):
    standby.mine.epochs[0] = 9
    standby.hear(beat(0))
    assert standby.should_keep(0)
    standby.hear(beat(0, warm={0}))
    assert not standby.should_keep(0)
    del standby.mine.epochs[0]
    assert not standby.should_claim(0)


def test_the_later_epoch_wins(standby):
    standby.mine.epochs[1] = 7
    standby.hear(beat(2, epochs={1: 8}))
    assert (standby.owner(1), standby.should_keep(1)) == (Owner(8, 2), False)


def test_streams_are_created_only_when_no_node_remembers_them(clock):
    roster = Roster(beat(0), clock)
    roster.hear(beat(1))
    assert roster.founder() is None
    for third, founder in (beat(2), 0), (beat(2, restores=True), 2), (beat(2, formed=True), None):
        roster.hear(third)
        assert roster.founder() == founder


def test_one_full_disk_stops_writes_everywhere(standby):
    assert standby.has_room()
    standby.hear(beat(2, has_room=False))
    assert not standby.has_room()
