"""The nats-server that tests use: one on the PATH that is new enough, or else Debian 13's, unpacked into .peers/.

`python -m tests.support.nats` fetches it. That needs apt, and no root.
"""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from space.cluster.nodes.nats_server import find_program
from space.wire.errors import SpaceError

UNPACKED = Path(__file__).parents[2] / ".peers" / "nats-server"


def nats_program():
    with suppress(SpaceError):
        return find_program()
    program = UNPACKED / "usr/sbin/nats-server"
    assert program.exists(), "these tests need nats-server: put it on the PATH, or run `make nats-server`"
    return str(program)


def path_with_nats():
    return f"{Path(nats_program()).parent}{os.pathsep}{os.environ['PATH']}"


def fetch():
    """From this system's own Debian mirror. The program needs no library that Debian 12 lacks."""
    targets = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", "Created-By: Packages"]
    mirrors = subprocess.run(targets, check=True, capture_output=True, text=True).stdout.split()
    mirror = next((one for one in mirrors if one.rstrip("/").endswith("/debian")), None)
    if mirror is None:
        raise SystemExit("The cluster's tests need nats-server 2.10.27 or later on the PATH.")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        scratch.chmod(0o755)
        (scratch / "lists/partial").mkdir(parents=True)
        keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (scratch / "sources.list").write_text(f"deb [signed-by={keys}] {mirror} trixie main\n")
        apt = ["apt-get", "-qq", "-oDir::Etc::SourceList=/dev/null", f"-oDir::Etc::SourceParts={name}"]
        apt += [f"-oDir::State::Lists={name}/lists", f"-oDir::Cache={name}"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", "nats-server"], cwd=scratch, check=True)
        UNPACKED.parent.mkdir(exist_ok=True)
        subprocess.run(["dpkg-deb", "--extract", next(scratch.glob("*.deb")), UNPACKED], check=True)


def provide():
    try:
        find_program()
    except SpaceError:
        if not UNPACKED.exists():
            fetch()


if __name__ == "__main__":
    provide()
