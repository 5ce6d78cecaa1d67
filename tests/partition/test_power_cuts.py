"""A power cut may lose records that were not flushed, so it ends the open transactions."""

import time

import psutil
import pytest

from space.journal.sqlite import SqliteJournal
from space.wire.commands import Begin, Commit
from tests.simulation.scripted import write


def test_a_transaction_cannot_commit_without_a_step_that_a_power_cut_lost(world):
    transaction = world.ask(Begin(0))
    flushed = len(world.disk.records)
    world.ask(write(1, transaction=transaction))
    del world.disk.records[flushed:]
    world.disk.booted_at = world.clock.now = world.clock.now + 1
    world.restart()
    world.ask(write(2, transaction=transaction))
    assert world.ask(Commit(0, transaction)).code == "Conflict"
    assert world.ids() == []


@pytest.mark.parametrize("sync", ["commit", "second"])
def test_only_lazy_flushing_and_a_reboot_together_can_lose_records(tmp_path, sync):
    journal = SqliteJournal(tmp_path, sync)
    assert journal.may_have_lost(psutil.boot_time() - 60) == (sync == "second")
    assert not journal.may_have_lost(time.time())
    journal.close()


def test_a_power_cut_ends_transactions_even_if_the_first_commit_fails(world):
    transaction = world.ask(Begin(0))
    world.clock.now += 1
    world.disk.booted_at = world.clock.now
    world.disk.mishaps += ["fail"]
    world.restart()
    assert world.ask(Commit(0, transaction)).code == "Conflict"
