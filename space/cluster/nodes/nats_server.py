"""A node's nats-server: a child with a configuration that we write, and which does not outlive us."""

import hmac
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from space.cluster.nodes.layout import NATS_OFFSET, NODES, ROUTE_OFFSET, Layout
from space.system.files import write_durably
from space.wire.errors import SpaceError

OLDEST_VERSION = (2, 10, 27)
USER = "space"
CONFIG_FILE = "nats.conf"
STOP_SECONDS = 10.0
LOG_BYTES = 16 << 20
CORRUPTION = re.compile(
    r"^[][\d/:. ]+\[(?:WRN|ERR|FTL)\] +(?!.*[cr]id:)(.*(?:corrupt|checksums? d\w+ not match|Missing stream).*)", re.M
)
"""What nats-server logs, and reports nowhere else, when a file fails its own checks. A line about a connection does
not count, since it may quote a stranger."""

TETHER = 'exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@"'
"""Our end of the child's standard input closes however we die, and a shell then kills the child's own process group."""


@dataclass(frozen=True)
class TlsFiles:
    """The files with which nodes prove themselves to each other."""

    certificate: Path
    key: Path
    authority: Path


def secret(token: str | None, purpose: str) -> str:
    """A password that is the same on every node that has the token, and of no use for finding the token."""
    return hmac.new((token or "").encode(), purpose.encode(), "sha256").hexdigest()


def find_program() -> str:
    needed = f"a cluster needs nats-server {'.'.join(map(str, OLDEST_VERSION))} or later on the PATH"
    program = shutil.which("nats-server")
    if program is None:
        raise SpaceError(f"{needed}, and there is none. Install it from your distribution, or from nats.io.")
    try:
        said = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace").stdout.strip()
    except OSError as error:
        raise SpaceError(f"{needed}, and {program} cannot be run: {error.strerror}") from None
    version = re.search(r"v(\d+)\.(\d+)\.(\d+)", said)
    if not version or tuple(map(int, version.groups())) < OLDEST_VERSION:
        raise SpaceError(f"{needed}, and {program} says {said[:80]!r}. Upgrade it.")
    return program


def server_name(node: int) -> str:
    return f"node{node}"


def configuration(layout: Layout, node: int, ip: str, token: str | None, tls: TlsFiles | None) -> dict[str, Any]:
    """Only the routes are open to other machines. Paths without a folder lie in the child's."""
    password = secret(token, "route")
    cluster = {
        "name": "spacegrid",
        "listen": _join(ip, layout.address(node, ROUTE_OFFSET)[1]),
        "no_advertise": True,
        "authorization": {"user": USER, "password": password, "timeout": 10},
        "routes": [
            f"nats-route://{USER}:{password}@{_join(*layout.address(other, ROUTE_OFFSET))}"
            for other in range(NODES)
            if other != node
        ],
    }
    if tls:
        files = {"cert_file": tls.certificate, "key_file": tls.key, "ca_file": tls.authority}
        cluster["tls"] = {name: str(path.absolute()) for name, path in files.items()} | {"timeout": 10}
    return {
        "server_name": server_name(node),
        "listen": _join("127.0.0.1", layout.address(node, NATS_OFFSET)[1]),
        "authorization": {"user": USER, "password": secret(token, "client"), "timeout": 10},
        "ping_interval": "2s",
        "ping_max": 3,
        "log_file": "nats.log",
        "logfile_size_limit": LOG_BYTES,
        "logfile_max_num": 2,
        # JetStream acknowledges before it flushes, unless told otherwise. We watch the disk's room ourselves.
        "jetstream": {"store_dir": ".", "sync_interval": "always", "max_file_store": 1 << 60},
        "cluster": cluster,
    }


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class NatsServer:
    """A run of nats-server. If it does not store, it only carries messages, and so has no vote."""

    def __init__(
        self, program: str, folder: Path, config: dict[str, Any], lock: int | None = None, stores: bool = True
    ) -> None:
        """The child keeps the descriptor `lock` open, so that the folder stays locked until it too is gone."""
        self.url = f"nats://{config['listen']}"
        self.password: str = config["authorization"]["password"]
        self.stores = stores
        self._log = folder / "nats.log"
        config = {key: value for key, value in config.items() if stores or key != "jetstream"}
        write_durably(folder / CONFIG_FILE, json.dumps(config, indent=2, ensure_ascii=False).encode())
        with self._log.open("ab") as log:
            self._log_read = log.tell()
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", TETHER, "sh", Path(program).absolute(), "--config", CONFIG_FILE],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                pass_fds=() if lock is None else (lock,),
            )

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def corruption(self) -> str | None:
        """Any complaint about its files that it has logged since the last call."""
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(self._log_read if self._log_read <= log.seek(0, os.SEEK_END) else 0)  # or it has been rotated
            found, self._log_read = CORRUPTION.search(log.read().decode(errors="replace")), log.tell()
            return found[1] if found else None
        return None

    def check_running(self) -> None:
        if not self.running:
            last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise SpaceError(
                f"nats-server ended with code {self._child.returncode}. The last line of {self._log} is: {last}"
            )

    def close(self) -> None:
        """On SIGTERM nats-server hands its streams' leadership on, which spares the others an election."""
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(STOP_SECONDS)
        self._child.communicate()
