"""What a type checker makes of the SDK's methods."""

import subprocess
import sys
from pathlib import Path


def test_a_type_checker_sees_the_users_types():
    usage = Path(__file__).with_name("typed_usage.py")
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", usage], capture_output=True, cwd=usage.parents[3]
    )
    assert checked.returncode == 0, checked.stdout.decode()
