"""Files that appear whole or not at all, and outlast a power cut once they have."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from space.system.disk import flush, flush_folder


@contextmanager
def whole_file(path: Path, mode: int = 0o600, overwrite: bool = True) -> Iterator[BinaryIO]:
    """What is written appears at `path` on leaving the block, unless by an exception. The umask applies to `mode`."""
    temporary = path.with_name(f".{path.name[:40]}.{os.urandom(8).hex()}")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            flush(file.fileno())
        (os.replace if overwrite else os.link)(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    flush_folder(path.parent)


def write_durably(path: Path, content: bytes) -> None:
    """Replace a file, or make one that is private to its user."""
    with whole_file(path) as file:
        file.write(content)
