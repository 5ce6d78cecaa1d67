"""Three nodes with TLS and a token, on a network that splits. Run it in a network namespace of its own:

    unshare --map-root-user --net python -m tests.cluster.nodes.network_splits FOLDER FAULT...

The clients stay in that namespace, with the bridge, and can reach every node throughout.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import trustme

from space_client import Unavailable
from tests.chaos import workload
from tests.support import eventually
from tests.support.three_nodes import PATIENCE_SECONDS, REGISTERS, Cluster, Register

HOSTS = ["10.74.10.1", "10.74.10.2", "10.74.10.3"]


def ip(prefix, *commands):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


def add_machine(stack, index):
    """Gives the prefix that runs a command there."""
    keeper = ["unshare", "--net", "sh", "-c", "echo; read _"]
    process = stack.enter_context(subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    process.stdout.readline()
    prefix = ["nsenter", "--net", "--target", str(process.pid)]
    ip([], f"link add v{index} type veth peer name eth netns {process.pid}", f"link set v{index} master hub up")
    ip(prefix, "link set lo up", f"address add {HOSTS[index]}/24 dev eth", "link set eth up")
    return prefix


def set_links(verb, node, others):
    for other in others:
        ip(node.prefix, f"route {verb} blackhole {other.host}")
        ip(other.prefix, f"route {verb} blackhole {node.host}")


def split(cluster, node):
    others = cluster.others(node)
    with cluster.client_of(node) as patient, cluster.client_of(node, retry_for=2) as stranded:
        cluster.measure("split", node, lambda: set_links("add", node, others))
        with pytest.raises(Unavailable):
            stranded.read_many(Register, limit=REGISTERS)
        assert [one.healthy() for one in (node, *others)] == [False, True, True]
        set_links("delete", node, others)
        cluster.check_fresh(patient)
    eventually(node.healthy, PATIENCE_SECONDS)


def break_link(seconds, cluster, node):
    """Every node serves on, and no partition moves a second time."""
    far, bridge = cluster.others(node)

    def claims():
        return [one.log.count("this node owns") for one in cluster.nodes]

    cluster.measure("one link", node, lambda: set_links("add", node, [far]))
    eventually(lambda: all(owner.startswith(bridge.address) for owner in cluster.owners()), PATIENCE_SECONDS)
    with ExitStack() as stack:
        clients = [stack.enter_context(cluster.client_of(one)) for one in cluster.nodes]
        settled, deadline = claims(), time.monotonic() + seconds
        cluster.longest_pause("one link, settled", clients, lambda: time.monotonic() < deadline)
        assert claims() == settled
        assert all(one.healthy() for one in cluster.nodes)
    set_links("delete", node, [far])


FAULTS = {"split": split, "link": partial(break_link, 1), "lasting link": partial(break_link, 20)}
"""The last outlasts two of JetStream's elections."""


def main(folder, faults):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert(*HOSTS).private_key_and_cert_chain_pem.write_to_path(pair := folder / "node.pem")
    os.environ.update(SPACE_TOKEN="sesame", SPACE_CA=str(folder / "ca.pem"), no_grpc_proxy=",".join(HOSTS))
    security = ["--token", "sesame", "--tls-cert", pair, "--tls-key", pair, "--tls-ca", folder / "ca.pem"]
    ip([], "link set lo up", "link add hub type bridge", "address add 10.74.10.254/24 dev hub", "link set hub up")
    with ExitStack() as stack:
        prefixes = [add_machine(stack, index) for index in range(3)]
        cluster = Cluster(folder, *security, "--restart-grace", 5, hosts=HOSTS, prefixes=prefixes)
        stack.enter_context(cluster)
        strike = cluster.in_turn([partial(FAULTS[fault], cluster) for fault in faults])
        print(workload.run(cluster.address, folder / "evidence", strike, 3 * len(faults)), dict(cluster.outages))
        assert not any("Traceback" in node.log for node in cluster.nodes)
    (folder / "outages.json").write_text(json.dumps(cluster.outages))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
