"""The SQLite journal against crashes, damage, forks, rivals and a full disk."""

import itertools
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
import tracemalloc
from contextlib import closing

import pytest

from space.journal import sqlite
from space.journal.files import MARK
from space.journal.sqlite import PART_BITS, SqliteJournal
from space.wire.errors import StorageError
from space.wire.limits import DISK_RESERVE_BYTES, KIB, MIB
from tests.support import eventually
from tests.support.disk import small_disk


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def short_ticks(monkeypatch):
    monkeypatch.setattr(sqlite, "TICK_SECONDS", 0.05)


def record(number):
    return b"<record %04d>" % number * 20


def fill(folder, count):
    with closing(SqliteJournal(folder)) as journal:
        for number in range(1, count + 1):
            journal.append(record(number))


def read_all(folder):
    with closing(SqliteJournal(folder)) as journal:
        return [body for _, body in journal.replay()]


def in_another_process(folder, code, sync="commit"):
    opening = "import gc, os, sys\nfrom space.journal.sqlite import *\njournal = SqliteJournal(*sys.argv[1:])\n"
    command = [sys.executable, "-c", opening + textwrap.dedent(code), folder, sync]
    return subprocess.run(command, capture_output=True, text=True)


def fill_and_crash(folder, count, sync="commit"):
    code = f"for n in range(1, {count + 1}): journal.append(b'<record %04d>' % n * 20)\nos.kill(os.getpid(), 9)"
    assert in_another_process(folder, code, sync).returncode == -signal.SIGKILL


def flip(path, marker):
    data = path.read_bytes()
    assert marker in data
    path.write_bytes(data.replace(marker, marker.upper()))


def edit(folder, statement):
    with closing(sqlite3.connect(folder / "journal.db")) as db, db:
        db.execute(statement)


def settle(journal):
    """Run upkeep until there is none, and give the number of calls that took."""
    calls = 1
    while (delay := journal.maintain()) is not None:
        time.sleep(delay)
        calls += 1
    return calls


@pytest.mark.parametrize("sync", ["commit", "second"])
def test_appended_records_survive_kill_9(folder, sync):
    fill_and_crash(folder, 1500, sync)
    assert read_all(folder) == [record(number) for number in range(1, 1501)]


def test_sync_second_flushes_once_for_many_records(folder, monkeypatch):
    with closing(SqliteJournal(folder, "second")) as journal:
        settle(journal)
        flushes, fsync = [], os.fsync
        monkeypatch.setattr(os, "fsync", lambda file: (flushes.append(file), fsync(file)))
        for number in range(50):
            journal.append(record(number))
        assert MARK.unpack((folder / "flushed").read_bytes())[0] == 0
        settle(journal)
        assert len(flushes) == 1
        assert MARK.unpack((folder / "flushed").read_bytes())[0] == 50


def test_the_folder_and_its_files_are_private(folder):
    with closing(SqliteJournal(folder)) as journal:
        journal.append(b"secret")
        assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


def test_a_second_opener_is_refused_and_the_first_keeps_its_lock(folder):
    fill(folder, 1)
    with closing(SqliteJournal(folder)) as journal:
        with pytest.raises(StorageError, match="in use by another"):
            SqliteJournal(folder)
        assert "in use by another" in in_another_process(folder, "").stderr
        journal.append(b"b")
    assert read_all(folder) == [record(1), b"b"]


def test_a_newer_format_is_refused(folder):
    fill(folder, 1)
    edit(folder, "PRAGMA user_version = 2")
    with pytest.raises(StorageError, match=r"format 2.*Upgrade"):
        SqliteJournal(folder)


def test_a_changed_byte_names_its_record_and_the_remedy(folder):
    fill(folder, 50)
    flip(folder / "journal.db", b"<record 0017>")
    with pytest.raises(StorageError, match=r"record 17 fails its checksum.*space restore"):
        read_all(folder)


@pytest.mark.parametrize("number", [1, 17, 50])
def test_a_missing_record_is_named(folder, number):
    fill(folder, 50)
    edit(folder, f"DELETE FROM records WHERE position = {number << PART_BITS}")
    with pytest.raises(StorageError, match=f"record {number} .*missing"):
        read_all(folder)


@pytest.mark.parametrize("part", range(3))
def test_a_long_record_without_one_of_its_parts_is_refused(folder, part):
    with closing(SqliteJournal(folder)) as journal:
        journal.append(bytes(3 * MIB))
    edit(folder, f"DELETE FROM records WHERE position = {(1 << PART_BITS) + part}")
    with pytest.raises(StorageError, match="record 1 is missing or incomplete"):
        read_all(folder)


@pytest.mark.parametrize("kept", [0, 50, 8 * KIB, 40 * KIB])
def test_a_truncated_database_is_refused(folder, kept):
    fill(folder, 300)
    os.truncate(folder / "journal.db", kept)
    with pytest.raises(StorageError, match=r"damaged.*space restore"):
        read_all(folder)


