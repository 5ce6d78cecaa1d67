"""The chooser hands out what one partition with all the entries would, and stops where it cannot tell."""

import random
from copy import deepcopy

import pytest

from space.cluster.coordinator.chooser import Contender, SortedRun, choose

RULE, A, B = ("Job", None), ("Job\ntenant", "a"), ("Job\ntenant", "b")


def run(partition, seqs, *, keys=(), sizes=(), accounts=(), leaders=(), more=False):
    return SortedRun(partition, list(seqs), list(keys), list(sizes), list(accounts), list(leaders), more, 0)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("clock", [None, 0], ids=["fast path", "in turns"])
def test_one_contender_gets_the_best_that_the_limits_allow(seed, clock):
    rng = random.Random(seed)
    for _ in range(50):
        entries = sorted((rng.randrange(4), seq, int(3 * rng.random() ** 3)) for seq in range(1, rng.randrange(99)))
        shares = [[(key, seq) for key, seq, home in entries if home == at] for at in range(3)]
        runs = tuple(
            run(at, [seq for _, seq in own], keys=[key for key, _ in own], sizes=[10] * len(own), accounts=[(RULE,)])
            for at, own in enumerate(shares)
        )
        wanted, allowed, fitting = rng.randint(1, 99), {RULE: rng.randrange(99)}, rng.randint(1, 99)
        before = deepcopy(([one.seqs for one in runs], allowed))
        choice = choose([Contender(0, runs)], allowed, wanted, clock=clock, room_bytes=10 * fitting - 1)
        expected = entries[: min(wanted, allowed[RULE], fitting)]
        assert list(zip(choice.seqs, choice.homes)) == [(seq, home) for _, seq, home in expected]
        assert choice.too_large == (fitting < min(wanted, allowed[RULE], len(entries)))
        assert not choice.too_shallow and ([one.seqs for one in runs], allowed) == before


@pytest.mark.parametrize("clock", [None, 0], ids=["fast path", "in turns"])
def test_nothing_is_chosen_that_an_unshown_entry_could_beat(clock):
    contenders = [Contender(0, (run(0, [1, 2], more=True), run(1, [7, 8, 9])))]
    assert choose(contenders, {}, 2, clock=clock).seqs == [1, 2]
    choice = choose(contenders, {}, 3, clock=clock)
    assert list(choice.too_shallow) == [0] and 7 not in choice.seqs


def test_a_used_up_account_says_nothing_of_the_entries_behind_it():
    choice = choose([Contender(0, (run(0, [1], accounts=[(A,)], leaders=[0], more=True),))], {A: 0}, 1)
    assert (choice.seqs, choice.held_back, list(choice.too_shallow)) == ([], {A}, [0])


def test_an_entry_goes_only_after_its_groups_leader():
    shown = run(0, [1, 2, 3, 4], accounts=[(A,), (B,), (B,), (B,)], leaders=[0, 1, 0, 3])
    assert choose([Contender(0, (shown,))], {A: 0}).seqs == [3, 4]


def test_values_take_turns_and_a_tie_goes_to_the_best_entry():
    contenders = [Contender("a", (run(0, [5, 6]),), 1), Contender("b", (run(0, [3]), run(1, [4])), 1)]
    choice = choose([*contenders, Contender("c", (run(1, [9]),), 0)], {}, clock=1)
    assert choice.seqs == [9, 3, 5, 4, 6]
    assert choice.turns == [("c", 2), ("b", 3), ("a", 4), ("b", 5), ("a", 6)]


def test_no_value_has_a_second_turn_while_some_are_unshown():
    choice = choose([Contender("a", (run(0, [1, 2]),))], {}, clock=0, more_contenders_in=[1])
    assert (choice.seqs, list(choice.too_shallow)) == ([1], [1])


def test_members_share_the_common_entries_while_they_have_room():
    common = (run(0, [1, 3, 5, 7]), run(1, [2, 6]))
    members = [Contender("x", common, 1, room=1), Contender("y", common, 2, room=9)]
    choice = choose([*members, Contender("z", (run(1, [4]), *common), 3, room=2)], {}, clock=3, horizon=6)
    dealt = [(name, seq) for (name, _), seq in zip(choice.turns, choice.seqs)]
    assert dealt == [("x", 1), ("y", 2), ("z", 3), ("y", 5), ("z", 4), ("y", 6)]
