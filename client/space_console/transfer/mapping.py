"""Which field each column or key of a file fills."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from space.wire import limits
from space.wire.codec.conform import suggestion
from space.wire.codec.schema import Field, Kind, Schema, as_written
from space.wire.codec.values import clip, unpack
from space_console.common import Failure
from space_console.transfer.cells import Conventions
from space_console.transfer.lines import BadLine

CheckedChunk = tuple[Sequence[int], Sequence[Sequence[Any]]]
"""Rows that passed their checks: their line numbers, and the columns that identify them, with None for no value."""


def folded(name: str) -> str:
    """A form of a name that is the same for "Order ID", "order_id" and "orderId"."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def kind_named(name: Any) -> Kind:
    return Kind("any" if name == "json" else name)


def default_of(declared: Field) -> Any:
    return None if declared.default is None else unpack(declared.default)


@dataclass
class FieldMapping:
    """Maps a file's columns or keys to fields, from the type's schema and the user's options."""

    schema: Schema | None
    """None for a new type."""
    conventions: Conventions
    id: str | None = None
    kinds: dict[str, str] = field(default_factory=dict)
    """The types that the user has chosen."""
    ignored: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    """What the user should be told about how the file was read."""
    left_out: set[str] = field(default_factory=set)
    """The names in `ignored` that the file has."""

    def __post_init__(self) -> None:
        declared = None if self.schema is None else self.schema.fields
        self.fields = None if declared is None else {each.name: as_written(each) for each in declared}
        """None unless the type exists and declares its fields."""

    @property
    def is_open(self) -> bool:
        return self.schema is not None and self.fields is None

    def conventions_for(self, name: str) -> Conventions:
        return replace(self.conventions, rounds=find(name, self.kinds) is not None)

    def key_names(self, present: Iterable[str]) -> list[str]:
        """The fields that identify an entry: its id, and its routing field, within which the id is unique."""
        if self.schema is None:
            return [] if self.id is None else [find(self.id, present) or self.id]
        return list(dict.fromkeys([self.schema.id, self.schema.routing_field or ""])) if self.schema.id else []

    def field_for(self, name: str, line: int) -> str | None:
        """The field that a column or key fills, or None if the user wants it left out."""
        if ignored := find(name, self.ignored):
            self.left_out.add(ignored)
            return None
        if self.schema is None:
            if not 0 < len(name) <= limits.NAME_CHARS or not name.isprintable() or '"' in name or "\\" in name:
                raise BadLine(
                    line,
                    f"{clip(repr(name))} cannot name a field, which takes 1 to {limits.NAME_CHARS} printable "
                    "characters other than a double quote or a backslash; rename it, or leave it out with --ignore",
                )
            return name
        if self.fields is None:
            return name
        if found := find(name, self.fields):
            return found
        raise BadLine(
            line,
            f"{self.schema.name} has no field {clip(repr(name))} (--ignore leaves it out); "
            f"{suggestion(name, self.fields)}",
        )

    def chosen_kinds(self, present: Iterable[str]) -> dict[str, str]:
        names = list(present)
        return {require(name, names, "--field"): kind for name, kind in self.kinds.items()}


def find(name: str, known: Iterable[str]) -> str | None:
    """The name itself, or else the only one that is spelled like it."""
    if name in (names := list(known)):
        return name
    similar = [each for each in names if folded(each) == folded(name)]
    return similar[0] if len(similar) == 1 else None


def require(name: str, known: Sequence[str], option: str) -> str:
    if found := find(name, known):
        return found
    raise Failure(f"{option} names {name!r}, which the file does not have; {suggestion(name, known)}")
