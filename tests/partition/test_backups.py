"""Restoring a backup into a journal."""

import time
from contextlib import closing

from space.cluster import restore
from space.journal.sqlite import SqliteJournal
from tests.engine.samples import Chore


def test_restore_counts_the_values_of_collections(space, tmp_path):
    space.write(Chore(1))
    space.queue("jobs").push("a", "b")
    space.backup(tmp_path / "backup")
    with closing(SqliteJournal(tmp_path / "restored")) as journal:
        assert restore.restore(tmp_path / "backup", journal, time.time()) == 3
