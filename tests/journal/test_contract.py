"""What every durable journal must do. Another kind joins by adding a store to `STORES`."""

import random
from contextlib import closing

import pytest

from space.journal import Deposed
from space.journal.jetstream import JetStreamJournal
from space.journal.memory import NoJournal
from space.journal.sqlite import SqliteJournal
from space.wire.errors import StorageError
from space.wire.limits import MIB


def sqlite_store(sync):
    return lambda request: lambda: SqliteJournal(request.getfixturevalue("tmp_path") / "data", sync)


def jetstream_store(request):
    return lambda: JetStreamJournal(request.getfixturevalue("nats_stream"))


STORES = {"sqlite-commit": sqlite_store("commit"), "sqlite-second": sqlite_store("second"), "nats": jetstream_store}
"""Given pytest's `request`, each makes a new store and returns a function that opens its journal."""


@pytest.fixture(params=STORES)
def reopen(request):
    """Closes the journal if it is open, and opens it."""
    open_journal, opened = STORES[request.param](request), []

    def reopen():
        if opened:
            opened.pop().close()
        opened.append(open_journal())
        return opened[0]

    yield reopen
    for journal in opened:
        journal.close()


def test_a_new_journal_is_empty_durable_and_has_room(reopen):
    journal = reopen()
    assert list(journal.replay()) == []
    assert journal.durable
    assert journal.has_room()


def test_records_come_back_whole_and_numbered_from_one(reopen):
    records = [b"", b"\0", *(random.Random(size).randbytes(size) for size in (MIB - 1, MIB, MIB + 1, 3 * MIB)), b"z"]
    journal = reopen()
    list(journal.replay())
    assert [journal.append(record) for record in records] == list(range(1, 8))
    assert list(journal.replay()) == list(enumerate(records, 1))
    assert list(reopen().replay()) == list(enumerate(records, 1))


def test_numbers_go_on_after_everything_is_trimmed(reopen):
    journal = reopen()
    list(journal.replay())
    journal.append(b"a")
    journal.trim(journal.append(b"b") + 1)
    journal.maintain()
    journal = reopen()
    assert list(journal.replay()) == []
    assert journal.append(b"c") == 3
    assert list(reopen().replay()) == [(3, b"c")]


@pytest.mark.parametrize("seed", range(3))
def test_random_use_agrees_with_a_list(reopen, seed):
    rng, journal, model, last = random.Random(seed), reopen(), [], 0
    assert list(journal.replay()) == []
    for _ in range(300):
        roll = rng.random()
        if roll < 0.7:
            last += 1
            model.append((last, rng.randbytes(rng.choice([0, 10, 5000, MIB + 5 if roll < 0.05 else 100]))))
            assert journal.append(model[-1][1]) == last
        elif roll < 0.78:
            first = rng.randint(max(1, last - 20), last + 1)
            journal.trim(first)
            model = [(number, record) for number, record in model if number >= first]
        elif roll < 0.93:
            journal.maintain()
        else:
            journal = reopen() if roll < 0.96 else journal
            assert list(journal.replay()) == model
    assert list(reopen().replay()) == model


def test_two_writers_never_both_commit(request, tmp_path):
    """SQLite keeps the second writer out. JetStream lets it in, and deposes the first for good."""
    with closing(SqliteJournal(tmp_path)), pytest.raises(StorageError):
        SqliteJournal(tmp_path)
    open_journal = jetstream_store(request)
    old, new = open_journal(), open_journal()
    list(old.replay())
    old.append(b"acknowledged")
    assert list(new.replay()) == [(1, b"acknowledged")]
    for number in range(2, 5):  # The old writer's later messages would each have the right expected number.
        for stale in (lambda: old.append(b"stale"), lambda: old.trim(2), lambda: list(old.replay())):
            with pytest.raises(Deposed):
                stale()
        assert new.append(b"new") == number
    assert [record for _, record in open_journal().replay()] == [b"acknowledged", b"new", b"new", b"new"]


def test_no_journal_counts_records_and_keeps_none():
    journal = NoJournal()
    assert [journal.append(b"a"), journal.append(b"b")] == [1, 2]
    assert (list(journal.replay()), journal.durable, journal.has_room()) == ([], False, True)
