"""docs/how-to/other-languages.md, run as written with the real tools."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/how-to/other-languages.md").read_text()


def run(*command, server, cwd=None):
    environment = os.environ | {
        "SPACE_ADDRESS": server.address,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    finished = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_a_node_client_needs_only_the_proto_file(shared_server, tmp_path):
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    client = shutil.copytree(
        ROOT / "examples/node", tmp_path / "examples/node", ignore=shutil.ignore_patterns("node_modules")
    )
    run("npm", "install", "--no-audit", "--no-fund", "--prefer-offline", server=shared_server, cwd=client)
    documented = re.search(r"node client\.js\n(.*?)```", PAGE, re.DOTALL)[1]
    assert run("sh", "-c", "SPACE_TOKEN=$(space token) node client.js", server=shared_server, cwd=client) == documented


@pytest.mark.skipif(not (shutil.which("grpcurl") and shutil.which("jq")), reason="needs grpcurl and jq")
def test_the_grpcurl_steps(server):
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    check = """call Count '{"query": {"type": "Order", "state": "any"}}'"""
    output = re.sub(r"\s", "", run("sh", "-ec", script + check, server=server))
    assert re.findall(r'"id":\{"integer":"(\d)"', output) == ["2", "1"]
    assert '"state":"held"' in output
    assert output.endswith("spacegrid.v1.Space.Write{}")
