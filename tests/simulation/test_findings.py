"""Corners that random runs reach too seldom to guard, each played out in the simulated world."""

import random
import time

import psutil
import pytest
from msgspec import msgpack

from space.journal.sqlite import SqliteJournal
from space.partition.records import Replay
from space.wire import commands
from space.wire.codec.values import pack
from space.wire.commands import Begin, Claim, Commit, Ending, Finish, Read, Rollback, Take, Write
from space.wire.errors import StorageError
from space_client.transport.conversation import Call
from tests.simulation.model import Row
from tests.simulation.ops import SCHEMAS, batch, rows_of
from tests.simulation.world import GRACE, Client, World

ITEMS, JOBS = (msgpack.encode(commands.Query(name)) for name in ("Item", "Job"))


class Stage(World):
    def __init__(self):
        super().__init__(random.Random(0), lossy=True)
        self.clients.append(Client("only"))
        self.conversation = self.clients[0].conversation
        self.ask(commands.Define(0, list(SCHEMAS.values())))

    def run(self, *some):
        """All in one frame. Nothing is confirmed."""
        calls = [Call(command) for command in some]
        for call in calls:
            self.conversation.start(call, self.clock.now)
        self.settle()
        return calls

    def ask(self, command):
        (call,) = self.run(command)
        self.conversation.confirm([call])
        return call.answer

    def ids(self, state="ready"):
        query = msgpack.encode(commands.Query("Item", state=state))
        return [row.id for row in rows_of(self.ask(Read(0, query, None)))]

    def freeze(self, failures):
        """Until the storage has failed this many times more. A crash then loses whatever was only in memory."""
        self.disk.mishaps += ["fail"] * failures + ["crash"]
        self.conversation.post(write(99), self.clock.now)
        while not self.partition.engine.frozen:
            self.move()


def write(*ids, type="Item", code=None, transaction=0, delay=None, if_exists="replace"):
    return Write(0, [batch(type, [Row(id, 0, 0, code, 0) for id in ids], None, delay, if_exists)], 0, transaction)


@pytest.fixture
def stage():
    return Stage()


def test_a_commit_that_never_fits_is_refused_rather_than_tried_for_ever(stage, monkeypatch):
    append = stage.disk.append

    def append_small(record):
        if len(record) > 2000:
            raise StorageError("no room for that")
        return append(record)

    monkeypatch.setattr(stage.disk, "append", append_small)
    assert stage.ask(write(*range(200))).code == "StorageError"
    assert stage.ask(write(1)) == 1
    assert stage.ids() == [1]


def test_a_checkpoint_stored_despite_its_error_is_not_taken_for_the_next_commit(stage):
    stage.partition.checkpoint_floor = 0
    stage.disk.mishaps += [None, "store, then fail", "fail"]
    assert stage.ask(write(1)) == stage.ask(write(2)) == 1
    assert not stage.disk.mishaps
    assert stage.ids() == [1, 2]


def test_a_cancelled_take_is_given_back_though_storage_is_failing(stage):
    stage.ask(write(1))
    taken = stage.run(Take(0, ITEMS))
    stage.freeze(40)
    stage.conversation.abandon(taken, stage.clock.now)
    stage.settle()
    assert stage.tally["storage: crash"] == 1
    assert stage.ids() == [1]


def test_a_commit_refused_by_failing_storage_still_rolls_back(stage):
    stage.ask(write(1))
    transaction = stage.ask(Begin(0))
    stage.ask(Take(0, ITEMS, transaction=transaction))
    stage.freeze(40)
    assert stage.ask(Commit(0, transaction)).code == "StorageError"
    assert stage.ids() == [1]


def test_a_transaction_cannot_commit_without_a_step_that_a_power_cut_lost(stage):
    transaction = stage.ask(Begin(0))
    flushed = len(stage.disk.records)
    stage.ask(write(1, transaction=transaction))
    del stage.disk.records[flushed:]
    stage.disk.booted_at = stage.clock.now = stage.clock.now + 1
    stage.restart()
    stage.ask(write(2, transaction=transaction))
    assert stage.ask(Commit(0, transaction)).code == "Conflict"
    assert stage.ids() == []


@pytest.mark.parametrize("sync", ["commit", "second"])
def test_only_lazy_flushing_and_a_reboot_together_can_lose_records(tmp_path, sync):
    journal = SqliteJournal(tmp_path, sync)
    assert journal.may_have_lost(psutil.boot_time() - 60) == (sync == "second")
    assert not journal.may_have_lost(time.time())
    journal.close()


def test_finishing_cannot_skip_the_middle_of_a_group(stage):
    stage.ask(write(1, 2, 3, type="Job"))
    held = stage.ask(Claim(0, JOBS, 3))
    refusals = stage.ask(Finish(0, [Ending("Job", held.meta[0].hold, held.seqs[::2])]))
    assert refusals.endings[0][1].code == "Conflict"


