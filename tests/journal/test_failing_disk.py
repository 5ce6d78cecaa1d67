"""A commit that the disk fails never comes back, and its error gives the true cause."""

import errno
import json
import os
import resource
import shutil
import subprocess
import sys
import textwrap
from contextlib import closing

import psutil
import pytest

from space.journal.sqlite import LOG_PAGES, SqliteJournal
from space.wire.errors import StorageError
from space.wire.limits import KIB, MIB
from space_client import connect
from tests.support.failing_disk import environment_with_failing_disk

ALWAYS = 10**6
OPENING = """
import json, os, sys
from space.journal.sqlite import *
journal = SqliteJournal(*sys.argv[1:])

def attempt(record, **plans):
    os.environ.update(plans)
    try:
        outcome = ["stored", journal.append(record)]
    except StorageError as error:
        outcome = [type(error).__name__, str(error)]
    print(json.dumps(outcome), flush=True)
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return environment_with_failing_disk(tmp_path_factory.mktemp("library"))


@pytest.fixture
def crash_after(environment, tmp_path):
    """Runs code on the journal in a process that then dies, and gives the outcomes of its attempts."""

    def run(code, sync="commit"):
        program = f"{OPENING}{textwrap.dedent(code)}\nos._exit(0)"
        command = [sys.executable, "-c", program, tmp_path, sync]
        said = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
        return [json.loads(line) for line in said.splitlines()]

    return run


def read_all(folder):
    with closing(SqliteJournal(folder)) as journal:
        return [body for _, body in journal.replay()]


@pytest.mark.parametrize("size", [10, 100 * KIB, 3 * MIB])
def test_a_commit_whose_flush_fails_is_gone_after_a_crash(crash_after, tmp_path, size):
    _, (kind, message) = crash_after(f"attempt(b'kept'); attempt(bytes({size}), FAIL_FLUSH='0 1 {errno.EIO}')")
    assert kind == "StorageError"
    assert "I/O error in a flush" in message and "Nothing was changed" in message
    assert "room" not in message and "full" not in message
    assert (tmp_path / "reserve").exists()
    assert read_all(tmp_path) == [b"kept"]


def test_while_flushes_keep_failing_the_first_commit_is_in_doubt_and_later_ones_are_refused(crash_after, tmp_path):
    code = f"attempt(b'kept'); attempt(b'first', FAIL_FLUSH='0 {ALWAYS} {errno.EIO}'); attempt(b'second')"
    _, first, second = crash_after(code)
    assert first[0] == "InDoubt" and os.strerror(errno.EIO) in first[1] and "Nothing was changed" not in first[1]
    assert second[0] == "StorageError" and os.strerror(errno.EIO) in second[1]
    assert read_all(tmp_path) == [b"kept"]


@pytest.mark.parametrize("failures", [1, ALWAYS])
@pytest.mark.parametrize("call", ["FLUSH", "WRITE"])
def test_the_journal_goes_on_without_a_replay_whichever_call_fails(crash_after, tmp_path, call, failures):
    outcomes = crash_after(f"""
        for number in range(120):
            attempt(b"%d" % number * 20_000, FAIL_{call}=f"{{number % 7}} {failures} {errno.EIO}")
            attempt(b"after %d" % number, FAIL_{call}="0 0 0")
    """)
    records = [record for number in range(120) for record in (b"%d" % number * 20_000, b"after %d" % number)]
    stored = {detail: record for record, (kind, detail) in zip(records, outcomes) if kind == "stored"}
    assert 120 <= len(stored) < 240
    assert all(kind == "stored" for kind, _ in outcomes[1::2])
    assert list(enumerate(read_all(tmp_path), 1)) == list(stored.items())


@pytest.mark.parametrize("passes", [0, 1])
def test_a_failed_commit_at_the_top_of_a_reused_log_is_gone(crash_after, tmp_path, passes):
    size = LOG_PAGES * 4 * KIB
    _, (kind, _) = crash_after(f"attempt(bytes({size})); attempt(b'failed', FAIL_FLUSH='{passes} 1 {errno.EIO}')")
    assert kind == "StorageError"
    assert read_all(tmp_path) == [bytes(size)]


@pytest.mark.parametrize(
    ("code", "advice"), [(errno.EIO, "Check the disk"), (errno.EROFS, "Check the disk"), (errno.EDQUOT, "Make room")]
)
def test_a_failed_write_gives_the_systems_own_error(crash_after, code, advice):
    _, (_, message) = crash_after(f"attempt(b'kept'); attempt(b'failed', FAIL_WRITE='0 {ALWAYS} {code}')")
    assert f"{os.strerror(code)}. {advice}" in message


TAKE = """
import os, sys
from space_client import StorageError, connect
space = connect(sys.argv[1])
space.define("Job")
space.write({"n": 1}, type="Job")
os.environ["FAIL_FLUSH"] = sys.argv[2]
try:
    print("took", space.take("Job", timeout=0), flush=True)
except StorageError as error:
    print(error, flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("failures", [1, 2, 3, 4, ALWAYS])
def test_an_entry_is_either_taken_or_still_there_after_a_reopen(environment, tmp_path, failures):
    command = [sys.executable, "-c", TAKE, f"file:{tmp_path}", f"0 {failures} {errno.EIO}"]
    said = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    taken = said.startswith("took {'n': 1}")
    assert taken or ("Check the disk" in said and "room" not in said)
    assert not (taken and failures == ALWAYS)
    with connect(f"file:{tmp_path}") as space:
        assert space.count("Job", state="any") == (not taken)


def test_a_lazy_flush_that_failed_writes_its_records_again(crash_after):
    (_, message), written = crash_after(
        f"""
        import psutil
        def tick():
            journal._tick_at = 0
            journal.maintain()
        journal.append(bytes(500_000))
        os.environ["FAIL_FLUSH"] = "0 1 {errno.EIO}"
        try:
            tick()
        except StorageError as error:
            print(json.dumps(["failed", str(error)]))
        before = psutil.Process().io_counters().write_chars
        tick()
        print(psutil.Process().io_counters().write_chars - before, flush=True)
        """,
        sync="second",
    )
    assert os.strerror(errno.EIO) in message and "Nothing was changed" not in message
    assert written > 500_000


def test_a_commit_cut_short_in_its_last_page_is_gone(tmp_path):
    """The rest of that page is zeros, as is the log beneath it, so the page looks whole."""
    before, folder, crashes = resource.getrlimit(resource.RLIMIT_FSIZE), tmp_path / "data", []
    with closing(SqliteJournal(folder)) as journal:
        journal.append(b"kept")
        for limit in range(16 * KIB, MIB, 2 * KIB):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
            try:
                journal.append(bytes(9000))
                break
            except StorageError as error:
                assert "ulimit -f" in str(error)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, before)
            crashes.append(shutil.copytree(folder, tmp_path / str(limit)))
    assert crashes and all(read_all(copy) == [b"kept"] for copy in crashes)


def test_refusals_read_little_and_use_up_no_room(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(SqliteJournal(tmp_path, "second")) as journal:
        resource.setrlimit(resource.RLIMIT_FSIZE, (20 * MIB, before[1]))
        try:
            with pytest.raises(StorageError, match="File too large"):
                while True:
                    stored = journal.append(bytes(900 * KIB))
            read = psutil.Process().io_counters().read_chars
            for _ in range(100):
                with pytest.raises(StorageError, match="Nothing was changed"):
                    journal.append(bytes(900 * KIB))
            assert psutil.Process().io_counters().read_chars - read < 100 * 200 * KIB
            assert journal.append(b"taken") == stored + 1
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
