"""The default memory ceiling: a fraction of what the machine has, or of what this process's cgroup allows."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from space.wire import limits

PROCESS = Path("/proc/self")
LIMIT_FILES = {"cgroup": ["memory.limit_in_bytes"], "cgroup2": ["memory.max", "memory.high"]}
"""By the type of the mount. Beyond `memory.high` a process is not killed, but slowed until it is of no use."""


def default_ceiling(reserved_bytes: int = 0) -> int:
    """`reserved_bytes` is what the server's other processes need before they store anything. It counts for at most
    half of the memory."""
    memory = min([psutil.virtual_memory().total, *_cgroup_limits()])
    return int(max(memory - reserved_bytes, memory // 2) * limits.MEMORY_CEILING_FRACTION)


def _cgroup_limits() -> Iterator[int]:
    for kind, folder in _cgroup_folders():
        for name in LIMIT_FILES[kind]:
            with suppress(OSError, ValueError):  # No such file, or "max": no limit here.
                yield int((folder / name).read_text())


def _cgroup_folders() -> Iterator[tuple[str, Path]]:
    """This process's memory cgroup and each of its ancestors that is mounted, since the limits of all apply."""
    try:
        groups, mounts = ((PROCESS / name).read_text(errors="surrogateescape") for name in ("cgroup", "mountinfo"))
    except OSError:
        return
    paths = {}
    for _, controllers, path in (line.split(":", 2) for line in groups.splitlines()):
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in mounts.splitlines():
        mount, _, filesystem = line.partition(" - ")
        if (kind := filesystem.partition(" ")[0]) in paths:
            root, mount_point = map(_unescape, mount.split(" ")[3:5])
            if paths[kind].is_relative_to(root):
                own = paths[kind].relative_to(root)
                yield from ((kind, Path(mount_point, group)) for group in (own, *own.parents))


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)
