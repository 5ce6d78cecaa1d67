"""The syntax tree. It knows no schema and no parameter values, so one tree serves every use of a text.

`at` is a token's position. AND and OR hold all their parts side by side, so only brackets and NOT add depth.
"""

from enum import Enum
from typing import Any, Final

from msgspec import Struct

from space.query.parsing.lexer import is_name

RESERVED = frozenset({"AND", "OR", "NOT", "NULL", "TRUE", "FALSE"})
"""The only words that need quotes to be a field's name in a condition."""


class Each(Enum):
    EACH = "[*]"


EACH: Final = Each.EACH
Steps = tuple[str | int | Each, ...]


def spell(steps: Steps) -> str:
    """The one way in which a path is written."""
    parts = []
    for step in steps:
        if not isinstance(step, str):
            parts.append("[*]" if step is EACH else f"[{step}]")
        elif is_name(step) and step.upper() not in RESERVED:
            parts.append(f".{step}")
        else:
            parts.append('."' + step.replace('"', '""') + '"')
    return "".join(parts)[1:]


class Node(Struct, frozen=True, gc=False):
    at: int


class Path(Node, frozen=True):
    steps: Steps
    quoted: bool = False
    """It begins with a name in double quotes."""


class Constant(Node, frozen=True):
    value: Any
    digits: str | None = None
    """A number as it was written, which a Decimal field takes exactly."""


class Parameter(Node, frozen=True):
    index: int


class Aggregate(Node, frozen=True):
    function: str
    argument: Path | None
    """None in `count(*)`."""
    distinct: bool


Reference = Path | Aggregate
Value = Constant | Parameter
Operand = Reference | Value


class Comparison(Node, frozen=True):
    left: Operand
    operator: str
    right: Operand


class In(Node, frozen=True):
    left: Operand
    items: tuple[Operand, ...] | Value
    """A value is a whole collection: a parameter, or a long list."""
    negated: bool


class Between(Node, frozen=True):
    left: Operand
    low: Operand
    high: Operand
    negated: bool


class Like(Node, frozen=True):
    left: Operand
    pattern: Value
    escape: Value | None
    ignore_case: bool
    negated: bool


class IsNull(Node, frozen=True):
    left: Operand
    negated: bool
    missing: bool = False
    """IS MISSING, which a field that holds null does not pass."""


class Not(Node, frozen=True):
    part: "Expression"


class And(Node, frozen=True):
    parts: "tuple[Expression, ...]"


class Or(Node, frozen=True):
    parts: "tuple[Expression, ...]"


Test = Comparison | In | Between | Like | IsNull
Expression = Test | Not | And | Or


class Ordering(Struct, frozen=True):
    by: Operand
    descending: bool


class Query(Struct, frozen=True):
    where: Expression | None
    order: tuple[Ordering, ...]
    parameters: tuple[Parameter, ...]


class Item(Struct, frozen=True):
    source: Reference
    alias: str | None


class Select(Struct, frozen=True):
    at: int
    """Of the first item."""
    distinct: bool
    items: tuple[Item, ...] | None
    """None for `*`."""
    type_name: str
    where: Expression | None
    group: tuple[Operand, ...]
    having: Expression | None
    order: tuple[Ordering, ...]
    limit: Value | None
    offset: Value | None
    parameters: tuple[Parameter, ...]
