"""What a type checker makes of the SDK's methods."""

import subprocess
import sys
from pathlib import Path


def test_a_type_checker_sees_the_users_types():
    usage = Path(__file__).with_name("typed_usage.py")
    # A cache that runs with other options have shared makes the next plain `mypy` crash.
    mypy = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--cache-dir=.mypy_cache/usage"]
    checked = subprocess.run([*mypy, usage], capture_output=True, cwd=usage.parents[3])
    assert checked.returncode == 0, checked.stdout.decode()
