"""Three nodes with TLS and a token, on a network that splits. Run it in a network namespace of its own:

    unshare --map-root-user --net python -m tests.cluster.split FOLDER SPLITS

The clients stay in that namespace, with the bridge, and can reach every node throughout.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import trustme

from space_client import Unavailable
from tests.chaos import workload
from tests.cluster.three_nodes import REGISTERS, Cluster, Register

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


def split(cluster, node):
    def routes(verb):
        for other in cluster.others(node):
            ip(node.prefix, f"route {verb} blackhole {other.host}")
            ip(other.prefix, f"route {verb} blackhole {node.host}")

    with cluster.client_of(node) as patient, ExitStack() as stack:
        stranded = stack.enter_context(cluster.client_of(node, retry_for=2))
        cluster.measure("split", node, lambda: routes("add"))
        try:
            answer = stranded.read_many(Register, limit=REGISTERS)
        except Unavailable:
            routes("delete")
        else:
            raise AssertionError(f"a node that is cut off has answered {answer}")
        cluster.check_fresh(patient)


def main(folder, splits):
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
        strike = cluster.in_turn([lambda node: split(cluster, node)] * splits)
        print(workload.run(cluster.address, folder / "evidence", strike, 3 * splits), dict(cluster.outages))
        assert not any("Traceback" in node.log for node in cluster.nodes)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
