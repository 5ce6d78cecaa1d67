"""Chooses the type of a column from all of its text: the narrowest that changes no value."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from space.wire.limits import INT_MAX, INT_MIN
from space.wire.schema import Kind, KindName
from space.wire.values import clip
from space_console.transfer import cells as readers
from space_console.transfer.cells import Conventions, all_match, moment, plain_numbers, reader_for
from space_console.transfer.lines import BadLine, located

EXACT_IN_FLOAT = 2**53
# A leading zero or plus is not a number's: 007 and +4930123 are text.
_SHORT_INT = r"-?[1-9][0-9]{0,14}|0"
_SHORT_FLOAT = r"-?(?:[1-9][0-9]{0,14}|0)(?:\.[0-9]{1,4})?"
_TOO_PRECISE = re.compile(r"[1-9](?:\.?[0-9]){19}")
_FAMILIES = {
    "bool": "(?i:true|false)",
    "number": "|".join([*readers.NUMBER_WITH.values(), readers.NOT_FINITE]),
    "time": "|".join([readers.ISO_DATE, readers.ISO_TIME, readers.LOCAL_DATE]),
}


class Guess:
    """What the cells of one column have in common so far."""

    def __init__(self, name: str, conventions: Conventions, families: Sequence[str] = tuple(_FAMILIES)) -> None:
        self._name = name
        self._conventions = conventions
        self._families = families
        self._seen: set[str] = set()
        self._problem: BadLine | None = None
        """Matters only if the column does not turn out to be text."""
        self._problem_as_datetime: BadLine | None = None
        self.is_text = False
        self.why_text: str | None = None
        """Set if other cells could have had another type."""

    def observe(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        """The cells are trimmed and not null."""
        if self.is_text or not cells:
            return
        if "number" in self._families and not self._conventions.date_formats:
            if all_match(_SHORT_INT, cells):
                self._families, self._seen = ["number"], self._seen | {"int"}
                return
            if self._conventions.decimal is None and all_match(_SHORT_FLOAT, cells):
                self._families, self._seen = ["number"], self._seen | {"float"}
                return
        # A date format may be all digits, and then it outranks numbers.
        family = next((each for each in reversed(self._families) if self._fits(each, cells)), None)
        if family is None:
            self._become_text(cells, lines)
            return
        self._families = [family]
        try:
            if family == "time":
                self._observe_times(cells, lines)
            else:
                self._seen |= located(self._numbers, cells, self._name, lines) if family == "number" else {"bool"}
        except BadLine as problem:
            self._problem = self._problem or problem

    def kind(self) -> KindName:
        if self.is_text:
            return "str"
        if problem := self._problem or ("datetime" in self._seen and self._problem_as_datetime):
            raise BadLine(problem.line, f"{problem.problem}. To keep it as text, add --field {self._override()}")
        if self._seen >= {"float", "wide int"}:
            return "decimal"
        ranked: tuple[KindName, ...] = ("decimal", "float", "int", "datetime", "date", "bool")
        return next((kind for kind in ranked if kind in self._seen), "str")

    def _override(self) -> str:
        return shlex.quote(f"{self._name}=str")

    def _fits(self, family: str, cells: Sequence[str]) -> bool:
        if all_match(_FAMILIES[family], cells):
            return True
        if family != "time" or not self._conventions.date_formats:
            return False
        try:
            for cell in cells:
                if not all_match(_FAMILIES[family], [cell]):
                    moment(cell, self._conventions.date_formats)
        except ValueError:
            return False
        return True

    def _become_text(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        self.is_text = True
        for family in self._families:
            misfits = [(line, cell) for line, cell in zip(lines, cells) if not self._fits(family, [cell])]
            if self._seen or self._problem or 2 * len(misfits) <= len(cells):
                self.why_text = f"line {misfits[0][0]} has {clip(repr(misfits[0][1]))}"
                return

    def _numbers(self, cells: Sequence[str]) -> set[str]:
        plain = plain_numbers(cells, self._conventions)
        if _TOO_PRECISE.search(" ".join(plain)):
            reader_for(Kind("decimal"), self._conventions)(cells)
            return {"decimal"}
        reader_for(Kind("float"), self._conventions)(cells)
        whole = [int(cell) for cell in plain if cell.lstrip("-").isdigit()]
        kinds = {"int" if len(whole) == len(plain) else "float"}
        if whole and max(map(abs, whole)) > EXACT_IN_FLOAT:
            kinds.add("wide int" if min(whole) >= INT_MIN and max(whole) <= INT_MAX else "decimal")
        return kinds

    def _observe_times(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        def check(kind: KindName) -> None:
            located(reader_for(Kind(kind), self._conventions), cells, self._name, lines)

        if ":" in "".join(cells) or self._has_clock(cells):
            self._seen.add("datetime")
            check("datetime")
            return
        self._seen.add("date")
        check("date")
        if self._problem_as_datetime is None:  # A later chunk may have times of day.
            try:
                check("datetime")
            except BadLine as problem:
                self._problem_as_datetime = problem

    def _has_clock(self, cells: Sequence[str]) -> bool:
        with suppress(ValueError):
            return any(isinstance(moment(cell, self._conventions.date_formats), datetime) for cell in cells[:1])
        return False
