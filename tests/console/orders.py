"""An entry class for the tests of the commands, and a way to run a command on a terminal."""

import os
import pty
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from space_client import entry
from tests.support.server import SPACE

HOSTILE = "[bold red]x[/] :smile: \x1b]0;title\x07\x9b2J\u202e"


@entry(id="id", ordered=["priority"])
@dataclass
class Order:
    id: int
    priority: int
    note: str = ""


def on_a_terminal(env, *args, typed=()):
    """Each of `typed` is sent at a prompt."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen([*SPACE, *args], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    shown, keys = b"", list(typed)
    with suppress(OSError):
        while piece := os.read(ours, 65536):
            shown += piece
            if keys and shown.endswith(b"> "):
                os.write(ours, keys.pop(0).encode())
    os.close(ours)
    assert process.wait() == 0, shown
    return shown.decode()
