"""Installs peers' servers into .peers/, without root: conda-forge's build if there is micromamba, else Debian's."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

PEERS = Path(__file__).parent.parent / ".peers"


def program(name: str, conda: str | None, debian: list[str]) -> list[str]:
    """The command that runs a program. `debian` lists its package and the libraries that a system may lack."""
    home = PEERS / (conda or debian[0])
    if not home.exists():
        PEERS.mkdir(exist_ok=True)
        if conda and shutil.which("micromamba"):
            create = ["micromamba", "create", "-q", "-y", "-p", str(home), "-c", "conda-forge", conda]
            subprocess.run(create, check=True, stdout=sys.stderr)
        elif not shutil.which(name) and shutil.which("apt-get"):
            unpack_debian(debian, home)
    if found := next(home.glob(f"bin/{name}"), None):
        return [str(found)]
    if found := next(home.glob(f"usr/**/bin/{name}"), None):
        return ["env", f"LD_LIBRARY_PATH={os.pathsep.join(map(str, home.glob('usr/lib/*-linux-*')))}", str(found)]
    if shutil.which(name):
        return [name]
    raise click.ClickException(f"{name} is missing. Put it on the PATH, or install micromamba so that it is fetched.")


def unpack_debian(packages: list[str], home: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        if subprocess.run(["apt-get", "download", *packages], cwd=downloads, stdout=sys.stderr).returncode:
            raise click.ClickException(f"apt-get could not fetch {packages[0]}. Run `apt-get update` first.")
        for archive in Path(downloads).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, home], check=True)
