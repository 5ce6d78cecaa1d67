"""What any format version stored still opens, whole."""

import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from space_client import Conflict, connect
from tests.formats.sample import AT, Refund, Sale, sale
from tests.support.server import SPACE


@pytest.mark.parametrize("name", ["version-1.backup", "version-2.backup"])
def test_a_stored_backup_opens(name, tmp_path):
    subprocess.run([*SPACE, "restore", Path(__file__).with_name(name), "--data", tmp_path / "data"], check=True)
    with connect(tmp_path / "data") as space:
        found = space.statuses(Sale, state="any")
        assert [each.entry for each in found] == [*map(sale, range(5)), Refund(5, "c5", b"r", Decimal(1))]
        assert [each.state for each in found] == ["done", "dead", "ready", "ready", "delayed", "ready"]
        assert (found[0].result, found[1].reason) == ({"total": 3}, "no stock")
        assert space.regulate(Sale)["max_attempts"] == 7
        assert [each.id for each in space.read_many(Sale, "price > 0")] == [5, 3, 2]
        with pytest.raises(Conflict):
            space.write(Sale(9, "c9", b"r", Decimal(1)))
        assert space.get("Event", "a") == {"key": "a", "pair": (1, AT)}
        assert space.deque("recent")[:] == [1, "two"]
        assert space.priority_queue("scores").pop_many(2) == [("low", 0.5), ("high", 2**60)]