def test_calls_that_share_a_frame_act_as_they_would_alone(stage):
    stage.ask(write(1, code=7))
    clashing, overwriting = stage.run(write(2, code=7), write(2))
    assert (clashing.answer.code, overwriting.answer) == ("Conflict", 1)
    stage.ask(Write(0, [batch("Job", [Row(id, id // 3, 0, None, 0) for id in (1, 2, 3)], None, None, "replace")]))
    assert [rows_of(call.answer)[0].id for call in stage.run(Take(0, JOBS), Take(0, JOBS))] == [1, 2]


def test_a_transaction_s_write_hides_a_namesake_that_came_later(stage):
    transaction = stage.ask(Begin(0))
    stage.ask(write(1, code=7, transaction=transaction))
    stage.ask(write(1))
    for look in commands.Get(0, ITEMS, pack([1]), None, transaction), Read(0, ITEMS, None, 0, transaction):
        assert [row.code for row in rows_of(stage.ask(look))] == [7]


def test_a_rollback_leaves_delayed_what_the_transaction_replaced_and_took(stage):
    stage.ask(write(1, delay=60))
    for end, left in (Rollback, [1]), (Commit, []):
        transaction = stage.ask(Begin(0))
        stage.ask(write(1, transaction=transaction))
        assert stage.ask(Take(0, ITEMS, transaction=transaction))
        assert stage.ask(end(0, transaction)) is None
        assert stage.ids("delayed") == stage.ids("any") == left


def test_a_claim_that_is_answered_again_knows_that_its_time_limit_has_passed(stage):
    stage.ask(write(1))
    claim = Call(Claim(0, ITEMS, time_limit=1))
    stage.conversation.start(claim, stage.clock.now)
    while not stage.space.core.holds:
        stage.move()
    stage.hang_up(stage.clients[0])
    stage.clock.now += 2
    stage.partition.step()
    stage.settle()
    assert claim.answer.seqs and not stage.conversation.held


def test_the_space_starts_again_after_dropping_a_type_that_an_open_transaction_once_wrote(stage):
    transaction = stage.ask(Begin(0))
    stage.ask(write(1, transaction=transaction))
    stage.ask(Take(0, ITEMS, transaction=transaction))
    stage.ask(commands.DropType(0, "Item"))
    stage.restart()
    assert stage.ask(Commit(0, transaction)).code == "Conflict"


def test_a_finished_entry_may_be_changed_to_a_unique_key_that_is_in_use(stage):
    stage.ask(commands.Regulate(0, "Item", pack({"keep_done": 60})))
    stage.ask(write(1))
    held = stage.ask(Claim(0, ITEMS))
    stage.ask(Finish(0, [Ending("Item", held.meta[0].hold, held.seqs)]))
    stage.ask(write(2, code=7))
    finished = msgpack.encode(commands.Query("Item", state="done"))
    assert stage.ask(commands.Change(0, finished, pack({"set": {"code": 7}}))) == 1


def test_a_goodbye_whose_commit_fails_still_releases_its_holds(stage):
    stage.ask(write(1))
    stage.ask(Claim(0, ITEMS))
    stage.disk.mishaps.append("fail")
    stage.run(commands.Bye(0))
    assert stage.tally["storage: fail"] == 1
    assert not stage.space.core.holds and not stage.space.sessions
    assert not Replay(stage.disk.replay()).image.meta["Item"]


def test_a_client_that_is_away_while_storage_fails_is_not_told_of_a_loss_that_a_crash_undoes(stage):
    stage.ask(write(1))
    stage.ask(Claim(0, ITEMS))
    stage.freeze(200)
    (client,) = stage.clients
    stage.hang_up(client)
    stage.clock.now += 2 * GRACE
    stage.partition.step()
    stage.settle()
    assert stage.tally["storage: crash"] == 1
    assert stage.ids("held") == [1]
    assert stage.conversation.held, "the space has a hold that its client has given up"


def test_a_client_that_dies_while_storage_fails_loses_its_holds_when_it_returns(stage):
    stage.ask(write(1))
    stage.ask(Claim(0, ITEMS))
    stage.freeze(200)
    stage.hang_up(stage.clients[0])
    stage.clock.now += 2 * GRACE
    stage.partition.step()
    stage.disk.mishaps.clear()
    stage.partition.step()
    assert not stage.space.core.holds
    assert [meta.redelivered for meta in Replay(stage.disk.replay()).image.meta["Item"].values()] == [True]


def test_finishes_that_share_a_frame_each_get_their_own_answer(stage):
    stage.ask(write(1, 2, 3))
    held = [stage.ask(Claim(0, ITEMS)) for _ in range(3)]
    one, two, three = (Ending("Item", entries.meta[0].hold, entries.seqs) for entries in held)
    calls = stage.run(*(Finish(0, [ending]) for ending in (one, one, two)))
    assert [call.answer and [(at, failure.code) for at, failure, _ in call.answer.endings] for call in calls] == [
        None,
        [(0, "HoldLost")],
        None,
    ]
    assert stage.ids("held") == [3]
    assert stage.ask(Finish(0, [three])) is None
    assert stage.ids("any") == []


def test_a_change_of_a_subclass_finds_its_successor_to_a_held_base_entry(stage):
    stage.ask(write(1))
    stage.ask(Claim(0, ITEMS))
    stage.ask(Write(0, [batch("Item", [Row(1, 0, 0, None, 0, sub=1)], None, None, "replace")]))
    query = msgpack.encode(commands.Query("SubItem", where="id = 1"))
    assert stage.ask(commands.Change(0, query, pack({"add": {"p": 1}}))) == 1


def test_only_the_first_of_a_group_pays_for_a_time_limit_whatever_its_class(stage):
    for subs in ([0, 1], [1, 0]):
        rows = [Row(id, 0, 0, None, 0, sub) for id, sub in enumerate(subs)]
        stage.ask(Write(0, [batch("Job", [row], None, None, "replace") for row in rows]))
        stage.ask(Claim(0, JOBS, 2, 0, 1.0))
        stage.clock.now += 1
        every = msgpack.encode(commands.Query("Job", state="any"))
        assert [meta.attempts for meta in stage.ask(Read(0, every, None, meta=True)).meta] == [1, 0]
        stage.ask(commands.Clear(0, every))


def test_a_power_cut_ends_transactions_even_if_the_first_commit_fails(stage):
    transaction = stage.ask(Begin(0))
    stage.clock.now += 1
    stage.disk.booted_at = stage.clock.now
    stage.disk.mishaps += ["fail"]
    stage.restart()
    assert stage.ask(Commit(0, transaction)).code == "Conflict"
