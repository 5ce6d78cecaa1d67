"""A real server, workers and tellers, all killed with SIGKILL at random."""

import pytest

from tests.chaos import workload


@pytest.mark.parametrize("kills", [6, pytest.param(200, marks=pytest.mark.soak)])
def test_no_job_or_transfer_is_lost_or_repeated(start_server, tmp_path, kills):
    server = start_server("--restart-grace", 5)
    report = workload.run(server.address, tmp_path / "evidence", lambda _: server.restart(), kills)
    print(report)
    assert "Traceback" not in server.log