def test_a_damaged_log_is_not_taken_for_a_short_one(folder):
    fill_and_crash(folder, 50)
    flip(folder / "journal.db-wal", b"<record 0030>")
    for _ in range(2):
        with pytest.raises(StorageError, match=r"record 30 .* up to 50 were flushed.*accept the loss"):
            read_all(folder)
    assert b"<record 0050>" in (folder / "journal.db-wal.damaged").read_bytes()
    (folder / "flushed").unlink()
    assert read_all(folder) == [record(number) for number in range(1, 30)]


def test_damage_anywhere_gives_all_the_records_or_an_error(folder):
    fill(folder, 60)
    whole, refused = (folder / "journal.db").read_bytes(), 0
    offsets = [page + offset for page in range(0, len(whole), 4 * KIB) for offset in (0, 4, 9, 16, 105, 3990, 4093)]
    for offset in offsets:
        (folder / "journal.db").write_bytes(whole[:offset] + bytes([whole[offset] ^ 0x95]) + whole[offset + 1 :])
        try:
            assert read_all(folder) == [record(number) for number in range(1, 61)], offset
        except StorageError:
            refused += 1
    assert refused > len(offsets) // 4


def test_a_forked_child_leaves_the_parents_journal_alone(folder):
    code = """
        journal.append(b"before")
        if (child := os.fork()) == 0:
            journal.close()
            del journal
            gc.collect()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        journal.append(b"after")
        os.kill(os.getpid(), 9)
    """
    assert in_another_process(folder, code).returncode == -signal.SIGKILL
    assert read_all(folder) == [b"before", b"after"]


def test_trimmed_records_give_their_disk_back_in_slices(folder):
    with closing(SqliteJournal(folder, "second")) as journal:
        for size in [20 * MIB] + [50 * KIB] * 200:
            journal.append(bytes(size))
        journal.trim(journal.append(b"kept"))
        assert settle(journal) > 30
        journal.append(b"next")
        assert sum(path.stat().st_size for path in folder.iterdir()) < DISK_RESERVE_BYTES + 5 * MIB
        assert (folder / "journal.db").stat().st_size < 100 * KIB
    assert read_all(folder) == [b"kept", b"next"]


def test_the_more_pages_are_free_the_fewer_a_slice_gives_back(folder, monkeypatch):
    monkeypatch.setattr(sqlite, "SHRINK_WORK", 20_000)
    with closing(SqliteJournal(folder, "second")) as journal:
        journal.append(bytes(4 * MIB))
        journal.trim(2)
        free = []
        while (delay := journal.maintain()) is not None:
            free.append(journal._value("PRAGMA freelist_count"))
            time.sleep(delay)
    assert max(free) > 1000 and free[-1] == 0
    assert max(before * (before - after) for before, after in itertools.pairwise(free)) <= 20_000


def test_replay_holds_one_record_at_a_time(folder):
    with closing(SqliteJournal(folder, "second")) as journal:
        for size in [100 * KIB] * 200 + [8 * MIB]:
            journal.append(bytes(size))
        tracemalloc.start()
        try:
            peaks = [tracemalloc.get_traced_memory()[1] for _ in journal.replay()]
        finally:
            tracemalloc.stop()
    assert peaks[-2] < 400 * KIB and peaks[-1] < 12 * MIB


def append_until_refused(journal, size):
    stored = 0
    with pytest.raises(StorageError, match="Nothing was changed"):
        for _ in range(100_000):
            stored = journal.append(bytes(size))
    return stored


@pytest.mark.parametrize("size", [20 * KIB, 5 * MIB])
@pytest.mark.parametrize("remedy", ["drain", "make room"])
def test_a_full_disk_can_be_drained_and_recovers(tmp_path, size, remedy):
    with small_disk(tmp_path / "disk", 80) as disk, closing(SqliteJournal(disk / "data")) as journal:
        (disk / "ballast").write_bytes(bytes(28 * MIB))
        stored = append_until_refused(journal, size)
        assert [number for number, _ in journal.replay()] == list(range(1, stored + 1))
        if size < MIB:  # A long record can be refused while there is still room for short ones.
            time.sleep(0.3)
            assert not journal.has_room()
        for _ in range(3000):
            last = journal.append(b"taken" * 20)
        if remedy == "drain":
            journal.trim(last)
            settle(journal)
        else:
            (disk / "ballast").unlink()
        eventually(journal.has_room)
        assert (disk / "data" / "reserve").stat().st_size == DISK_RESERVE_BYTES
        assert journal.append(bytes(size)) == stored + 3001
        assert list(journal.replay())[-1] == (stored + 3001, bytes(size))


def test_a_file_size_limit_is_a_storage_error_and_loses_nothing(folder):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(SqliteJournal(folder, "second")) as journal:
        resource.setrlimit(resource.RLIMIT_FSIZE, (6 * MIB, before[1]))
        try:
            stored = append_until_refused(journal, 100 * KIB)
            assert not journal.has_room()
            assert len(list(journal.replay())) == stored
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        eventually(journal.has_room)
        journal.append(b"again")
    assert read_all(folder) == [bytes(100 * KIB)] * stored + [b"again"]
