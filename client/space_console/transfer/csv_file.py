"""A CSV file as entries. CleverCSV finds the separator, and the standard library parses."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import compress, islice, repeat
from statistics import median_high
from typing import Any, Final

import msgspec
from msgspec import structs

from space.wire import limits
from space.wire.schema import Field, Kind
from space.wire.values import clip
from space_console.common import Failure, counted
from space_console.transfer import cells as readers
from space_console.transfer import marks
from space_console.transfer.cells import Conventions, all_match, reader_for
from space_console.transfer.inference import Guess
from space_console.transfer.layout import Checked, Layout, default_of, kind_named, require
from space_console.transfer.lines import LINE_CHARS, BadLine, Lines, located, too_large

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs"}
MOST_COLUMNS = 10_000
SAMPLE_LINES = 100
SAMPLE_CHARS = 64 * limits.KIB
ABSENT: Final[Any] = object()
"""An entry of an open type lacks the field."""

_VALUE = "|".join([*readers.NUMBER_WITH.values(), readers.ISO_DATE, readers.ISO_TIME, readers.LOCAL_DATE])
_QUOTED_CELL = re.compile(r'(?<![^,;\t\r\n]) *"(?:[^"]|"")*+"?')
_HEADER_HINT = "If the column names are on another line, give it with --header-line"


class Column:
    def __init__(self, name: str, kind: Kind | None, declared: Field | None, conventions: Conventions) -> None:
        self.name = name
        self.kind = kind
        self.guess = None if kind else Guess(name, conventions)
        self.may_group_with_points = False
        """The file looks like those in which 1.234 is over a thousand, and no cell has shown otherwise."""
        self.doubt: BadLine | None = None
        self.blank: Any = None
        self.blanks = self.spelled_nulls = 0
        self._conventions = conventions
        self._nulls = conventions.nulls
        self._required = False
        if kind is not None and kind.name == "any":
            self._nulls -= {"null"}
        if declared is not None and not declared.kind.optional and declared.kind.name != "any":
            if declared.kind.name == "str" and not (declared.kind.choices and declared.default):
                self._nulls = frozenset()
            elif declared.kind.choices:
                self._nulls = self._nulls.difference(declared.kind.choices)
            self.blank, self._required = default_of(declared), declared.default is None

    def trim(self, raw: Sequence[str]) -> list[str]:
        return list(map(marks.trimmed if "'" in "".join(raw) else str.strip, raw))

    def check(self, raw: Sequence[str], lines: Sequence[int]) -> Sequence[Any]:
        """Gives the values, or the text while the type is not known; None for a null."""
        cells = self.trim(raw)
        if self.may_group_with_points:
            self._weigh_points(cells, lines)
        if self.guess is None:
            self._count_nulls(cells)
            return self.read(raw, lines)
        if self._nulls.isdisjoint(cells):
            self.guess.observe(cells, lines)
            return cells
        self._count_nulls(cells)
        filled = [cell not in self._nulls for cell in cells]
        self.guess.observe(list(compress(cells, filled)), list(compress(lines, filled)))
        return [cell if is_filled else None for cell, is_filled in zip(cells, filled)]

    def _weigh_points(self, cells: list[str], lines: Sequence[int]) -> None:
        if not all_match(readers.NUMBER_WITH["comma"], [cell for cell in cells if cell not in self._nulls]):
            self.may_group_with_points, self.doubt = False, None
        elif self.doubt is None and "." in "".join(cells):
            line, cell = next((line, cell) for line, cell in zip(lines, cells) if "." in cell)
            self.doubt = BadLine(line, f"{self.name} is {clip(repr(cell))}, which is ambiguous; {readers.DECIMAL_HINT}")

    def _count_nulls(self, cells: list[str]) -> None:
        for null in self._nulls.intersection(cells):
            self.blanks += cells.count(null)
            self.spelled_nulls += cells.count(null) if null else 0

    def read(self, raw: Sequence[str], lines: Sequence[int]) -> list[Any]:
        assert self.kind is not None
        read, nulls = reader_for(self.kind, self._conventions), self._nulls

        def values(cells: Sequence[str]) -> list[Any]:
            if nulls.isdisjoint(cells):
                return read(cells)
            if self._required:
                raise ValueError("is no value, and the field is neither optional nor has a default")
            filled, blank = iter(read([cell for cell in cells if cell not in nulls])), self.blank
            return [blank if cell in nulls else next(filled) for cell in cells]

        return located(values, self.trim(raw), self.name, lines)


def _is_totals(row: list[str]) -> bool:
    filled = list(filter(None, row))
    return len(filled) > 1 and filled[0].lower() in marks.TOTALS_LABELS and all_match(_VALUE, filled[1:])


class CsvFile:
    def __init__(
        self, lines: Lines, layout: Layout, separator: str | None, header_line: int | None, last_line: int | None
    ) -> None:
        csv.field_size_limit(LINE_CHARS)
        self._lines = lines
        self._layout = layout
        self._last_line = last_line
        self._skipped = header_line - 1 if header_line else 0
        self._separator = separator or self._find_separator()
        if not separator and self._separator != ",":
            layout.notes.append(f"Cells are separated by {SEPARATORS[self._separator]}.")
        if header_line is None:
            self._skipped = self._find_header() - 1
        self._columns = self._read_header()

    # The header

    def _sample(self) -> list[str]:
        sample = []
        for line in islice(self._lines, self._skipped, self._skipped + SAMPLE_LINES):
            sample.append(line)
            if self._lines.chars > SAMPLE_CHARS and len(sample) > 1:
                break
        return sample

    def _find_separator(self) -> str:
        sample = "".join(self._sample())[:SAMPLE_CHARS]
        unquoted = _QUOTED_CELL.sub("", sample)
        candidates = [separator for separator in SEPARATORS if separator in unquoted]
        if len(candidates) < 2:
            return candidates[0] if candidates else ","
        import clevercsv

        try:
            dialect = clevercsv.Detector().detect(sample.replace("\0", " "), delimiters=candidates)
        except clevercsv.Error:
            dialect = None
        if dialect is None:
            raise Failure("it is not clear what separates the cells; say so with --separator")
        return dialect.delimiter if dialect.delimiter in SEPARATORS else ","

    def _find_header(self) -> int:
        """The line of the first row that fills most of the table's width. A title does not."""
        reader = csv.reader(self._sample(), delimiter=self._separator, skipinitialspace=True)
        rows, start = [], 1
        for row in reader:
            if filled := [place for place, cell in enumerate(row) if cell.strip()]:
                rows.append((start, row, filled))
            start = reader.line_num + 1
        if not rows:
            raise Failure("the file is empty: it has no line of column names")
        width = median_high(filled[-1] - filled[0] + 1 for _, _, filled in rows)
        line, header = next(((line, row) for line, row, filled in rows if 2 * len(filled) > width), rows[0][:2])
        value = next((cell for cell in header if all_match(_VALUE, [cell.strip()])), None)
        if value is not None and value not in (self._layout.fields or ()):
            raise BadLine(
                line,
                f"this should hold the column names, but {clip(repr(value))} looks like a value; "
                "add a line of names, or say which line has them with --header-line",
            )
        if line > rows[0][0]:
            title = clip(repr(rows[0][1][rows[0][2][0]]))
            self._layout.notes.append(f"The column names are on line {line}. Skipped what is above: {title}.")
        return line

    def _read_header(self) -> list[Column | None]:
        line, layout = self._skipped + 1, self._layout
        header = [marks.trimmed(cell) for cell in next(self._rows(), [])]
        if not any(header) or len(header) > MOST_COLUMNS:
            raise BadLine(line, f"this should hold 1 to {MOST_COLUMNS:,} column names")
        self._unnamed = [place for place, cell in enumerate(header) if not cell and "" not in layout.ignored]
        headings = [marks.split_heading(cell) for cell in header]
        names = [layout.field_for(name, line) if cell else None for cell, (name, _) in zip(header, headings)]
        present = [name for name in names if name is not None]
        if repeated := [name for name, times in Counter(present).items() if times > 1]:
            raise BadLine(line, f"two columns are called {repeated[0]!r}; rename one. {_HEADER_HINT}")
        fields = layout.fields or {}
        if lacking := [name for name, field in fields.items() if field.default is None and name not in present]:
            raise BadLine(line, f"there is no column for {lacking[0]!r}, and that field has no default")
        if layout.id is not None:
            require(layout.id, present, "--id")
        chosen = layout.chosen_kinds(present)
        columns: list[Column | None] = []
        for name, (_, marked) in zip(names, headings):
            if name is None:
                columns.append(None)
                continue
            declared = fields.get(name)
            kind = chosen.get(name) or (kind_named(marked) if marked else None)
            if declared is not None and declared.kind.name != "any":
                kind = declared.kind
            columns.append(column := Column(name, kind, declared, layout.conventions))
            column.may_group_with_points = self._separator == ";" and layout.conventions.decimal is None
        return columns

    # The rows

    def _rows(self) -> Iterator[list[str]]:
        """From the header on."""
        lines = islice(self._lines, self._last_line)
        deque(islice(lines, self._skipped), 0)
        return self._parsed(csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True))

    def _parsed(self, reader: Iterator[list[str]]) -> Iterator[list[str]]:
        ended = self._lines.number
        try:
            for row in reader:
                ended = self._lines.number
                yield row
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_large(ended + 1) from None
            raise BadLine(
                ended + 1, 'a quoted cell does not end at a separator; within quotes, write a quote as ""'
            ) from None

    def _chunks(self) -> Iterator[tuple[list[tuple[Column, Sequence[str]]], list[int]]]:
        rows, width = self._rows(), len(self._columns)
        next(rows)
        before = self._lines.chars
        for chunk, starts in self._lines.chunks(rows):
            if 4 * (self._lines.chars - before) > limits.ENTRY_BYTES:
                self._check_sizes(chunk, starts)
            before = self._lines.chars
            if not all(filled := list(map(str.strip, map("".join, chunk)))):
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

    def _check_sizes(self, chunk: list[list[str]], starts: list[int]) -> None:
        names = sum(len(column.name.encode()) + 16 for column in self._columns if column)
        for row, line in zip(chunk, starts):
            if names + sum(len(cell.encode()) for cell in row) > limits.ENTRY_BYTES:
                raise too_large(line)

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """Separators at the end of a line may come and go, but not those between named columns."""
        width = len(self._columns)
        if "".join(row[width:]).strip() or any(self._columns[len(row) :]):
            raise BadLine(
                line,
                f"this row has {counted(len(row), 'cell', 'cells')}, and the header on line {self._skipped + 1} has "
                f"{width}. A cell that holds a separator needs quotes. {_HEADER_HINT}",
            )
        return (row + [""] * width)[:width]

    def check(self) -> Iterator[Checked]:
        keys = self._layout.key_names(column.name for column in self._columns if column)
        last_row, last_line = [], 0
        for table, lines in self._chunks():
            values = {column.name: column.check(cells, lines) for column, cells in table}
            yield Checked(lines, [values.get(key) or [None] * len(lines) for key in keys])
            last_row, last_line = [cells[-1].strip() for _, cells in table], lines[-1]
        if self._last_line is None and _is_totals(last_row):
            raise BadLine(
                last_line,
                f"this looks like a row of totals; leave it out with --last-line {last_line - 1}, "
                f"or keep it with --last-line {self._lines.number}",
            )

    def settle(self) -> dict[str, Kind]:
        """After the check: the type of each column."""
        kinds, notes = {}, self._layout.notes
        for column in filter(None, self._columns):
            kind = column.kind or Kind(column.guess.kind() if column.guess else "any")
            if column.doubt and kind.name in ("int", "float", "decimal"):
                raise column.doubt
            if column.guess and column.guess.why_text:
                notes.append(f"{column.name} is text, because {column.guess.why_text}.")
            if kind.name == "str" and column.spelled_nulls and self._layout.conventions.nulls is marks.NULLS:
                cells = counted(column.spelled_nulls, "cell", "cells")
                notes.append(f"{column.name}: NA or the like is null in {cells}. To keep it as text, add --null ''.")
            column.kind = kind
            column.blank = ABSENT if self._layout.is_open else column.blank
            kinds[column.name] = structs.replace(kind, optional=column.blanks > 0 and kind.name != "any")
        return kinds

    def entries(self) -> Iterator[tuple[list[dict[str, Any]], Sequence[int]]]:
        for table, lines in self._chunks():
            names = [column.name for column, _ in table]
            columns = [self._for_writing(column, column.read(cells, lines)) for column, cells in table]
            entries = list(map(dict, map(zip, repeat(names), zip(*columns)))) if table else [{} for _ in lines]
            if self._layout.is_open:
                entries = [{name: item for name, item in entry.items() if item is not ABSENT} for entry in entries]
            yield entries, lines

    def _for_writing(self, column: Column, values: list[Any]) -> list[Any]:
        """A declared field takes its dates and times as text, which is much quicker to send."""
        declared = column.kind if self._layout.schema is None else (self._layout.fields or {}).get(column.name)
        kind = declared.kind if isinstance(declared, Field) else declared
        return msgspec.to_builtins(values) if kind and kind.name in ("date", "datetime") else values
