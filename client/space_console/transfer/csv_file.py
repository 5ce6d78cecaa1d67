"""A CSV file as entries. The standard library parses it."""

import csv
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress, islice, pairwise, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from space.wire import limits
from space.wire.codec.schema import Kind
from space.wire.codec.values import clip
from space_console.common import Failure, counted
from space_console.transfer import csv_shape, markup
from space_console.transfer.csv_column import ABSENT, CsvColumn
from space_console.transfer.lines import LINE_CHARS, BadLine, Lines, too_large
from space_console.transfer.mapping import CheckedChunk, FieldMapping, require

MOST_COLUMNS = 10_000
SAMPLE_LINES = 100
SAMPLE_CHARS = 64 * limits.KIB
_HEADER_HINT = "If the column names are on another line, give it with --header-line"
_SPELLED_NULLS = markup.NULLS - {""}


def _quotes_matter(cells: list[str]) -> bool:
    return not _SPELLED_NULLS.isdisjoint(cells) or list(map(str.strip, cells)) != cells


def _quoted_places(row: list[str], text: str) -> Iterator[int]:
    """Which cells are in quotes in the text that the row was parsed from. `csv` does not say."""
    at = 0
    for place, cell in enumerate(row):
        while text.startswith(" ", at):
            at += 1
        if text.startswith('"', at):
            at += 2 + cell.count('"')
            yield place
        at += len(cell) + 1


class CsvLayout(NamedTuple):
    """The options that say where a CSV file's table is. What is None is found from the file."""

    separator: str | None
    header_line: int | None
    first_line: int | None
    last_line: int | None
    no_quotes: bool


