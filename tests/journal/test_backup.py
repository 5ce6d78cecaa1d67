"""A backup file is read whole, or refused."""

import pytest

from space.journal.backup import MAGIC, BackupWriter, read_backup
from space.wire.errors import StorageError

RECORDS = [b"first", b"", b"third" * 5]


def backup_of(records):
    writer = BackupWriter()
    return b"".join([*map(writer.piece, records), writer.end()])


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "backup").write_bytes(data)
        return list(read_backup(tmp_path / "backup"))

    return read


@pytest.mark.parametrize("records", [RECORDS, []])
def test_records_come_back(read, records):
    assert read(backup_of(records)) == records


def test_every_truncation_and_every_changed_byte_is_refused(read):
    whole = backup_of(RECORDS)
    for offset in range(len(whole)):
        for damaged in (whole[:offset], whole[:offset] + bytes([whole[offset] ^ 0x41]) + whole[offset + 1 :]):
            with pytest.raises(StorageError):
                read(damaged)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (backup_of(RECORDS).replace(b"third", b"THIRD"), "record 3 fails its checksum"),
        (backup_of(RECORDS) * 2, "follows the end"),
        (b"id,priority\n1,7\n2,3\n3,3\n", "is not a backup"),
        (MAGIC + b"\0\0\0\2", "format 2.*Upgrade"),
    ],
    ids=["damaged", "two files joined", "another kind of file", "newer"],
)
def test_the_refusal_says_why(read, data, message):
    with pytest.raises(StorageError, match=message):
        read(data)


def test_an_absent_file_is_a_storage_error(tmp_path):
    with pytest.raises(StorageError, match="No such file"):
        list(read_backup(tmp_path / "absent"))
