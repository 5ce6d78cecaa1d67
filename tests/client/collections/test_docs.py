"""The snippets of docs/collections.md run, with their assertions."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "collections.md"


def test_the_snippets_run():
    snippets = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert snippets
    for snippet in snippets:
        exec(snippet, {})
