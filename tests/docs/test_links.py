"""Every relative link in the Markdown pages resolves, with its anchor, and the index reaches every page for users."""

import re

import pytest

from tests.docs.pages import FENCED_BLOCK, PAGES, ROOT, page_id


def prose(page):
    return FENCED_BLOCK.sub("", page.read_text())


def anchors(page):
    """The anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each relative link's file and anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    broken = [
        f"{to}#{anchor}" for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))
    ]
    assert broken == []


def test_the_index_lists_every_how_to_and_reference_page():
    pages = {page.resolve() for folder in ("how-to", "reference") for page in (ROOT / "docs" / folder).glob("*.md")}
    assert pages - {to for to, _ in links(ROOT / "docs/README.md")} == set()
