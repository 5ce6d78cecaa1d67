"""Where the table is in a CSV file: its separator, its header, and rows at either end that are not data."""

import csv
import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from space.wire.codec.values import clip
from space_console.common import Failure
from space_console.transfer import dates, markup
from space_console.transfer.cells import NUMBER_WITH, all_match
from space_console.transfer.lines import BadLine
from space_console.transfer.mapping import FieldMapping, find

USUAL_SEPARATORS = ",;\t|"
_NAMES = {";": "semicolons", "\t": "tabs", " ": "spaces"}
_VALUE = "|".join([*NUMBER_WITH.values(), "[0-9]+", dates.ANY_DATE])
_PERIODS = ("(?:18|19|20|21)[0-9]{2}", dates.ANY_DATE)
"""Values that also name columns: years and dates."""
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\r\n ])"(?:[^"]|"")*+"?')
_TYPE_MARK = re.compile(rf":(?:{'|'.join(markup.KINDS)})\b")


class SampleRow(NamedTuple):
    """A row near the top of a file, with its cells trimmed."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if cell]


def rows_in(sample: list[str], separator: str, first_line: int = 1) -> list[SampleRow]:
    """The rows of a sample that are not empty."""
    reader = csv.reader(sample, delimiter=separator, skipinitialspace=True)
    rows, start = [], first_line
    for cells in reader:
        if (row := SampleRow(start, list(map(str.strip, cells)))).filled:
            rows.append(row)
        start = first_line + reader.line_num
    return rows


def are_values(cells: list[str], pattern: str = _VALUE) -> bool:
    """Whether there are cells, and all are numbers or dates, or else match another pattern."""
    return bool(cells) and all_match(pattern, cells)


def _column(rows: Sequence[SampleRow], place: int) -> list[str]:
    return [row.cells[place] for row in rows if place < len(row.cells) and row.cells[place] not in markup.NULLS]


def _names_fields(cells: list[str], mapping: FieldMapping) -> bool:
    return any(find(cell, mapping.fields or ()) for cell in cells)


def _is_evidently_header(rows: Sequence[SampleRow], mapping: FieldMapping) -> bool:
    """Whether the first row names a declared field, or has numbers or dates below it."""
    header, *body = rows
    return _names_fields(header.cells, mapping) or any(are_values(_column(body, at)) for at in header.filled)


def find_separator(sample: list[str], first_line: int, mapping: FieldMapping, is_tsv: bool) -> str:
    text = _TYPE_MARK.sub("", _QUOTED_CELL.sub("x", "".join(sample))).replace("\0", "x")
    candidates = ["\t"] if is_tsv and "\t" in text else _candidates(text)
    separator = _detected(text, candidates) if candidates not in ([], [","], ["\t"]) else [*candidates, ","][0]
    if separator not in USUAL_SEPARATORS and not _is_evidently_header(rows := rows_in(sample, separator), mapping):
        whole = rows_in(sample, ",", first_line)[0]
        if len({row.filled[-1] for row in rows}) > 1 or _names_fields(whole.cells, mapping):
            return ","
        raise BadLine(
            whole.line,
            f"{clip(repr(whole.cells[0]))} may name one column or several; "
            f"give --separator ',' for one, or --separator {separator!r} for several",
        )
    if separator != ("\t" if is_tsv else ","):
        mapping.notes.append(f"Cells are separated by {_NAMES.get(separator, repr(separator))}.")
    return separator


def _candidates(text: str) -> list[str]:
    """The characters that could separate the column names. CleverCSV would also offer the @ of email addresses."""
    lines = [line.strip(" ") for line in re.split("[\r\n]+", text) if line.strip()] or [""]
    everywhere = set(lines[0]).intersection(*lines)
    if usual := [mark for mark in USUAL_SEPARATORS if mark in everywhere]:
        return usual
    # A title may lack the separator. A bar is common in text, so it must be on most lines.
    usual = [mark for mark in ",;\t" if mark in text] + ["|"] * (2 * sum("|" in line for line in lines) > len(lines))
    others = [mark for mark in everywhere if mark.isascii() and not mark.isalnum() and mark not in "\"'._-/"]
    return usual if all_match(_VALUE, lines[1:]) else usual + sorted(others)


def _detected(text: str, candidates: list[str]) -> str:
    import clevercsv

    try:
        dialect = clevercsv.Detector().detect(text, delimiters=candidates)
    except clevercsv.Error:
        dialect = None
    if dialect is None:
        raise Failure("it is not clear what separates the cells; say so with --separator")
    return dialect.delimiter or ","


def find_header(rows: list[SampleRow], mapping: FieldMapping) -> int:
    """The line of the first row that fills most of the table's width. A title does not."""
    if not rows:
        raise Failure("the file is empty: it has no line of column names")
    width = median_high(row.filled[-1] - row.filled[0] + 1 for row in rows)
    at = next((at for at, row in enumerate(rows) if 2 * len(row.filled) > width), 0)
    header, body = rows[at], rows[at + 1 :]
    values = [place for place in header.filled if are_values([header.cells[place]])]
    values = [place for place in values if header.cells[place] not in (mapping.fields or ())]
    if values and not _are_periods(header, values, body):
        raise BadLine(
            header.line,
            f"{clip(repr(header.cells[values[0]]))} looks like a value, not a column's name. If this line does hold "
            f"the names, give --header-line {header.line}; otherwise add a line of names, or check --separator",
        )
    if at:
        above = rows[at - 1]
        title = clip(repr(rows[0].cells[rows[0].filled[0]]))
        stands_apart = (
            above.line < header.line - 1 or len(above.cells) >= width or above.cells[0].startswith(("#", "sep="))
        )
        if not stands_apart and not _is_evidently_header(rows[at:], mapping):
            raise BadLine(
                rows[0].line,
                f"{title} may be a title or a column's name. If the names are on line {header.line}, give "
                f"--header-line {header.line}; if the file has one column, give a --separator that it does not contain",
            )
        mapping.notes.append(f"The column names are on line {header.line}. Skipped what is above: {title}.")
    return header.line


