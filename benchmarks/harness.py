"""What a comparison is, and how one is run: both sides set up once, warmed up, and then measured in turn."""

import pkgutil
import statistics
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from benchmarks import comparisons

QUICK_DIVISOR = 50


@dataclass(frozen=True)
class Setting:
    folder: Path
    """An empty folder for this side's data."""
    quick: bool

    def scaled(self, count: int) -> int:
        return max(1, count // QUICK_DIVISOR) if self.quick else count


Measure = Callable[[], float]
Side = Callable[[Setting], AbstractContextManager[Measure]]
"""Starts what it needs, and gives a function that does the work once, checks the outcome, and returns the figure."""


@dataclass(frozen=True)
class Comparison:
    name: str
    peer: str
    unit: str
    ours: Side
    theirs: Side
    target: float | None = None
    """For ours divided by theirs: the least that will do, or the most if lower is better."""
    lower_is_better: bool = False


@dataclass(frozen=True)
class Outcome:
    comparison: Comparison
    ours: list[float]
    theirs: list[float]

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs)]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def met(self) -> bool | None:
        if (target := self.comparison.target) is None:
            return None
        return self.ratio <= target if self.comparison.lower_is_better else self.ratio >= target


def discover() -> list[Comparison]:
    modules = pkgutil.iter_modules(comparisons.__path__, f"{comparisons.__name__}.")
    return [comparison for module in modules for comparison in import_module(module.name).COMPARISONS]


def run(comparison: Comparison, runs: int, quick: bool, scratch: Path) -> Outcome:
    outcome = Outcome(comparison, [], [])
    with (
        tempfile.TemporaryDirectory(dir=scratch) as our_folder,
        tempfile.TemporaryDirectory(dir=scratch) as their_folder,
        comparison.ours(Setting(Path(our_folder), quick)) as ours,
        comparison.theirs(Setting(Path(their_folder), quick)) as theirs,
    ):
        sides = [(ours, outcome.ours), (theirs, outcome.theirs)]
        for measure, _ in sides:
            measure()
        for _ in range(runs):
            for measure, figures in sides:
                figures.append(measure())
            sides.reverse()  # Neither side always inherits the other's dirty pages.
    return outcome
