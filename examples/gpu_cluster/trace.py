"""Reads a cluster trace's two CSV files. Anything doubtful is refused, with its line."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import click

from space_client import entry

QOS = ["Guaranteed", "LS", "Burstable", "BE"]
"""The classes of service, most urgent first."""
EMPTY = {"", "-", "NA", "N/A", "#N/A", "NAN", "NONE", "NULL", "\\N"}


@entry(name="GpuTask", id="name", ordered=[("urgency", "created")])
@dataclass
class Task:
    """A task of the trace, and the resources that it needs."""

    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    gpu_models: list[str] | None
    """The GPU models that the task can use. None means any."""
    urgency: int
    created: int


class Shape(NamedTuple):
    """The resources of one kind of node."""

    cpu_milli: int
    memory_mib: int
    gpus: int
    gpu_model: str


def read_tasks(path: Path) -> list[Task]:
    columns = {"name": unique_name(), "cpu_milli": whole, "memory_mib": whole, "num_gpu": whole, "gpu_spec": models}
    return [Task(*row) for row in read_rows(path, {**columns, "qos": urgency, "creation_time": whole})]


def read_shapes(path: Path) -> list[Shape]:
    columns = {"sn": unique_name(), "cpu_milli": whole, "memory_mib": whole, "gpu": whole, "model": model}
    return sorted({Shape(*row) for _, *row in read_rows(path, columns)})


def unique_name() -> Callable[[str], str]:
    names: set[str] = set()

    def parse(cell: str) -> str:
        if not cell or cell in names or re.search(r"[\x00-\x1f\x7f-\x9f]", cell):
            raise ValueError("is empty, has control characters, or names an earlier row too")
        names.add(cell)
        return cell

    return parse


def whole(cell: str) -> int:
    # "12.000" could be twelve or twelve thousand, so only the ".0" that dataframes write is let through.
    if not (match := re.fullmatch(r"([0-9]{1,18})(\.0)?", cell)):
        raise ValueError("is not a whole number written in digits alone")
    return int(match[1])


def model(cell: str) -> str:
    name = cell.strip().upper()
    if name in EMPTY:
        return ""
    if not re.fullmatch(r"\w[\w .-]*", name):
        raise ValueError("is not a GPU model, or several joined by |")
    return name


def models(cell: str) -> list[str] | None:
    return [name for name in map(model, cell.split("|")) if name] or None


def urgency(cell: str) -> int:
    for rank, name in enumerate(QOS):
        if name.lower() == cell.lower():
            return rank
    raise ValueError(f"is not one of {', '.join(QOS)}")


def read_rows(path: Path, columns: dict[str, Callable[[str], Any]]) -> Iterator[list[Any]]:
    """The named columns of each row, each through its function."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise click.ClickException(f"{path} is not UTF-8. Save it as CSV UTF-8.") from None
    above, delimiter = find_header(path, lines, set(columns))
    reader = csv.reader((line + "\n" for line in lines[above:]), delimiter=delimiter, strict=True)
    try:
        header = column_names(next(reader))
        if repeated := [name for name in columns if header.count(name) > 1]:
            raise ValueError(f"the column {repeated[0]} appears twice")
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells):
                continue
            if re.fullmatch(r"((grand |sub)?totals?|sum):?", cells[0].lower()):
                raise ValueError("it is a row of totals; remove it")
            if len(cells) < len(header) or any(cells[len(header) :]):
                raise ValueError(f"it has {len(cells)} cells, and the header has {len(header)}")
            yield [parse_cell(name, cells[header.index(name)], parse) for name, parse in columns.items()]
    except (csv.Error, ValueError) as error:
        raise click.ClickException(f"{path}, line {above + reader.line_num}: {error}") from None


def parse_cell(column: str, cell: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(cell)
    except ValueError as error:
        raise ValueError(f"{column} {cell!r} {error}") from None


def find_header(path: Path, lines: list[str], columns: set[str]) -> tuple[int, str]:
    """The number of lines above the one that names all the columns, and the delimiter with which it does."""
    for above, line in enumerate(lines[:20]):
        for delimiter in ",;\t":
            if columns <= set(column_names(line.replace('"', "").split(delimiter))):
                return above, delimiter
    raise click.ClickException(f"{path} has no header with the columns {', '.join(sorted(columns))}")


def column_names(cells: list[str]) -> list[str]:
    return [cell.strip().lower().replace(" ", "_") for cell in cells]
