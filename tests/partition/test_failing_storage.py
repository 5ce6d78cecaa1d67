"""While the journal refuses commits, calls are refused or put off, and no hold or entry is lost."""

from space.partition.records import Replay
from space.wire import commands
from space.wire.commands import Begin, Claim, Commit, Take
from space.wire.errors import StorageError
from tests.simulation.scripted import ITEMS, write
from tests.simulation.world import GRACE


def test_a_commit_that_never_fits_is_refused_rather_than_tried_for_ever(world, monkeypatch):
    append = world.disk.append

    def append_small(record):
        if len(record) > 2000:
            raise StorageError("no room for that")
        return append(record)

    monkeypatch.setattr(world.disk, "append", append_small)
    assert world.ask(write(*range(200))).code == "StorageError"
    assert world.ask(write(1)) == 1
    assert world.ids() == [1]


def test_a_checkpoint_stored_despite_its_error_is_not_taken_for_the_next_commit(world):
    world.partition.checkpoint_floor = 0
    world.disk.mishaps += [None, "store, then fail", "fail"]
    assert world.ask(write(1)) == world.ask(write(2)) == 1
    assert not world.disk.mishaps
    assert world.ids() == [1, 2]


def test_a_cancelled_take_is_given_back_though_storage_is_failing(world):
    world.ask(write(1))
    taken = world.run(Take(0, ITEMS))
    world.freeze(40)
    world.conversation.abandon(taken, world.clock.now)
    world.settle()
    assert world.tally["storage: crash"] == 1
    assert world.ids() == [1]


def test_a_commit_refused_by_failing_storage_still_rolls_back(world):
    world.ask(write(1))
    transaction = world.ask(Begin(0))
    world.ask(Take(0, ITEMS, transaction=transaction))
    world.freeze(40)
    assert world.ask(Commit(0, transaction)).code == "StorageError"
    assert world.ids() == [1]


def test_a_goodbye_whose_commit_fails_still_releases_its_holds(world):
    world.ask(write(1))
    world.ask(Claim(0, ITEMS))
    world.disk.mishaps.append("fail")
    world.run(commands.Bye(0))
    assert world.tally["storage: fail"] == 1
    assert not world.space.storage.holds and not world.space.sessions
    assert not Replay(world.disk.replay()).image.meta["Item"]


def test_a_client_that_is_away_while_storage_fails_is_not_told_of_a_loss_that_a_crash_undoes(world):
    world.ask(write(1))
    world.ask(Claim(0, ITEMS))
    world.freeze(200)
    (client,) = world.clients
    world.hang_up(client)
    world.clock.now += 2 * GRACE
    world.partition.step()
    world.settle()
    assert world.tally["storage: crash"] == 1
    assert world.ids("held") == [1]
    assert world.conversation.held, "the space has a hold that its client has given up"


def test_a_client_that_dies_while_storage_fails_loses_its_holds_when_it_returns(world):
    world.ask(write(1))
    world.ask(Claim(0, ITEMS))
    world.freeze(200)
    world.hang_up(world.clients[0])
    world.clock.now += 2 * GRACE
    world.partition.step()
    world.disk.mishaps.clear()
    world.partition.step()
    assert not world.space.storage.holds
    assert [meta.redelivered for meta in Replay(world.disk.replay()).image.meta["Item"].values()] == [True]
