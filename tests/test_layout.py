"""The repository stays easy to find one's way in: small folders, documented source, and independent test modules."""

import ast
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ("space", "client")
FOLDER_FILES = 16


def python_files(root, *folders):
    """The paths of the handwritten modules, from the root."""
    found = (path for folder in folders for path in (root / folder).rglob("*.py") if "_pb2" not in path.name)
    return sorted(path.relative_to(root) for path in found)


def imports_of_test_modules(root):
    for path in python_files(root, "tests"):
        for node in ast.walk(ast.parse((root / path).read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
                if any(part.startswith("test_") for name in names for part in name.split(".")):
                    yield f"{path}:{node.lineno} imports a test module: move what they share to a helper module"


def crowded_folders(root):
    for folder, files in Counter(path.parent for path in python_files(root, *SOURCE, "tests")).items():
        if files > FOLDER_FILES:
            yield f"{folder} has {files} Python files: split it"


def missing_docstrings(root):
    for path in python_files(root, *SOURCE):
        module = ast.parse((root / path).read_bytes())
        if not ast.get_docstring(module):
            yield f"{path} has no docstring"
        for node in ast.walk(module):
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_") and not ast.get_docstring(node):
                yield f"{path}:{node.lineno} class {node.name} has no docstring"


def test_no_test_module_is_imported():
    assert list(imports_of_test_modules(ROOT)) == []


def test_no_folder_is_crowded():
    assert list(crowded_folders(ROOT)) == []


def test_every_source_module_and_public_class_has_a_docstring():
    assert list(missing_docstrings(ROOT)) == []


@pytest.fixture
def add(tmp_path):
    """Writes a file in a repository of the test's own."""

    def add(path, text=""):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    return add


def test_each_way_to_import_a_test_module_is_found(add, tmp_path):
    lines = ["import tests.test_a", "from tests.test_a import b", "from . import test_a", "def f(): import test_a"]
    add("tests/deep/test_b.py", "\n".join([*lines, "from tests.support import Server"]))
    found = [problem.split()[0] for problem in imports_of_test_modules(tmp_path)]
    assert found == [f"tests/deep/test_b.py:{line}" for line in (1, 2, 3, 4)]


def test_one_file_too_many_is_found(add, tmp_path):
    for name in [*range(FOLDER_FILES), "generated_pb2"]:
        add(f"space/deep/m{name}.py")
    assert not list(crowded_folders(tmp_path))
    add("space/deep/__init__.py")
    assert list(crowded_folders(tmp_path)) == ["space/deep has 17 Python files: split it"]


def test_a_missing_docstring_is_found(add, tmp_path):
    add("client/a.py", 'class Bare: pass\nclass _Private: pass\nclass Documented: "Its job."')
    add("space/b.py", '"Its job."')
    assert list(missing_docstrings(tmp_path)) == [
        "client/a.py has no docstring",
        "client/a.py:1 class Bare has no docstring",
    ]
