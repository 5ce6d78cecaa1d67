"""The modules that pyproject.toml calls hot are fit for the mypyc compiler."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PATTERNS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["spacegrid"]["hot_modules"]
HOT = [path for pattern in PATTERNS for path in ROOT.glob(pattern)]
TRANSLATE = "import sys; from mypyc.build import mypycify; mypycify(sys.argv[2:], target_dir=sys.argv[1])"


def silent_traps(source):
    """What mypyc accepts, and then runs in another way."""
    nodes = list(ast.walk(ast.parse(source)))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    bases = {ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases}
    return (bases & {"Struct"}) | (names & {"GeneratorType", "cached_property", "vars"})


def test_every_pattern_names_a_module():
    assert all(any(ROOT.glob(pattern)) for pattern in PATTERNS)


def test_no_hot_module_has_a_silent_trap():
    assert not {path: traps for path in HOT if (traps := silent_traps(path.read_text()))}
    assert silent_traps("class Put(Struct, tag=True): ...") == {"Struct"}


@pytest.mark.slow
def test_mypyc_translates_them_all(tmp_path):
    (config := tmp_path / "mypy.ini").write_text("[mypy]\nmypy_path = client\nexplicit_package_bases = true\n")
    options = ["--config-file", config, "--cache-dir", tmp_path / "cache", "--follow-imports", "silent"]
    subprocess.run([sys.executable, "-c", TRANSLATE, tmp_path, *options, *HOT], cwd=ROOT, check=True)
