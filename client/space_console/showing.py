"""Results on standard output; remarks and progress on standard error. What users stored is only ever shown as text."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from space_client import Schema
from space_console import jsonform
from space_console.common import Exit, Failure, inert

Row = dict[str, Any]

NARROWEST_COLUMN = 10
UNLIMITED_WIDTH = 10_000


def on_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def emit(data: bytes) -> None:
    """Returns only once the system has the data."""
    if sys.stdout is None:
        raise Failure("standard output is closed", Exit.FAILED)
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python would try again as it exits.
        raise


def emit_data(data: bytes) -> None:
    """UTF-8 that is exact in a file or a pipe, and harmless on a terminal."""
    emit(inert(data.decode()).encode() if on_terminal() else data)


def emit_json(values: Iterable[Any]) -> None:
    emit_data(b"".join(jsonform.encode(value) + b"\n" for value in values))


def say(text: str) -> None:
    emit(f"{inert(text)}\n".encode())


def remark(text: str) -> None:
    click.echo(inert(text), err=True)


def report(as_json: bool, figures: Row, sentence: str) -> None:
    if as_json:
        emit_json([figures])
    else:
        say(sentence)


def _cell(value: Any) -> Text:
    if isinstance(value, Text):
        return value
    if value is None:
        return Text("null", "dim italic")
    if isinstance(value, float):
        return Text(repr(value))
    if not isinstance(value, str):
        value = jsonform.encode(jsonform.tagged(value, declared=True)).decode().strip('"')
    return Text(inert(value))


def _console() -> Console:
    return Console(width=None if on_terminal() else UNLIMITED_WIDTH)


def _print(console: Console, table: Table) -> None:
    with console.capture() as captured:
        console.print(table)
    emit("".join(f"{line.rstrip(' ')}\n" for line in captured.get().splitlines()).encode())


def show_table(rows: Sequence[Row], right: Iterable[str] = ()) -> None:
    """Nothing is cut off: long values wrap, and rows with too many columns are shown a field to a line."""
    console = _console()
    names = list(dict.fromkeys(name for row in rows for name in row))
    if not names:
        return
    cells = [[_cell(row.get(name, "")) for name in names] for row in rows]
    widths = [
        max(len(name), *(min(cell.cell_len, NARROWEST_COLUMN) for cell in column))
        for name, column in zip(names, zip(*cells))
    ]
    if sum(widths) + 3 * (len(names) - 1) > console.width:
        show_records(rows)
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, width in zip(names, widths):
        numeric = name in right or any(type(row.get(name)) in (int, float) for row in rows)
        table.add_column(_cell(name), justify="right" if numeric else "left", overflow="fold", min_width=width)
    for line in cells:
        table.add_row(*line)
    _print(console, table)


def show_records(rows: Sequence[Row]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", overflow="fold")
    table.add_column(overflow="fold")
    for row in rows:
        if table.row_count:
            table.add_row()
        for name, value in row.items():
            table.add_row(_cell(name), _cell(value))
    _print(_console(), table)


def show_entries(entries: Sequence[Row], schema: Schema | None, as_json: bool) -> None:
    if on_terminal() and not as_json:
        show_table(entries)
    else:
        encode = jsonform.entry_encoder(schema)
        emit_data(b"".join(encode(entry) + b"\n" for entry in entries))


@contextmanager
def progress(label: str, total: int | None = None, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """A bar, if someone is watching. Gives the function that advances it."""
    if not (shown and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)
