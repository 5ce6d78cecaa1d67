"""Every Python snippet in the manual runs. A page's snippets are one program, with a fresh server if it needs one."""

import subprocess
import sys

import pytest

from tests.docs.pages import FENCED_BLOCK, PAGES, page_id
from tests.support.server import clean_environment


def program_of(page):
    return "\n\n".join(code for language, code in FENCED_BLOCK.findall(page.read_text()) if language == "python")


@pytest.mark.parametrize("page", [page for page in PAGES if program_of(page)], ids=page_id)
def test_the_snippets_run(page, request, tmp_path):
    program = program_of(page)
    (tmp_path / "page.py").write_text(program)
    # A page that should need no server gets an address that leads nowhere, rather than the developer's own server.
    address = request.getfixturevalue("server").address if "connect()" in program else f"unix:{tmp_path}/absent"
    runner = ["-m", "pytest"] if "def test_" in program else []
    done = subprocess.run(
        [sys.executable, *runner, "page.py"],
        cwd=tmp_path,
        env=clean_environment(SPACE_ADDRESS=address),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
