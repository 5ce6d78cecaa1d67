"""The read-only token shows that callers wait, and with what query, but never the values that they passed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from space_client import connect
from tests.support import eventually


@pytest.mark.parametrize("partitions", [1, 4])
def test_a_reader_sees_no_parameter_or_template_value(start_server, partitions):
    server = start_server("--token", "full", "--read-token", "look", "--partitions", partitions, data=None)
    with (
        connect(server.address, token="full") as space,
        connect(server.address, token="look") as reader,
        ThreadPoolExecutor(8) as threads,
    ):
        space.define("Reset", id="id")
        asks = [("code = ?", "secret-1"), ("code = ?", "secret-2"), ("id = ?", "secret-3"), ({"code": "secret-4"},)]
        takes = [threads.submit(space.take, "Reset", *ask, timeout=60) for ask in asks]
        members = space.subscribe(space.snapshot("Reset", "pin = ?", "secret-5"), member="m")
        try:
            eventually(lambda: all(f"secret-{n}" in str(space.stats()) for n in range(1, 5)))
            figures = reader.stats()
        finally:
            space.write_many([{"id": f"secret-{n}", "code": f"secret-{n}"} for n in range(1, 5)], type="Reset")
        assert "secret" not in str(figures)
        waiting = {one["query"]: one["waiters"] for one in figures["types"]["Reset"]["waiting"] if one["waiters"]}
        assert waiting == {"code = ?": 2, "id = ?": 1, "{'code': '?'}": 1}
        assert all(take.result(30) for take in takes)
        members.close()