def _are_periods(header: SampleRow, places: list[int], body: list[SampleRow]) -> bool:
    """Whether these headings are several years or dates, with other things below them."""
    names = [header.cells[place] for place in places]
    for period in _PERIODS:
        if len(names) > 1 and all_match(period, names) and body:
            in_order = period == dates.ANY_DATE or len({first < second for first, second in pairwise(names)}) == 1
            return in_order and not all(are_values(_column(body, place), period) for place in places)
    return False


def refuse_units(body: list[SampleRow], places: list[int]) -> None:
    """Refuse a row of units or of further names, which would become an entry and turn its columns into text."""
    if len(body) < 3 or any(are_values([cell]) for cell in body[0].cells):
        return
    first, *rest = body
    odd = [place for place in places if _column([first], place) and are_values(_column(rest, place))]
    if odd and (len(odd) > 1 or odd == first.filled) and len(first.cells) > 1:
        raise BadLine(
            first.line,
            f"this row has {clip(repr(first.cells[odd[0]]))} above a column of values, as a row of units would; "
            f"leave it out with --first-line {first.line + 1}, or keep it with --first-line {first.line}",
        )


def refuse_totals(last_row: list[str], line: int, last_line: int) -> None:
    filled = list(filter(None, last_row))
    figures = rf"[^0-9\n]{{0,4}}(?:{_VALUE})[^0-9\n]{{0,4}}"
    if len(filled) > 1 and filled[0].lower() in markup.TOTALS_LABELS and all_match(figures, filled[1:]):
        raise BadLine(
            line,
            f"{clip(repr(filled[0]))} looks like the label of a row of totals; "
            f"leave it out with --last-line {line - 1}, or keep it with --last-line {last_line}",
        )
