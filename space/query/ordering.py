"""The order of a query's matches: the one it asks for, or the one that its ranges imply."""

from collections.abc import Iterator, Sequence

from space.query.columns import PathReader, reader_of
from space.query.keys import Getter
from space.query.parsing import syntax
from space.query.parsing.faults import Fault, shorten
from space.query.parsing.syntax import EACH, REFERENCES, Path
from space.query.paths import path_steps
from space.wire.codec.schema import Schema

Order = list[tuple[PathReader, bool]]
"""The paths to sort by, each with whether it descends."""


def explicit_order(terms: Sequence[tuple[PathReader, syntax.Ordering]]) -> Order:
    order: dict[str, tuple[PathReader, bool]] = {}
    for reader, term in terms:
        reader.require_single("ORDER BY", term.by.at)
        order.setdefault(reader.path, (reader, term.descending))
    return list(order.values())


def implied_order(schema: Schema, where: syntax.Expression) -> Order:
    """The order that a range on an ordered field implies. The text alone decides, never a parameter's value."""
    ordered = [path_steps(paths[0], schema) for paths in schema.ordered if len(paths) == 1]
    ranged = [path for path in _ranged_paths(where) if path.steps in ordered and EACH not in path.steps]
    for path in ranged:
        if path.steps != ranged[0].steps:
            choice = " or ".join(f"ORDER BY {shorten(syntax.spell(each.steps))}" for each in (ranged[0], path))
            raise Fault(f"ranges on two ordered fields leave the order unclear; add {choice}", path.at)
    return [(reader_of(schema, path), False) for path in ranged[:1]]


def _ranged_paths(node: syntax.Expression) -> Iterator[Path]:
    if isinstance(node, syntax.And):
        for part in node.parts:
            yield from _ranged_paths(part)
    elif isinstance(node, syntax.Comparison) and node.operator[0] in "<>":
        for subject, bound in ((node.left, node.right), (node.right, node.left)):
            if isinstance(subject, Path) and not isinstance(bound, REFERENCES):
                yield subject
    elif isinstance(node, syntax.Between) and not node.negated and isinstance(node.left, Path):
        yield from (node.left for bound in (node.low, node.high) if not isinstance(bound, REFERENCES))


def sort_key(order: Order) -> Getter | None:
    keys = [reader.descending_key if descending else reader.key for reader, descending in order]
    return joined(keys) if keys else None


def joined(keys: Sequence[Getter]) -> Getter:
    """Join getters into one that gives a tuple of their keys. A lone getter is returned as it is."""
    if len(keys) == 1:
        return keys[0]
    if len(keys) == 2:
        first, second = keys
        return lambda record: (first(record), second(record))
    return lambda record: tuple([key(record) for key in keys])
