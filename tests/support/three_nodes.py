"""Three real nodes, each with its nats-server, and the faults that they must survive."""

import os
import signal
import socket
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from space.cluster.nodes.layout import FIRST_PARTITION_OFFSET
from space.cluster.nodes.nats_server import secret
from space.cluster.nodes.node import LIFE_BYTES
from space.wire.commands import Stats
from space.wire.results import Welcome
from space.wire.tokens import user_token
from space_client import connect, entry
from tests.support import Server, eventually
from tests.support.nats import path_with_nats
from tests.support.raw import RawSocket
from tests.support.server import free_port

PATIENCE_SECONDS = 90
REGISTERS = 12
"""Enough registers for every partition to have one."""


@entry(id="id")
@dataclass
class Register:
    id: int
    value: int


class Node(Server):
    host = "127.0.0.1"

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    def healthy(self):
        if authority := os.environ.get("SPACE_CA"):
            channel = grpc.secure_channel(self.address, grpc.ssl_channel_credentials(Path(authority).read_bytes()))
        else:
            channel = grpc.insecure_channel(self.address)
        with channel:
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), PATIENCE_SECONDS)
        return answer.status == answer.SERVING

    def family(self):
        process = psutil.Process(self.pid)
        return [process, *process.children(recursive=True)]


class RawPeer(RawSocket):
    """Talks to a partition's owner as another node's router would."""

    def __init__(self, node, partition):
        address = node.host, node.port + FIRST_PARTITION_OFFSET + partition
        self.socket = socket.create_connection(address, PATIENCE_SECONDS)
        self.socket.sendall(bytes(LIFE_BYTES))
        self._input = self.socket.makefile("rb")


class Cluster:
    """`with Cluster(folder) as cluster` starts the nodes. `outages` has the seconds that each fault cost."""

    def __init__(self, folder, *args, partitions=None, hosts=("127.0.0.1",) * 3, prefixes=((),) * 3):
        ports = FIRST_PARTITION_OFFSET + (partitions or 3)
        first = free_port(3 * ports)
        self.nodes = []
        for index, (host, prefix) in enumerate(zip(hosts, prefixes)):
            node = Node(folder / f"node{index}", env={"PATH": path_with_nats()}, prefix=prefix)
            node.host, node.port = host, first + index * ports
            self.nodes.append(node)
        self.nodes.sort(key=lambda node: node.address)
        self.address = ",".join(node.address for node in self.nodes)
        for node in self.nodes:
            node.args = ["--cluster", self.address, *map(str, args)]
            node.args += ["--partitions", str(partitions)] if partitions else []
        self.outages = defaultdict(list)
        self._value = 0
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            for node in self.nodes:
                stack.enter_context(closing(node))
            self.start()
            self.space = stack.enter_context(connect(self.address, retry_for=PATIENCE_SECONDS))
            self.wait_until_balanced()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        with ThreadPoolExecutor() as threads:
            list(threads.map(Node.start, self.nodes))

    def owners(self):
        return [partition["owner"] for partition in self.space.stats()["partitions"]]

    def balanced(self):
        names, owners = [node.address for node in self.nodes], self.owners()
        return owners == [f"{names[p % 3]} (standby {names[(p + 1) % 3]})" for p in range(len(owners))]

    def wait_until_balanced(self):
        eventually(self.balanced, PATIENCE_SECONDS)

    def write_everywhere(self, space=None):
        self._value += 1
        for id in range(REGISTERS):
            (space or self.space).write(Register(id, self._value))

    def check_fresh(self, space):
        assert [space.get(Register, id) for id in range(REGISTERS)] == [
            Register(id, self._value) for id in range(REGISTERS)
        ]

    def client_of(self, *nodes, retry_for=PATIENCE_SECONDS):
        """A client that is connected to the first of the nodes, and known to every partition."""
        space = connect(",".join(node.address for node in nodes), retry_for=retry_for)
        self.write_everywhere(space)
        return space

    def others(self, node):
        return [other for other in self.nodes if other is not node]

    def measure(self, name, node, fault, attached=True):
        """Times the fault until a client has written to every partition. An `attached` client starts at `node`."""
        with self.client_of(*[node] * attached, *self.others(node)) as space:
            started = time.monotonic()
            fault()
            self.write_everywhere(space)
            self.outages[name].append(round(time.monotonic() - started, 2))

    def longest_pause(self, name, clients, going_on):
        """Times the slowest round of writes to every partition. The last starts after `going_on` turns false."""
        rounds, more, deadline = [], True, time.monotonic() + PATIENCE_SECONDS
        while more:
            started = time.monotonic()
            assert started < deadline
            more = going_on()
            for space in clients:
                self.write_everywhere(space)
            rounds.append(time.monotonic() - started)
        self.outages[name].append(round(max(rounds), 2))

    # Faults. Each ends with the cluster whole again.

    def kill(self, node):
        family = node.family()
        self.measure("kill", node, node.kill)
        eventually(lambda: not any(map(is_alive, family)))
        node.start()

    def stop(self, node):
        """Stops a node in good order. Partitions move before stream leaders, so the slowest round is the cost."""
        with self.client_of(node, *self.others(node)) as space:
            node.process.send_signal(signal.SIGTERM)
            self.longest_pause("stop", [space], lambda: node.running)
        assert node.process.wait() == 0
        node.start()

    def freeze_owner(self, node):
        """Freezes a node but not its nats-server, so only the fence keeps the thawed owner from its journal."""
        self._freeze("freeze owner", node, node.family()[:1], attached=False)

    def freeze_node(self, node):
        """Freezes a whole node, which looks like a power cut to the other nodes and to its clients."""
        self._freeze("freeze node", node, node.family(), attached=True)

    def _freeze(self, name, node, processes, attached):
        """Checks that an owner that was deposed while frozen gives no stale answer, to a client or to a peer."""
        with self.client_of(node) as stuck, RawPeer(node, self.nodes.index(node)) as peer, ThreadPoolExecutor() as pool:
            assert isinstance(peer.greet(token=secret(user_token(), "peer")), Welcome)
            try:
                self.measure(name, node, lambda: [process.suspend() for process in processes], attached)
                reading = pool.submit(self.check_fresh, stuck)
                peer.submit(Stats(1))
                time.sleep(0.1)
            finally:
                for process in processes:
                    process.resume()
            with suppress(ConnectionResetError):
                assert peer.receive() is None, "a deposed owner has answered"
            reading.result()

    def kill_all(self, _node):
        self.write_everywhere()
        for node in self.nodes:
            node.process.kill()
        for node in self.nodes:
            node.process.wait()
        started = time.monotonic()
        self.start()
        self.check_fresh(self.space)
        self.outages["kill all"].append(round(time.monotonic() - started, 2))

    def in_turn(self, faults):
        """A `kill_server` for the chaos workload."""
        faults = iter(faults)

        def still_returning():
            self.check_fresh(self.space)
            return not self.balanced()

        def strike(rng):
            next(faults)(rng.choice(self.nodes))
            started = time.monotonic()
            self.longest_pause("while returning", [self.space], still_returning)
            self.outages["until balanced again"].append(round(time.monotonic() - started, 2))

        return strike


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
