"""A column of a CSV file: which of its cells are missing values, its type, and its values."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Final

from msgspec import structs, to_builtins

from space.wire.codec.schema import Kind
from space.wire.codec.values import clip
from space_console.common import counted
from space_console.transfer import markup
from space_console.transfer.cells import DECIMAL_HINT, NUMBER_WITH, all_match, reader_for
from space_console.transfer.inference import TypeGuess
from space_console.transfer.lines import BadLine, located
from space_console.transfer.mapping import FieldMapping, default_of, kind_named

ABSENT: Final[Any] = object()
"""The value of a cell whose entry, of an open type, lacks the field."""


class CsvColumn:
    """Checks a column's cells, infers their type unless that is declared or `chosen`, and then reads them."""

    def __init__(self, name: str, chosen: str | None, mapping: FieldMapping, is_key: bool, separator: str) -> None:
        declared = (mapping.fields or {}).get(name)
        typed = declared if declared and declared.kind.name != "any" else None
        self.name = name
        self.kind = kind = typed.kind if typed else kind_named(chosen) if chosen else None
        self._is_typed_field = typed is not None or mapping.schema is None
        self._may_group_with_points = separator == ";" and mapping.conventions.decimal is None
        """Whether 1.234 may mean over a thousand: the file's style suggests so, and no cell has shown otherwise."""
        self._mapping = mapping
        self._conventions = mapping.conventions_for(name)
        self._guess = None if kind else TypeGuess(name, self._conventions, is_key=is_key)
        self._is_key = is_key
        self._ambiguity: BadLine | None = None
        self._blank: Any = ABSENT if mapping.is_open else None
        self._required = False
        self._missing: Counter[str] = Counter()
        """How often each spelling of a missing value occurs."""
        self._quoted_missing: Counter[str] = Counter()
        self._nulls = self._conventions.nulls.difference((kind and kind.choices) or ())
        if kind is not None and kind.name == "any":
            self._nulls -= {"null"}
        if typed and not typed.kind.optional:
            if typed.kind.name == "str" and not (typed.kind.choices and typed.default):
                self._nulls = frozenset()
            self._blank, self._required = default_of(typed), typed.default is None
        self._keep_text()

    @property
    def _is_text(self) -> bool:
        """Whether the column is text. An id of unknown type counts, since it is compared as text until settled."""
        return self._is_key if self.kind is None else self.kind.name == "str" and not self.kind.choices

    def _keep_text(self) -> None:
        if self._is_text and self._conventions.nulls is markup.NULLS:
            self._nulls -= markup.ALSO_TEXT

    def quoted(self, cell: str) -> str:
        """A cell that was in quotes, guarded if it is text that would otherwise be trimmed or taken for null."""
        bare = cell.strip()
        if not cell or markup.is_guarded(cell) or (cell in self._nulls and self._conventions.nulls is not markup.NULLS):
            return cell
        if self._is_text or (self.kind is None and bare not in self._nulls):
            return markup.guarded(cell)
        if self.kind is None:
            self._quoted_missing[bare] += 1
        return cell

    def _trim(self, raw: Sequence[str]) -> list[str]:
        return list(map(markup.trimmed if "'" in "".join(raw) else str.strip, raw))

    def check(self, raw: Sequence[str], lines: Sequence[int]) -> Sequence[Any]:
        """Check a chunk of cells. Returns their values, or their text while the type is unknown; None for a null."""
        cells = self._trim(raw)
        if self._may_group_with_points:
            self._note_ambiguous_points(cells, lines)
        nulls = self._nulls.intersection(cells)
        self._missing.update({null: cells.count(null) for null in nulls})
        if self._guess is None:
            return self._values(cells, lines)
        self._guess.observe(cells, lines, nulls)
        if self._is_key and (nulls or "'" in "".join(cells)):
            return [None if cell in nulls else markup.unguarded(cell) for cell in cells]
        return cells

    def _note_ambiguous_points(self, cells: list[str], lines: Sequence[int]) -> None:
        if not all_match(NUMBER_WITH["comma"], [cell for cell in cells if cell not in self._nulls]):
            self._may_group_with_points, self._ambiguity = False, None
        elif self._ambiguity is None and "." in "".join(cells):
            line, cell = next((line, cell) for line, cell in zip(lines, cells) if "." in cell)
            self._ambiguity = BadLine(line, f"{self.name} is {clip(repr(cell))}, which is ambiguous; {DECIMAL_HINT}")

    def settle(self) -> Kind:
        """Decide the column's type, once every cell has been checked."""
        notes = self._mapping.notes
        if self._guess is not None:
            self.kind = Kind(self._guess.kind())
            notes += self._guess.remarks()
            self._guess = None
        assert self.kind is not None
        if self._ambiguity and self.kind.name in ("int", "float", "decimal"):
            raise self._ambiguity
        self._keep_text()
        missing = self._missing - self._quoted_missing if self._is_text else self._missing
        for null, times in missing.items() if self._is_text and self._conventions.nulls is markup.NULLS else ():
            cells = f"{self.name} has {null} in {counted(times, 'cell', 'cells')}"
            if null and null in self._nulls:
                notes.append(f"{cells}, read as null. To keep it as text, add --null ''.")
            elif null:
                notes.append(f"{cells}, kept as text. To read it as null, add --null {null}.")
        optional = self.kind.name != "any" and not self._nulls.isdisjoint(missing)
        return structs.replace(self.kind, optional=optional)

    def read(self, raw: Sequence[str], lines: Sequence[int]) -> list[Any]:
        """Read a chunk to store. A typed field takes its dates and times as text, which is much quicker to send."""
        values = self._values(self._trim(raw), lines)
        as_text = self._is_typed_field and self.kind and self.kind.name in ("date", "datetime")
        return to_builtins(values) if as_text else values

    def _values(self, trimmed: list[str], lines: Sequence[int]) -> list[Any]:
        assert self.kind is not None
        read, nulls = reader_for(self.kind, self._conventions), self._nulls
        blank = None if self._is_key and self._blank is ABSENT else self._blank

        def values(cells: Sequence[str]) -> list[Any]:
            if nulls.isdisjoint(cells):
                return read(cells)
            if self._required:
                raise ValueError("is no value, and the field is neither optional nor has a default")
            filled = iter(read([cell for cell in cells if cell not in nulls]))
            return [blank if cell in nulls else next(filled) for cell in cells]

        return located(values, trimmed, self.name, lines)
