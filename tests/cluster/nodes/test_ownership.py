"""What a node concludes from the heartbeats that it has heard."""

import random
from copy import deepcopy
from itertools import combinations

import pytest

from space.cluster.nodes.layout import Layout
from space.cluster.nodes.ownership import (
    DEFERENCE_SECONDS,
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    ClusterView,
    Heartbeat,
    Owner,
)

LAYOUT = Layout(("a:1", "b:1", "c:1"), 3)


def heartbeat(node, **fields):
    return Heartbeat(LAYOUT, node, bytes([node]), **fields)


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    time = monotonic


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def standby(clock):
    """Node 1, which stands by for partition 0."""
    view = ClusterView(heartbeat(1, formed=True, warm={0}), clock)
    view.hear(heartbeat(0, epochs={0: 5}, warm={0}), 0)
    view.hear(heartbeat(2), 0)
    return view


def test_the_standby_claims_once_the_owner_falls_silent(standby, clock):
    assert [standby.should_follow(partition) for partition in range(3)] == [True, True, False]
    clock.now += SILENCE_SECONDS - 0.1
    standby.hear(heartbeat(2), 0)
    assert (standby.owner(0), standby.should_claim(0)) == (Owner(5, 0), False)
    clock.now += 0.2
    assert (standby.owner(0), standby.should_claim(0), standby.should_follow(2)) == (None, True, True)


def test_a_leaving_owner_is_replaced_as_soon_as_it_has_let_go(standby):
    standby.hear(heartbeat(0, leaving=True, epochs={0: 5}, warm={0}), 0)
    assert not standby.should_claim(0)
    standby.hear(heartbeat(0, leaving=True, warm={0}), 0)
    assert standby.should_claim(0)


def test_a_node_on_its_own_neither_keeps_nor_claims_nor_routes(standby, clock):
    standby.mine.epochs[1] = 7
    assert standby.should_keep(1)
    clock.now += SILENCE_SECONDS
    assert (standby.should_keep(1), standby.should_claim(0), standby.owner(1)) == (False, False, None)
    standby.hear(heartbeat(2), 0)
    assert not standby.should_claim(0), "the owner's next heartbeat may be on its way"


def test_a_partition_goes_back_only_once_its_first_choice_has_caught_up(standby):
    standby.mine.epochs[0] = 9
    standby.hear(heartbeat(0), 0)
    assert standby.should_keep(0)
    standby.hear(heartbeat(0, warm={0}), 0)
    assert not standby.should_keep(0)
    del standby.mine.epochs[0]
    assert not standby.should_claim(0)


def test_the_later_epoch_wins(standby):
    standby.mine.epochs[1] = 7
    standby.hear(heartbeat(2, epochs={1: 8}), 0)
    assert (standby.owner(1), standby.should_keep(1)) == (Owner(8, 2), False)


def test_streams_are_created_only_when_no_node_remembers_them(clock):
    view = ClusterView(heartbeat(0), clock)
    view.hear(heartbeat(1), 0)
    assert view.founder() is None
    for third, founder in (heartbeat(2), 0), (heartbeat(2, restores=True), 2), (heartbeat(2, formed=True), None):
        view.hear(third, 0)
        assert view.founder() == founder


def test_an_empty_node_votes_only_in_a_new_cluster_or_one_that_serves_without_it(clock):
    view = ClusterView(heartbeat(0), clock)
    view.hear(heartbeat(1), 0)
    assert not view.may_store()
    for third, may in (
        (heartbeat(2), True),
        (heartbeat(2, formed=True), False),
        (heartbeat(2, formed=True, epochs={0: 1, 1: 1}), False),
        (heartbeat(2, formed=True, epochs={0: 1, 1: 1, 2: 1}), True),
    ):
        view.hear(third, 0)
        assert view.may_store() == may


def test_a_second_choice_that_is_ready_first_waits_a_moment(standby, clock):
    standby.hear(heartbeat(0), 0)
    standby.set_warm(0, False)
    standby.set_warm(0, True)
    assert not standby.should_claim(0)
    clock.now += DEFERENCE_SECONDS + 0.1
    assert standby.should_claim(0)


def test_a_new_owner_knows_how_far_its_clock_is_ahead_of_the_last_owners(standby, clock):
    standby.hear(heartbeat(2, epochs={0: 6}), clock.now - 60)
    standby.hear(heartbeat(0, epochs={0: 5}), clock.now - 900)
    assert [standby.took_over(0, 7), standby.took_over(0, 8)] == [60, 0]
    assert standby.took_over(1, 1) == 900, "with no owner heard, the slowest clock counts"


class Network:
    """Three nodes whose heartbeats are out of step, and do at once what they conclude."""

    def __init__(self, clock, seed):
        self.clock, self.rng = clock, random.Random(seed)
        self.views = [ClusterView(heartbeat(node, formed=True), clock) for node in range(3)]
        self.broken, self.epoch = set(), 0

    def run(self):
        """Gives who claimed which partition, in a minute."""
        claims, order = [], self.rng.sample(self.views, 3)
        for view in order * int(60 / HEARTBEAT_SECONDS):
            self.clock.now += HEARTBEAT_SECONDS / 3
            mine = view.mine
            view.update_links()
            for partition in range(3):
                if partition in mine.epochs and not view.should_keep(partition):
                    del mine.epochs[partition]
                view.set_warm(partition, partition in mine.epochs or view.should_follow(partition))
                if partition in mine.warm and view.should_claim(partition):
                    self.epoch += 1
                    view.took_over(partition, self.epoch)
                    claims.append((mine.node, partition))
            for other in self.views:
                if tuple(sorted((mine.node, other.mine.node))) not in self.broken:
                    other.hear(deepcopy(mine), 0)
        return sorted(claims)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("link", list(combinations(range(3), 2)))
def test_with_one_link_down_each_partition_moves_once_to_the_node_that_reaches_both(clock, link, seed):
    network, bridge = Network(clock, seed), 3 - sum(link)
    network.run()
    network.broken = {link}
    assert network.run() == [(bridge, partition) for partition in link]
    assert [(view.serving(), view.is_bridge()) for view in network.views] == [
        (True, node == bridge) for node in range(3)
    ]
    network.broken = set()
    assert network.run() == [(node, node) for node in link]


@pytest.mark.parametrize("seed", range(6))
def test_a_node_that_is_lost_and_returns_moves_only_its_own_partition(clock, seed):
    network = Network(clock, seed)
    network.run()
    network.broken = {(0, 1), (0, 2)}
    assert network.run() == [(1, 0)]
    network.broken = set()
    assert network.run() == [(0, 0)]


def test_one_full_disk_stops_writes_everywhere(standby):
    assert standby.has_room()
    standby.hear(heartbeat(2, has_room=False), 0)
    assert not standby.has_room()


def test_the_lowest_memory_ceiling_counts_even_while_its_node_is_away(clock):
    view = ClusterView(heartbeat(1, memory_ceiling=900), clock)
    view.hear(heartbeat(0, memory_ceiling=300), 0)
    clock.now += 2 * SILENCE_SECONDS
    assert view.memory_ceiling() == 300
    view.hear(heartbeat(0, memory_ceiling=1200), 0)
    assert view.memory_ceiling() == 900
