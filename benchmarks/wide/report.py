"""The sweep's cells as Markdown tables, and those among them whose cost grows faster than their answer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from msgspec import Struct

from benchmarks.tables import figure, markdown

INTERFACES = ("blocking", "asyncio", "gRPC", "embedded", "unary", "command")
TRACE = "trace"
TOLERANCE = 2.5
"""Caches alone make a call this much slower in a space that is much larger."""
SLACK_US = 50
SLOW_FIRST_US = 100_000


class Cell(Struct):
    """The timings of one call through one interface, on one case of data."""

    case: str
    entries: int
    payload_bytes: int
    call: str
    interface: str
    carries: bool
    whole: bool
    median_us: float | None = None
    """None if the call failed, or was left out because it takes too long."""
    least_us: float | None = None
    """Growth is judged by the least time, which a pause in the machine cannot raise."""
    first_us: float | None = None
    repeats: int = 0
    failed: bool = False


def _table(cells: Sequence[Cell], column_of: Callable[[Cell], str], columns: Sequence[str]) -> str:
    """Draws a row for each call. A dash means that the interface lacks the call."""
    rows: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for cell in cells:
        shown = "failed" if cell.failed else "not run" if cell.median_us is None else figure(cell.median_us)
        rows[cell.call][column_of(cell)] = shown
    lines = ([call, *(row.get(column, "-") for column in columns)] for call, row in rows.items())
    return markdown(["Call", *columns], lines)


def _by_interface(cells: Sequence[Cell], case: str) -> str:
    interfaces = [interface for interface in INTERFACES if any(cell.interface == interface for cell in cells)]
    return _table([cell for cell in cells if cell.case == case], lambda cell: cell.interface, interfaces)


def by_interface(cells: Sequence[Cell]) -> str:
    return _by_interface(cells, cells[0].case)


def on_the_trace(cells: Sequence[Cell]) -> str:
    return _by_interface(cells, TRACE)


def by_size(cells: Sequence[Cell]) -> str:
    """Draws each call's times through the first interface that has the call."""
    interfaces = {
        cell.call: cell.interface for cell in sorted(cells, key=lambda cell: -INTERFACES.index(cell.interface))
    }
    chosen = [cell for cell in cells if cell.interface == interfaces[cell.call] and cell.case != TRACE]
    cases = dict.fromkeys(cell.case for cell in sorted(chosen, key=lambda cell: (cell.payload_bytes, cell.entries)))
    return _table(chosen, lambda cell: cell.case, list(cases))


def outgrowing(cells: Sequence[Cell]) -> Iterator[tuple[Cell, Cell]]:
    """Pairs of cells that differ in backlog or in payload alone, of which the larger costs more than it may."""
    series: defaultdict[tuple[object, ...], dict[int, Cell]] = defaultdict(dict)
    for cell in cells:
        if cell.median_us is not None and cell.case != TRACE:
            series[cell.call, cell.interface, "backlog", cell.payload_bytes][cell.entries] = cell
            series[cell.call, cell.interface, "payload", cell.entries][cell.payload_bytes] = cell
    for (_, _, varying, _), along in series.items():
        sizes = sorted(along)
        may_grow = along[sizes[0]].whole if varying == "backlog" else along[sizes[0]].carries
        for small, large in pairwise(sizes) if may_grow else ((sizes[0], size) for size in sizes[1:]):
            allowed = along[small].least_us * (large / small if may_grow else 1)
            if along[large].least_us > allowed * TOLERANCE + SLACK_US:
                yield along[small], along[large]


def growth(cells: Sequence[Cell]) -> str:
    found: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for small, large in outgrowing(cells):
        found[large.call, small.case, large.case].append(
            f"{large.interface} {figure(large.least_us / small.least_us)}x"
        )
    if not found:
        return f"No cost grows more than {TOLERANCE:g} times as fast as its answer."
    rows = ([*step, ", ".join(interfaces)] for step, interfaces in found.items())
    return markdown(["Grows faster than its answer", "From", "To", "By"], rows, 4)


def first_calls(cells: Sequence[Cell]) -> str:
    """Lists the calls that are slow the first time, since a median hides the call that builds a view."""
    rows = [
        [cell.call, cell.interface, cell.case, figure(cell.first_us), figure(cell.median_us)]
        for cell in cells
        if cell.first_us and cell.first_us > max(SLOW_FIRST_US, 10 * cell.median_us)
    ]
    return (
        markdown(["Slow the first time", "Interface", "Case", "First", "Later"], rows, 3)
        if rows
        else "No first call is slow."
    )


TABLES = {"interfaces": by_interface, "sizes": by_size, "trace": on_the_trace, "growth": growth, "first": first_calls}
