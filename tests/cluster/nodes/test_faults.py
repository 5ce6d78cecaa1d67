"""Three nodes under the numbered-jobs workload: every job has one receipt, and no stale owner answers.

The long forms also hold the outages to their bounds, and so need a machine that is doing nothing else.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.chaos import workload
from tests.support.three_nodes import Cluster

SHORT = ["kill", "freeze_owner", "kill_all"]
LONG = ["kill", "stop", "freeze_owner", "freeze_node", "kill_all"] * 4
SHORT_SPLITS = ["split", "link"]
LONG_SPLITS = ["split", "lasting link"] * 5
OWN_NETWORK = ["unshare", "--map-root-user", "--net"]
LOSS_SECONDS, PAUSE_SECONDS = 15, 2
BOUNDS = dict.fromkeys(["kill", "freeze owner", "freeze node", "split", "one link"], LOSS_SECONDS) | {
    "stop": PAUSE_SECONDS,
    "one link, settled": PAUSE_SECONDS,
}


def check_outages(outages):
    assert BOUNDS.keys() & outages.keys()
    assert {name: outages[name] for name, bound in BOUNDS.items() if max(outages.get(name, [0])) > bound} == {}


@pytest.mark.parametrize(
    "faults",
    [pytest.param(SHORT, marks=pytest.mark.timeout(300)), pytest.param(LONG, marks=pytest.mark.soak)],
    ids=["short", "long"],
)
def test_kills_and_freezes(tmp_path, faults):
    with Cluster(tmp_path, "--restart-grace", 5) as cluster:
        strike = cluster.in_turn([getattr(cluster, fault) for fault in faults])
        print(workload.run(cluster.address, tmp_path / "evidence", strike, 3 * len(faults)), dict(cluster.outages))
        assert not any("Traceback" in node.log or "damaged" in node.log for node in cluster.nodes)
    if faults is LONG:
        check_outages(cluster.outages)


@pytest.mark.parametrize(
    "faults",
    [pytest.param(SHORT_SPLITS, marks=pytest.mark.timeout(300)), pytest.param(LONG_SPLITS, marks=pytest.mark.soak)],
    ids=["short", "long"],
)
def test_network_splits(tmp_path, faults):
    if not all(map(shutil.which, ["ip", "unshare", "nsenter"])) or subprocess.run([*OWN_NETWORK, "true"]).returncode:
        pytest.skip("needs iproute2, and permission to make network namespaces")
    command = [*OWN_NETWORK, sys.executable, "-m", "tests.cluster.nodes.network_splits", str(tmp_path), *faults]
    with subprocess.Popen(command, cwd=workload.ROOT, start_new_session=True) as scenario:
        try:
            assert scenario.wait() == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(scenario.pid, signal.SIGKILL)
    if faults is LONG_SPLITS:
        check_outages(json.loads((tmp_path / "outages.json").read_text()))
