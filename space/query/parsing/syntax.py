"""The syntax tree. It knows no schema and no parameter values, so one tree serves every use of a text.

AND and OR hold all their parts side by side, so only brackets and NOT add depth.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any, Final

from msgspec import Struct

from space.query.parsing.lexer import is_name

RESERVED = frozenset({"AND", "OR", "NOT", "NULL", "TRUE", "FALSE"})
"""The only words that need quotes to be a field's name in a condition."""


class Each(Enum):
    """The step `[*]` of a path, which stands for every element of a list."""

    EACH = "[*]"


EACH: Final = Each.EACH
Steps = tuple[str | int | Each, ...]


def spell(steps: Steps) -> str:
    """The canonical text of a path."""
    parts = []
    for step in steps:
        if not isinstance(step, str):
            parts.append("[*]" if step is EACH else f"[{step}]")
        elif is_name(step) and step.upper() not in RESERVED:
            parts.append(f".{step}")
        else:
            parts.append('."' + step.replace('"', '""') + '"')
    return "".join(parts)[1:]


class TreeNode(Struct, frozen=True, gc=False):
    """A part of a query, with the position of its token for error messages."""

    at: int


class Path(TreeNode, frozen=True):
    """A field or a part of one, such as `ship.zone`; `quoted` if its first name is in double quotes."""

    steps: Steps
    quoted: bool = False


class Constant(TreeNode, frozen=True):
    """A literal value; a number also keeps its `digits` as written, which a Decimal field takes exactly."""

    value: Any
    digits: str | None = None


class Parameter(TreeNode, frozen=True):
    """A `?`, numbered from 0."""

    index: int


class Aggregate(TreeNode, frozen=True):
    """A call of count, sum, min, max or avg; `count(*)` has no argument."""

    function: str
    argument: Path | None
    distinct: bool


Reference = Path | Aggregate
Value = Constant | Parameter
Operand = Reference | Value
REFERENCES = (Path, Aggregate)
Parameters = Sequence[Any]


def value_of(node: Value, parameters: Parameters) -> Any:
    return node.value if isinstance(node, Constant) else parameters[node.index]


class Comparison(TreeNode, frozen=True):
    """A test with `=`, `!=`, `<`, `<=`, `>` or `>=`."""

    left: Operand
    operator: str
    right: Operand


class In(TreeNode, frozen=True):
    """An IN test, against listed members or against one value that is a whole collection."""

    left: Operand
    items: tuple[Operand, ...] | Value
    negated: bool


class Between(TreeNode, frozen=True):
    """A BETWEEN test, which includes both ends."""

    left: Operand
    low: Operand
    high: Operand
    negated: bool


class Like(TreeNode, frozen=True):
    """A LIKE or ILIKE test."""

    left: Operand
    pattern: Value
    escape: Value | None
    ignore_case: bool
    negated: bool


class IsNull(TreeNode, frozen=True):
    """An IS NULL test, or an IS MISSING test, which a field that holds null does not pass."""

    left: Operand
    negated: bool
    missing: bool = False


class Not(TreeNode, frozen=True):
    """The negation of an expression."""

    part: "Expression"


class And(TreeNode, frozen=True):
    """Expressions that must all be true."""

    parts: "tuple[Expression, ...]"


class Or(TreeNode, frozen=True):
    """Expressions of which one must be true."""

    parts: "tuple[Expression, ...]"


Expression = Comparison | In | Between | Like | IsNull | Not | And | Or


class Ordering(Struct, frozen=True):
    """A term of ORDER BY."""

    by: Operand
    descending: bool


class QueryTree(Struct, frozen=True):
    """A query as the calls other than `select` take it: a condition and an order."""

    where: Expression | None
    order: tuple[Ordering, ...]
    parameters: tuple[Parameter, ...]


class SelectItem(Struct, frozen=True):
    """A column of a SELECT."""

    source: Reference
    alias: str | None


class SelectTree(Struct, frozen=True):
    """A whole SELECT; `at` is the position of its first item, and `items` is None for `*`."""

    at: int
    distinct: bool
    items: tuple[SelectItem, ...] | None
    type_name: str
    where: Expression | None
    group: tuple[Operand, ...]
    having: Expression | None
    order: tuple[Ordering, ...]
    limit: Value | None
    offset: Value | None
    parameters: tuple[Parameter, ...]
