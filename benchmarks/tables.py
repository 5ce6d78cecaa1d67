"""Results as Markdown, for the terminal and for the docs alike."""

import os
import platform
from collections.abc import Iterable, Sequence
from statistics import median

from benchmarks.harness import Outcome

BRIEF_HEADINGS = ["Work", "Peer", "Unit", "Ours", "Theirs", "Ours / theirs"]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The columns after the first `text_columns` are aligned to the right."""
    rules = ["---" if column < text_columns else "--:" for column in range(len(headings))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rules, *rows))


def padded(table: str) -> str:
    """Lines up a Markdown table's columns, for a terminal."""
    if not table.startswith("|"):
        return table
    rows = [line[2:-2].split(" | ") for line in table.splitlines()]
    widths = [max(map(len, column)) for column in zip(*rows)]
    aligners = [str.rjust if rule.endswith(":") else str.ljust for rule in rows[1]]
    lines = ([align(cell, width) for align, cell, width in zip(aligners, row, widths)] for row in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def ratios(outcomes: Iterable[Outcome]) -> str:
    return markdown([*BRIEF_HEADINGS, "Range", "Target"], map(_row, outcomes), text_columns=3)


def brief_ratios(outcomes: Iterable[Outcome]) -> str:
    return markdown(BRIEF_HEADINGS, (_row(outcome)[: len(BRIEF_HEADINGS)] for outcome in outcomes), text_columns=3)


def _row(outcome: Outcome) -> list[str]:
    bound, verdict = "at most" if outcome.lower_is_better else "at least", "met" if outcome.met else "**missed**"
    return [
        outcome.label,
        outcome.peer,
        outcome.unit,
        figure(median(outcome.ours)),
        figure(median(outcome.theirs)),
        f"{outcome.ratio:.2f}x",
        f"{min(outcome.ratios):.2f}-{max(outcome.ratios):.2f}",
        "" if outcome.target is None else f"{bound} {outcome.target:g}x: {verdict}",
    ]


def by_layout(outcomes: Iterable[Outcome]) -> str:
    """For rows named "LAYOUT, FIGURE: WORKLOAD": a table for each figure, with a column for each layout."""
    figures: dict[str, dict[str, dict[str, Outcome]]] = {}
    for outcome in outcomes:
        title, workload = outcome.name.split(": ")
        layout, what = title.split(", ")
        figures.setdefault(f"{what[0].upper()}{what[1:]}, {outcome.unit}", {}).setdefault(workload, {})[layout] = (
            outcome
        )
    tables = []
    for heading, workloads in figures.items():
        rows = []
        for workload, layouts in workloads.items():
            theirs = median(run for outcome in layouts.values() for run in outcome.theirs)
            cells = [f"{figure(median(outcome.ours))} ({outcome.ratio:.2f}x)" for outcome in layouts.values()]
            rows.append([workload, figure(theirs), *cells])
        tables.append(markdown([heading, outcome.peer, *layouts], rows))
    return "\n\n".join(tables)


def machine() -> str:
    return f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"
