"""What a sweep's space holds, and the queries that are put to it: made-up items, or the GPU cluster trace."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from examples.gpu_cluster.__main__ import MOST_URGENT_THAT_FITS
from examples.gpu_cluster.trace import Shape, Task, read_shapes, read_tasks
from space_client import Snapshot, entry

TEN = 10
STRIDE = 7919
"""A prime, so that one call after another looks at another part of the backlog."""
Query = tuple[Any, ...]
"""A query's text, and then its parameters."""


def query_of(source: Any, where: str | None = None, *params: Any) -> Snapshot[Any]:
    """Turns either form of a selecting method's arguments into a snapshot."""
    return source if isinstance(source, Snapshot) else Snapshot(source, where, params, None)


@entry(id="id", ordered=["priority"], hashed=["owner"])
class Item(msgspec.Struct, gc=False):
    """A made-up entry with a payload of a chosen size."""

    id: int
    priority: int
    owner: int
    size: int
    payload: str


@dataclass(frozen=True)
class Data:
    """A case of the sweep: *resident* entries that calls only look at, and *spares* that they add and remove."""

    case: str
    entries: int
    payload_bytes: int
    type: Any
    name: str
    id_field: str
    number_field: str
    """A field that is in no index, and is never negative."""
    fair_field: str
    residents: Callable[[], Iterable[Any]]
    resident_id: Callable[[int], Any]
    ten: Callable[[int], Query]
    """Makes a query for ten residents that an index finds. Each number gives other parameters."""
    spare: Callable[[int], Any]
    spares: Query
    urgent: Query
    """A query that matches many entries, with the spares first."""
    descending: str
    low_range: str
    shapes: tuple[Shape, ...] = ()

    @property
    def values(self) -> int:
        """The length of each collection."""
        return self.entries // 10

    @cached_property
    def new_value(self) -> str:
        return self.value(self.values)

    @cached_property
    def middle_value(self) -> str:
        return self.value(self.values // 2)

    def value(self, number: int) -> str:
        return str(number).zfill(self.payload_bytes)


def items(entries: int, payload_bytes: int) -> Data:
    payload = "x" * payload_bytes
    return Data(
        f"{entries:,} x {payload_bytes:,} B",
        entries,
        payload_bytes,
        Item,
        "Item",
        id_field="id",
        number_field="size",
        fair_field="priority",
        residents=lambda: (Item(id, 1 + id % 9, id // TEN, 1, payload) for id in range(entries)),
        resident_id=lambda number: number * STRIDE % entries,
        ten=lambda number: ("owner = ?", number * STRIDE % (entries // TEN)),
        spare=lambda number: Item(entries + number, 0, -1, 1, payload),
        spares=("owner = ?", -1),
        urgent=("priority >= ?", 0),
        descending="ORDER BY priority DESC",
        low_range="priority < 5",
    )


def trace(folder: Path) -> Data:
    tasks, shapes = read_tasks(folder / "tasks.csv"), read_shapes(folder / "nodes.csv")
    easy = Task("", cpu_milli=0, memory_mib=0, gpus=0, gpu_models=None, urgency=-1, created=0)

    def name(number: int) -> str:
        return tasks[number * STRIDE % len(tasks)].name

    return Data(
        "trace",
        len(tasks),
        64,
        Task,
        "GpuTask",
        id_field="name",
        number_field="memory_mib",
        fair_field="gpus",
        residents=lambda: tasks,
        resident_id=name,
        ten=lambda number: (f"name IN ({', '.join('?' * TEN)})", *(name(number + n) for n in range(TEN))),
        spare=lambda number: replace(easy, name=f"spare-{number}"),
        spares=("urgency = ?", -1),
        urgent=(MOST_URGENT_THAT_FITS, *shapes[len(shapes) // 2]),
        descending="ORDER BY urgency DESC, created DESC",
        low_range="urgency < 2",
        shapes=tuple(shapes),
    )
