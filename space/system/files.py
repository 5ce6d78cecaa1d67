"""Files that appear whole or not at all, and outlast a power cut once they have."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from space.system.disk import flush, flush_folder


@contextmanager
def whole_file(path: Path, mode: int = 0o600) -> Iterator[BinaryIO]:
    """What is written replaces `path` on leaving the block, unless by an exception. The umask applies to `mode`."""
    draft = path.with_name(f".{path.name[:40]}.{os.urandom(8).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            flush(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    flush_folder(path.parent)


def write_durably(path: Path, content: bytes) -> None:
    """The file is private to its user."""
    with whole_file(path) as file:
        file.write(content)
