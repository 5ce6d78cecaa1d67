"""Restoring a backup into a journal."""

import time
from contextlib import closing

from space.journal.sqlite import SqliteJournal
from space.partition import backups
from tests.engine.samples import Chore


def test_restore_counts_the_values_of_collections(space, tmp_path):
    space.write(Chore(1))
    space.queue("jobs").push("a", "b")
    space.backup(tmp_path / "backup")
    with closing(SqliteJournal(tmp_path / "restored")) as journal:
        assert backups.restore(tmp_path / "backup", journal, time.time()) == 3
