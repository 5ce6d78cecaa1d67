"""A data folder's lock, its flushes, and what it knows of the boot that wrote it."""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing

import pytest

from space.journal import files
from space.journal.lock import FolderLock
from space.journal.sqlite import SqliteJournal
from space.system import disk
from space.wire.errors import StorageError
from space_client import connect


def python(code, *arguments, **options):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, **options)


def test_copying_an_open_folder_does_not_unlock_it(tmp_path):
    address = f"file:{tmp_path / 'data'}"
    with connect(address) as space:
        space.queue("jobs").push(1)
        shutil.copytree(tmp_path / "data", tmp_path / "copy")
        assert "in use" in python("import space_client, sys; space_client.connect(sys.argv[1])", address).stderr
        space.queue("jobs").push(2)
        shutil.copytree(tmp_path / "data", tmp_path / "crashed")
    with connect(f"file:{tmp_path / 'crashed'}") as space:
        assert [space.queue("jobs").pop(timeout=0) for _ in range(2)] == [1, 2]


FORK = """
import os, sys
from space.journal.sqlite import SqliteJournal
journal = SqliteJournal(sys.argv[1])
if os.fork() == 0:
    {child}
else:
    {parent}
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("child", "parent", "locked"),
    [("journal.close(); sys.exit()", "os.wait()", True), ("pass", "os._exit(0)", False)],
    ids=["the child ends", "the parent dies"],
)
def test_the_lock_stays_with_the_parent_of_a_fork(tmp_path, child, parent, locked):
    command = [sys.executable, "-c", FORK.format(child=child, parent=parent), tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        if locked:
            with pytest.raises(StorageError, match="in use"):
                FolderLock(tmp_path)
        else:
            process.wait()
            SqliteJournal(tmp_path).close()


def test_without_fcntl_only_a_data_folder_is_refused(tmp_path):
    code = """
import sys
sys.modules["fcntl"] = None
from space_client import connect
with connect("memory:") as space:
    space.queue("jobs").push(1)
    print(space.queue("jobs").pop())
connect("file:" + sys.argv[1])
"""
    ended = python(code, tmp_path)
    assert ended.stdout == "1\n"
    assert "StorageError: a data folder needs flock" in ended.stderr


def test_every_new_name_on_the_way_to_a_journal_is_flushed(tmp_path, monkeypatch):
    flushed, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (flushed.add(os.fstat(file).st_ino), fsync(file)))
    SqliteJournal(tmp_path / "one" / "two").close()
    assert flushed >= {(tmp_path / path).stat().st_ino for path in ("", "one", "one/two")}
    assert tmp_path.parent.stat().st_ino not in flushed


def test_on_macos_a_flush_empties_the_drives_cache(tmp_path, monkeypatch):
    asked = []
    with closing(SqliteJournal(tmp_path, "second")) as journal:
        journal.append(b"a")
        monkeypatch.setattr(sys, "platform", "darwin")
        monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        monkeypatch.setattr(fcntl, "fcntl", lambda file, command: asked.append((os.fstat(file).st_ino, command)))
        journal.trim(2)
        disk.flush_folder(tmp_path)
        assert asked == [(path.stat().st_ino, 51) for path in (tmp_path / "journal.db-wal", tmp_path)]


@pytest.fixture
def boot(tmp_path, monkeypatch):
    """Starts the machine again, or another one."""
    monkeypatch.setattr(files, "BOOT_ID", tmp_path / "boot_id")

    def boot():
        files.BOOT_ID.write_text(os.urandom(8).hex())

    boot()
    return boot


@pytest.mark.parametrize("reopened_with", ["commit", "second"])
@pytest.mark.parametrize("rebooted", [False, True])
@pytest.mark.parametrize("sync", ["commit", "second"])
def test_only_lazy_flushing_a_crash_and_another_boot_together_lose_records(
    tmp_path, boot, sync, rebooted, reopened_with
):
    folder, crashed = tmp_path / "data", tmp_path / "crashed"
    with closing(SqliteJournal(folder, sync)) as journal:
        journal.append(b"a")
        shutil.copytree(folder, crashed, ignore=shutil.ignore_patterns("reserve"))
    if rebooted:
        boot()
    with closing(SqliteJournal(folder, reopened_with)) as journal:
        assert not journal.may_have_lost(0)
    for _ in range(2):  # A start that stores nothing has not yet acted on the loss.
        with closing(SqliteJournal(crashed, reopened_with)) as journal:
            assert journal.may_have_lost(time.time()) == (sync == "second" and rebooted)
    with closing(SqliteJournal(crashed, reopened_with)) as journal:
        journal.append(b"b")
    with closing(SqliteJournal(crashed, reopened_with)) as journal:
        assert not journal.may_have_lost(0)
