"""A query's text, parsed and then checked against types. For a long text, both can be done ahead and with pauses."""

from msgspec import Struct

from space.query.binder import Binder, Build
from space.query.clauses import ALWAYS
from space.query.columns import Catalog, Reader, catalog_of
from space.query.cost import Work
from space.query.parsing import syntax
from space.query.parsing.faults import Fault
from space.query.parsing.parser import parse
from space.wire.codec.schema import Schema


class Scope:
    """Finds the fields that a query names, and remembers which they were."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.fields: set[str] = set()

    def resolve(self, node: syntax.Operand) -> Reader:
        if isinstance(node, syntax.Aggregate):
            raise Fault(f"{node.function}() cannot be used here; a SELECT can test it in HAVING", node.at)
        if not isinstance(node, syntax.Path):
            raise Fault("expected a field, but found a value", node.at)
        reader = self.catalog.reader(node)
        self.fields.add(reader.field)
        return reader


class Checked(Struct, frozen=True):
    """A condition that fits one type's fields."""

    scope: Scope
    binder: Binder
    build: Build


class Parsed:
    """A query or a SELECT, with its condition as it was last checked."""

    def __init__(self, text: str, tree: syntax.Query | syntax.Select) -> None:
        self.text = text
        self.tree = tree
        self._checked: Checked | None = None

    @classmethod
    def of(cls, text: str, is_select: bool = False) -> "Work[Parsed]":
        try:
            return cls(text, (yield from parse(text, is_select)))
        except Fault as fault:
            raise fault.shown_in(text) from None

    @property
    def type_name(self) -> str:
        assert isinstance(self.tree, syntax.Select)
        return self.tree.type_name

    def is_checked(self, schema: Schema) -> bool:
        return self._checked is not None and self._checked.scope.catalog.schema.fields == schema.fields

    def check(self, schema: Schema) -> Work[Checked]:
        if self._checked is None or not self.is_checked(schema):
            scope, where = Scope(catalog_of(schema)), self.tree.where
            binder = Binder(scope.resolve)
            try:
                build = (lambda _: ALWAYS) if where is None else (yield from binder.build(where))
            except Fault as fault:
                raise fault.shown_in(self.text) from None
            self._checked = Checked(scope, binder, build)
        return self._checked
