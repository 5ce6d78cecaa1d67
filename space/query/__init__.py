"""The query language: text -> tokens -> syntax tree -> closures. It knows schemas and records, and no storage."""

from space.query.bound import Bound, Outline, Prepared, prepare, split_template
from space.query.columns import Column
from space.query.conditions import Condition
from space.query.keys import NULL, TOP
from space.query.parsed import Parsed
from space.query.parsing.syntax import EACH
from space.query.paths import canonical, kind_at, path_steps
from space.query.select.accumulators import Accumulator
from space.query.select.statement import BoundSelect, PreparedSelect, prepare_select

__all__ = [
    "EACH",
    "NULL",
    "TOP",
    "Accumulator",
    "Bound",
    "BoundSelect",
    "Column",
    "Condition",
    "Outline",
    "Parsed",
    "Prepared",
    "PreparedSelect",
    "canonical",
    "kind_at",
    "path_steps",
    "prepare",
    "prepare_select",
    "split_template",
]
