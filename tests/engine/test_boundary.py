"""Code outside the engine may read its parts, and changes them only by calling their methods."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ENGINE_PARTS = {
    *("engine", "space", "core", "storage", "catalog", "table", "limiter", "selection", "subscriptions"),
    *("session", "dequeue", "write_set", "tx", "lifecycle", "broker", "owners"),
}


def fields_set(source):
    """Assignments to an attribute of something that has the name of a part of the engine."""
    return [
        ast.unparse(node)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value).removesuffix(".memory").rpartition(".")[2].lstrip("_") in ENGINE_PARTS
    ]


@pytest.mark.parametrize("folder", ["space/partition", "space/cluster", "space/server"])
def test_nobody_outside_sets_a_field_of_the_engine_or_replaces_a_method(folder):
    sources = {str(path.relative_to(ROOT)): path.read_text() for path in (ROOT / folder).rglob("*.py")}
    found = {path: fields_set(source) for path, source in sources.items() if "space.engine" in source}
    assert not {path: names for path, names in found.items() if names}
    assert not [path for path, source in sources.items() if "method-assign" in source]


def test_such_an_assignment_is_found():
    assert fields_set("self._space.core.now = 1; self.now = core.now") == ["self._space.core.now"]