class CsvFile:
    """Reads a CSV file twice: `check` and then `settle` find its types, and `entries` gives its rows."""

    def __init__(self, lines: Lines, mapping: FieldMapping, is_tsv: bool, layout: CsvLayout) -> None:
        csv.field_size_limit(LINE_CHARS)
        self._lines = lines
        self._mapping = mapping
        separator, header_line, self._first_line, self._last_line, self._no_quotes = layout
        top = header_line or 1
        sample = [line.replace('"', "x") if self._no_quotes else line for line in self._sample(top)]
        self._separator = separator or csv_shape.find_separator(sample, top, mapping, is_tsv)
        self._reader = partial(
            csv.reader,
            delimiter=self._separator,
            quoting=csv.QUOTE_NONE if self._no_quotes else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        rows = csv_shape.rows_in(sample, self._separator, top)
        self._header_line = header_line or csv_shape.find_header(rows, mapping)
        if self._first_line is not None and self._first_line <= self._header_line:
            raise Failure(f"--first-line must come after the column names, which are on line {self._header_line}")
        self._columns = self._read_header()
        self._refuses_repeated_header = header_line is None and len(self._columns) > 1
        if self._first_line is None:
            places = [
                at for at, each in enumerate(self._columns) if each and not (each.kind and each.kind.name == "str")
            ]
            csv_shape.refuse_units([row for row in rows if row.line > self._header_line], places)

    # The header

    def _sample(self, top: int) -> list[str]:
        sample: list[str] = []
        for line in islice(islice(self._lines, self._last_line), top - 1, top - 1 + SAMPLE_LINES):
            sample.append(line[:SAMPLE_CHARS].rstrip("\r\n") + "\n")
            if sum(map(len, sample)) > SAMPLE_CHARS and len(sample) > 1:
                break
        return sample

    def _read_header(self) -> list[CsvColumn | None]:
        line, mapping = self._header_line, self._mapping
        header = [markup.trimmed(cell) for cell in self._header_row()]
        if not any(header) or len(header) > MOST_COLUMNS:
            raise BadLine(line, f"this should hold 1 to {MOST_COLUMNS:,} column names")
        self._unnamed = [place for place, cell in enumerate(header) if not cell and "" not in mapping.ignored]
        headings = [markup.split_heading(cell) for cell in header]
        names = [mapping.field_for(name, line) if cell else None for cell, (name, _) in zip(header, headings)]
        present = [name for name in names if name is not None]
        if repeated := [name for name, times in Counter(present).items() if times > 1]:
            raise BadLine(line, f"two columns are called {repeated[0]!r}; rename one. {_HEADER_HINT}")
        fields = mapping.fields or {}
        if lacking := [name for name, field in fields.items() if field.default is None and name not in present]:
            raise BadLine(line, f"there is no column for {lacking[0]!r}, and that field has no default")
        if mapping.id is not None:
            require(mapping.id, present, "--id")
        chosen = mapping.chosen_kinds(present)
        keys = mapping.key_names(present)
        return [
            None if name is None else CsvColumn(name, chosen.get(name, marked), mapping, name in keys, self._separator)
            for name, (_, marked) in zip(names, headings)
        ]

    # The rows

    def _parsed(self, lines: Iterable[str], first: int) -> Iterator[tuple[list[str], int]]:
        """Each row, and how many of the lines have been used. `first` is the number of the first line."""
        reader, used = self._reader(lines), 0
        try:
            for row in reader:
                yield row, (used := reader.line_num)
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_large(first + used) from None
            raise BadLine(
                first + used,
                'a quoted cell does not end at a separator; within quotes, write a quote as "". '
                "If quotes are ordinary text in this file, give --no-quotes",
            ) from None

    def _header_row(self) -> list[str]:
        """Read the header's cells, and leave the file just after them."""
        lines = islice(self._lines, self._header_line - 1, self._last_line)
        return next(self._parsed(lines, self._header_line), ([], 0))[0]

    def _rows(self) -> Iterator[tuple[list[list[str]], Sequence[int]]]:
        """The rows below the header, in chunks, with the line on which each begins."""
        header = self._header_row()
        deque(islice(self._lines.rest(), max(0, (self._first_line or 0) - self._lines.number - 1)), 0)
        for lines in self._lines.chunks():
            first = self._lines.number - len(lines) + 1
            if self._last_line is not None:
                if first > self._last_line:
                    return
                del lines[self._last_line - first + 1 :]
            if not self._no_quotes and '"' in "".join(lines):
                rows, starts = self._quoted_rows(lines, first)
            else:
                rows, starts = list(self._reader(lines)), range(first, first + len(lines))
            if self._refuses_repeated_header and header in rows:
                raise BadLine(
                    starts[rows.index(header)],
                    "this row repeats the column names, as where two files were joined; "
                    f"remove it, or keep it as an entry with --header-line {self._header_line}",
                )
            if 4 * sum(map(len, lines)) > limits.ENTRY_BYTES:
                self._check_sizes(rows, starts)
            yield rows, starts

    def _quoted_rows(self, lines: list[str], first: int) -> tuple[list[list[str]], Sequence[int]]:
        """Parse lines that have quotes. If the last row goes on beyond `lines`, its further lines are added to them."""

        def further() -> Iterator[str]:
            for line in self._lines.rest():
                if self._last_line is not None and self._lines.number > self._last_line:
                    return
                lines.append(line)
                yield line

        rows, edges, wanted = [], [0], len(lines)
        for row, used in self._parsed(chain(lines.copy(), further()), first):
            rows.append(row)
            edges.append(used)
            if used >= wanted:
                break
        if _quotes_matter(list(chain.from_iterable(rows))):
            for row, (start, end) in zip(rows, pairwise(edges)):
                for place in list(_quoted_places(row, "".join(lines[start:end]))) if _quotes_matter(row) else ():
                    if place < len(self._columns) and (column := self._columns[place]):
                        row[place] = column.quoted(row[place])
        return rows, [first + start for start in edges[:-1]]

    def _chunks(self) -> Iterator[tuple[list[tuple[CsvColumn, Sequence[str]]], Sequence[int]]]:
        width = len(self._columns)
        for chunk, starts in self._rows():
            if not (all(chunk) and all(map(str.strip, map(itemgetter(0), chunk)))):  # Some rows may be empty.
                filled = list(map(str.strip, map("".join, chunk)))
                chunk, starts = list(compress(chunk, filled)), list(compress(starts, filled))
            if set(map(len, chunk)) != {width}:
                chunk = [self._fitted(row, line) for row, line in zip(chunk, starts)]
            if not chunk:
                continue
            table = list(zip(*chunk))
            for place in self._unnamed:
                for cell, line in zip(table[place], starts):
                    if cell.strip():
                        raise BadLine(
                            line,
                            f"{clip(repr(cell))} is in column {place + 1}, which has no name; "
                            f"name it, or leave it out with --ignore ''. {_HEADER_HINT}",
                        )
            yield [(column, cells) for column, cells in zip(self._columns, table) if column], starts

    def _check_sizes(self, chunk: list[list[str]], starts: Sequence[int]) -> None:
        names = sum(len(column.name.encode()) + 16 for column in self._columns if column)
        for row, line in zip(chunk, starts):
            if names + sum(len(cell.encode()) for cell in row) > limits.ENTRY_BYTES:
                raise too_large(line)

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """Pad or cut a row to the header's width. Only empty extra cells and unnamed columns may differ."""
        width = len(self._columns)
        if "".join(row[width:]).strip() or any(self._columns[len(row) :]):
            raise BadLine(
                line,
                f"{clip(repr(self._separator.join(row)))} has {counted(len(row), 'cell', 'cells')}, and the header on "
                f"line {self._header_line} has {width}. A cell that holds the separator, {self._separator!r}, needs "
                "quotes. --separator gives another, and --header-line and --last-line say where the table is",
            )
        return (row + [""] * width)[:width]

    def check(self) -> Iterator[CheckedChunk]:
        keys = self._mapping.key_names(column.name for column in self._columns if column)
        for chunk, following in pairwise(chain(self._chunks(), [None])):
            assert chunk is not None
            table, lines = chunk
            if following is None and self._last_line is None:
                csv_shape.refuse_totals([cells[-1].strip() for _, cells in table], lines[-1], self._lines.number)
            values = {column.name: column.check(cells, lines) for column, cells in table}
            yield lines, [values.get(key) or [None] * len(lines) for key in keys]

    def settle(self) -> dict[str, Kind]:
        """Decide the type of each column, after `check`."""
        return {column.name: column.settle() for column in self._columns if column}

    def entries(self) -> Iterator[tuple[list[dict[str, Any]], Sequence[int]]]:
        for table, lines in self._chunks():
            names = [column.name for column, _ in table]
            columns = [column.read(cells, lines) for column, cells in table]
            entries = list(map(dict, map(zip, repeat(names), zip(*columns)))) if table else [{} for _ in lines]
            if self._mapping.is_open:
                entries = [{name: item for name, item in entry.items() if item is not ABSENT} for entry in entries]
            yield entries, lines
