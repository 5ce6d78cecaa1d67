"""Three nodes under the numbered-jobs workload: every job has one receipt, and no stale owner answers."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.chaos import workload
from tests.cluster.three_nodes import Cluster

SHORT = ["kill", "freeze_owner", "kill_all"]
LONG = ["kill", "stop", "freeze_owner", "freeze_node", "kill_all"] * 4
OWN_NETWORK = ["unshare", "--map-root-user", "--net"]


@pytest.mark.parametrize(
    "faults",
    [pytest.param(SHORT, marks=pytest.mark.timeout(300)), pytest.param(LONG, marks=pytest.mark.soak)],
    ids=["short", "long"],
)
def test_kills_and_freezes(tmp_path, faults):
    with Cluster(tmp_path, "--restart-grace", 5) as cluster:
        strike = cluster.in_turn([getattr(cluster, fault) for fault in faults])
        print(workload.run(cluster.address, tmp_path / "evidence", strike, 3 * len(faults)), dict(cluster.outages))
        assert not any("Traceback" in node.log for node in cluster.nodes)


@pytest.mark.parametrize(
    "splits", [pytest.param(1, marks=pytest.mark.timeout(300)), pytest.param(5, marks=pytest.mark.soak)]
)
def test_network_splits(tmp_path, splits):
    if not all(map(shutil.which, ["ip", "unshare", "nsenter"])) or subprocess.run([*OWN_NETWORK, "true"]).returncode:
        pytest.skip("needs iproute2, and permission to make network namespaces")
    command = [*OWN_NETWORK, sys.executable, "-m", "tests.cluster.split", str(tmp_path), str(splits)]
    with subprocess.Popen(command, cwd=workload.ROOT, start_new_session=True) as scenario:
        try:
            assert scenario.wait() == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(scenario.pid, signal.SIGKILL)
