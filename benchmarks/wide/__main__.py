"""`python -m benchmarks.wide`: runs the sweep, and prints its tables."""

import time
from pathlib import Path
from typing import BinaryIO

import click
import msgspec
import uvloop

from benchmarks import harness, tables
from benchmarks.wide import data, report
from benchmarks.wide.calls import CALLS, SCHEDULE
from benchmarks.wide.report import INTERFACES, Cell
from benchmarks.wide.sweep import sweep

SMALLEST, SMALL_PAYLOAD_BYTES = 1000, 64
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option(
    "--interface", "interfaces", type=click.Choice(INTERFACES, case_sensitive=False), multiple=True, default=INTERFACES
)
@click.option("--entries", "sizes", type=click.IntRange(SMALLEST), multiple=True, default=[100_000, 5_000_000])
@click.option("--payload", "payloads", type=click.IntRange(SMALL_PAYLOAD_BYTES), multiple=True, default=[2**14, 2**20])
@click.option("--trace", type=FOLDER, help="A folder with the GPU cluster's tasks.csv and nodes.csv.")
@click.option("--only", multiple=True, metavar="TEXT", help="Calls whose name has this text. Repeatable.")
@click.option("--json", "results", type=click.File("ab"), help="Add each cell to this file, for `benchmarks.publish`.")
def main(
    interfaces: tuple[str, ...],
    sizes: tuple[int, ...],
    payloads: tuple[int, ...],
    trace: Path | None,
    only: tuple[str, ...],
    results: BinaryIO | None,
) -> None:
    """Print the median microseconds of each call, flushing every commit.

    It starts with 1,000 entries of 64 bytes, and then changes either the number or the size. A deque and a priority
    queue each hold a tenth as many values.
    """
    calls = [call for call in (*CALLS, SCHEDULE) if not only or any(text in call.name for text in only)]
    if not calls:
        raise click.UsageError("No call's name matches --only.")
    shapes = [(SMALLEST, payload) for payload in (SMALL_PAYLOAD_BYTES, *payloads)]
    shapes += [(size, SMALL_PAYLOAD_BYTES) for size in sizes]
    cases = [data.items(*shape) for shape in dict.fromkeys(shapes)] + ([data.trace(trace)] if trace else [])
    harness.compile_sources()
    cells: list[Cell] = []
    started = time.monotonic()

    async def run() -> None:
        for case in cases:
            click.echo(f"[{time.monotonic() - started:4.0f} s] {case.case}", err=True)
            async for cell in sweep(case, [call for call in calls if case.shapes or call is not SCHEDULE], interfaces):
                cells.append(cell)
                if results:
                    click.echo(msgspec.json.encode(cell), results)

    try:
        uvloop.run(run())
    finally:
        for name, table in report.TABLES.items() if cells else ():
            if trace or name != "trace":
                click.echo(f"\n{name.capitalize()}\n\n{tables.padded(table(cells))}")
    click.echo(f"\nMicroseconds; {tables.machine()}.")
    if any(cell.failed for cell in cells):
        raise click.ClickException("some cells failed; their errors are above")


if __name__ == "__main__":
    main()
