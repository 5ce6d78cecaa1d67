"""`space backup` and `space restore`."""

import threading
from dataclasses import dataclass

import pytest

from space_client import connect, entry
from tests.support import eventually

ACCOUNTS = 20_000


@entry(id="id", ordered=["balance"])
@dataclass
class Account:
    id: int
    balance: int
    padding: str = "." * 200


@dataclass
class Receipt:
    number: int


def test_a_backup_taken_under_writes_is_one_moment_of_the_space(run, server, start_server, tmp_path):
    transfers, stop = [], threading.Event()
    with connect(server.address) as live:

        def transfer():
            while not stop.is_set():
                number = len(transfers)
                with live.transaction() as tx:  # Far apart, so that different slices of the backup hold them.
                    tx.change(Account, "id = ?", number % 100, add={"balance": -1})
                    tx.change(Account, "id = ?", ACCOUNTS - 1 - number % 100, add={"balance": 1})
                    tx.write(Receipt(number))
                transfers.append(number)

        live.write_many([Account(number, 100) for number in range(ACCOUNTS)])
        live.regulate(Account, max_attempts=9)
        assert live.claim(Account, "id = 5000")
        writer = threading.Thread(target=transfer)
        writer.start()
        try:
            before = eventually(lambda: len(transfers))
            run("backup", tmp_path / "backup", "--address", server.address)
            after = len(transfers)
        finally:
            stop.set()
            writer.join()
    [report] = run("restore", tmp_path / "backup", "--data", tmp_path / "restored", "--json").lines
    with connect(start_server(data=tmp_path / "restored").address) as restored:
        receipts = [receipt.number for receipt in restored.scan(Receipt)]
        assert before <= len(receipts) <= after + 1 and before < after
        assert receipts == list(range(len(receipts)))
        assert report["entries"] == ACCOUNTS + len(receipts)
        assert restored.count(Account) == ACCOUNTS
        totals = [
            restored.select(f"SELECT sum(balance) AS s FROM Account WHERE id {side} 100")[0]["s"]
            for side in ("<", ">=")
        ]
        assert totals == [100 * 100 - len(receipts), 100 * (ACCOUNTS - 100) + len(receipts)]
        assert restored.regulate(Account)["max_attempts"] == 9


@pytest.fixture
def backup(run, space, tmp_path):
    space.write_many([Account(number, 100) for number in range(3000)])
    run("backup", tmp_path / "backup")
    return tmp_path / "backup"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-8], "cut short"),
        (lambda data: data[:-5000] + b"!" + data[-4999:], "checksum"),
        (lambda data: b"id,balance\n", "not a backup"),
    ],
)
def test_a_damaged_backup_leaves_nothing(run, backup, tmp_path, damage, words):
    damaged, folder = tmp_path / "damaged", tmp_path / "data"
    damaged.write_bytes(damage(backup.read_bytes()))
    assert words in run("restore", damaged, "--data", folder, code=6).stderr
    assert list(folder.iterdir()) == []
    run("restore", backup, "--data", folder)
    assert run("count", "Account", "--address", f"file:{folder}").stdout == "3000\n"


def test_a_failure_midway_leaves_nothing(run, backup, tmp_path, monkeypatch):
    from space.journal.sqlite import SqliteJournal
    from space_client import StorageError

    append = SqliteJournal.append

    def append_then_fail(journal, record):
        append(journal, record)
        raise StorageError("the disk is full")

    monkeypatch.setattr(SqliteJournal, "append", append_then_fail)
    assert "the disk is full" in run("restore", backup, "--data", tmp_path / "data", code=6).stderr
    assert list((tmp_path / "data").iterdir()) == []


def test_restore_leaves_an_existing_space_alone(run, backup, tmp_path):
    with connect(tmp_path / "data") as other:
        other.write(Receipt(1))
    assert "is not empty" in run("restore", backup, "--data", tmp_path / "data", code=5).stderr
    assert run("read", "Receipt", "--address", f"file:{tmp_path / 'data'}").lines == [{"number": 1}]
