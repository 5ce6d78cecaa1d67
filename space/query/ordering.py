"""The order of a query's matches: the one it asks for, or the one that its ranges imply."""

from collections.abc import Iterator, Sequence

from space.query.columns import PathReader, SchemaReaders
from space.query.keys import Getter
from space.query.parsing import syntax
from space.query.parsing.faults import Fault, shorten
from space.query.parsing.syntax import EACH, REFERENCES, Path

Order = list[tuple[PathReader, bool]]
"""The paths to sort by, each with whether it descends."""


def explicit_order(terms: Sequence[tuple[PathReader, syntax.Ordering]]) -> Order:
    order: dict[str, tuple[PathReader, bool]] = {}
    for reader, term in terms:
        reader.require_single("ORDER BY", term.by.at)
        order.setdefault(reader.path, (reader, term.descending))
    return list(order.values())


def implied_order(readers: SchemaReaders, where: syntax.Expression) -> Order:
    """The order that a range on an ordered field implies. The text alone decides, never a parameter's value."""
    chosen: Path | None = None
    for path in _ranged_paths(where):
        if path.steps not in readers.ordered or EACH in path.steps:
            continue
        if chosen is not None and chosen.steps != path.steps:
            one, other = shorten(syntax.spell(chosen.steps)), shorten(syntax.spell(path.steps))
            raise Fault(
                f"ranges on two ordered fields leave the order unclear; add ORDER BY {one} or ORDER BY {other}",
                path.at,
            )
        chosen = path
    return [] if chosen is None else [(readers.resolve(chosen), False)]


def _ranged_paths(node: syntax.Expression) -> Iterator[Path]:
    if isinstance(node, syntax.And):
        for part in node.parts:
            yield from _ranged_paths(part)
    elif isinstance(node, syntax.Comparison) and node.operator[0] in "<>":
        for subject, bound in ((node.left, node.right), (node.right, node.left)):
            if isinstance(subject, Path) and not isinstance(bound, REFERENCES):
                yield subject
    elif (
        isinstance(node, syntax.Between)
        and not node.negated
        and isinstance(node.left, Path)
        and not (isinstance(node.low, REFERENCES) and isinstance(node.high, REFERENCES))
    ):
        yield node.left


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
