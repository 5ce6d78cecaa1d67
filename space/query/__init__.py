"""The query language. It knows schemas and records, and no storage.

A text is parsed once (`Parsed`), checked against a type once (`Prepared`), and bound to each call's parameters
(`Bound`). The result is closures that test and sort records, and the `Condition`s that an index can answer.
"""

from space.query.bound import Bound
from space.query.columns import Column
from space.query.conditions import Condition
from space.query.keys import NULL, TOP
from space.query.parsed import Parsed
from space.query.parsing.syntax import EACH
from space.query.paths import canonical, kind_at, path_steps
from space.query.prepared import Outline, Prepared, prepare, split_template
from space.query.select.accumulators import Accumulator
from space.query.select.statement import BoundSelect, prepare_select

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
    "canonical",
    "kind_at",
    "path_steps",
    "prepare",
    "prepare_select",
    "split_template",
]
