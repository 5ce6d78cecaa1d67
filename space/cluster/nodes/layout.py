"""What all nodes must agree on, the ports that follow from it, and the file in which a node remembers it."""

import logging
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from zlib import crc32

from msgspec import DecodeError, Struct, json

from space.system.files import write_durably
from space.wire.errors import Conflict, StorageError

log = logging.getLogger("space.cluster")

NODES = 3
ROUTE_OFFSET, NATS_OFFSET, FIRST_PARTITION_OFFSET = 1, 2, 3
"""Offsets from a node's own port. Even with `limits.PARTITIONS`, a node uses only the 100 ports from there."""
MEMBERSHIP_FILE = "cluster.json"


def stream_name(partition: int) -> str:
    return f"partition{partition}"


class Layout(Struct, frozen=True):
    """The nodes and the number of partitions, which every node must be started with."""

    nodes: tuple[str, ...]
    """HOST:PORT, sorted. A node is known by its position here."""
    partitions: int

    def address(self, node: int, offset: int = 0) -> tuple[str, int]:
        host, _, port = self.nodes[node].rpartition(":")
        return host.strip("[]"), int(port) + offset

    def offsets(self) -> range:
        return range(FIRST_PARTITION_OFFSET + self.partitions)

    def preference(self, partition: int) -> list[int]:
        """A partition's owner while all is well, then its standby, then the last resort."""
        return [(partition + rank) % NODES for rank in range(NODES)]

    def __str__(self) -> str:
        return f"--cluster {','.join(self.nodes)} --partitions {self.partitions}"


class Stage(StrEnum):
    """How far a node has come in forming its cluster."""

    NEW = "new"
    RESTORING = "restoring"
    FORMED = "formed"
    """The streams exist. From now on this node never creates one, since that would hide its loss."""


class Membership(Struct):
    """What a node's folder records of the cluster that it belongs to. This is a stored format."""

    layout: Layout
    node: int
    stage: Stage = Stage.NEW
    checksum: int | None = None

    @classmethod
    def stored(cls, directory: Path) -> "Membership | None":
        """None if the file is missing or damaged. The other nodes then tell this one that the cluster exists."""
        path = directory / MEMBERSHIP_FILE
        try:
            with suppress(DecodeError, UnicodeError):
                stored = json.decode(path.read_bytes(), type=cls)
                if stored.checksum in (None, stored._checksum()):
                    return stored
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StorageError(f"cannot read {path}: {error}") from None
        log.error("%s is damaged. This node writes it again once it has met the others. Check its disk.", path)
        return None

    def _checksum(self) -> int:
        return crc32(json.encode((self.layout, self.node, self.stage)))

    def check_same(self, layout: Layout, node: int, directory: Path) -> None:
        if self.layout != layout:
            raise Conflict(
                f"{directory} belongs to a cluster started with {self.layout}, and not {layout}. To change the nodes "
                "or the number of partitions, back the space up, and restore it into a new cluster with --restore."
            )
        if self.node != node:
            raise Conflict(f"{directory} belongs to the node {layout.nodes[self.node]}; give each node its own --data")
        if self.stage == Stage.RESTORING:
            raise StorageError("a restore into this cluster did not finish; empty every node's folder, and start again")

    def save(self, directory: Path) -> None:
        self.checksum = self._checksum()
        write_durably(directory / MEMBERSHIP_FILE, json.encode(self))
