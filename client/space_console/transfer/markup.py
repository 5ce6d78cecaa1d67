"""What an exported CSV file says beyond its values, so that importing it gives the same entries.

An apostrophe *guards* text that a spreadsheet would run, or that an import would trim, or take for null or for the
label of a totals row. A heading such as `zip:str` gives a column's type where its values would suggest another.
"""

from space.wire.codec.conform import SCALARS

NULLS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NULL", "null"})
ALSO_TEXT = frozenset({"NA"})
"""The members of `NULLS` that mean something in a column of text: NA is Namibia."""
TOTALS_LABELS = frozenset({"total", "totals", "total:", "grand total", "sum", "sum:"})
KINDS = (*SCALARS, "json")
_RISKY_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20\ufeff")
"""The first characters of a formula, their full-width forms, and a byte-order mark."""


def kind_of_all(classes: set[type]) -> str:
    """The member of `KINDS` that keeps values of these classes as they are."""
    return next((name for name, cls in SCALARS.items() if classes == {cls}), "json")


def _needs_guard(text: str) -> bool:
    bare = text.lstrip("'")
    return bare in NULLS or bare.startswith(_RISKY_STARTS) or bare != bare.strip() or bare.lower() in TOTALS_LABELS


def guarded(text: str) -> str:
    return f"'{text}" if _needs_guard(text) else text


def is_guarded(cell: str) -> bool:
    return cell.startswith("'") and _needs_guard(cell)


def unguarded(cell: str) -> str:
    return cell[1:] if is_guarded(cell) else cell


def trimmed(cell: str) -> str:
    return cell if is_guarded(cell) else cell.strip()


def split_heading(cell: str) -> tuple[str, str | None]:
    """A column's name, and its type if the heading gives one."""
    name, colon, kind = cell.rpartition(":")
    return (unguarded(name), kind) if colon and kind in KINDS else (unguarded(cell), None)
