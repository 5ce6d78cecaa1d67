"""What a comparison is, and how one is run: both sides set up once, warmed up, and then measured in turn."""

import compileall
import pkgutil
import statistics
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import click

from benchmarks import comparisons
from benchmarks.peers import PEERS

T = TypeVar("T")

QUICK_DIVISOR = 50


@dataclass(frozen=True)
class Setting:
    """What the harness gives one side of a comparison to set itself up with."""

    folder: Path
    """An empty folder for this side's data."""
    quick: bool
    group: "Group"

    def scaled(self, count: int) -> int:
        return max(1, count // QUICK_DIVISOR) if self.quick else count

    def shared(self, resource: Callable[..., AbstractContextManager[T]], *args: Hashable) -> T:
        """What `resource(*args, setting)` gives. It is opened for the first row of the group that asks, and kept."""
        opened = self.group.resources
        if (resource, args) not in opened:
            setting = self.group.stack.enter_context(self.group.setting())
            opened[resource, args] = self.group.stack.enter_context(resource(*args, setting))
        found: T = opened[resource, args]
        return found


Measure = Callable[[], float | Mapping[str, float]]
Side = Callable[[Setting], AbstractContextManager[Measure]]
"""Starts what it needs, and gives a function that does the work once, checks the outcome, and returns the figure."""


@dataclass(frozen=True)
class Comparison:
    """A row of the results: the same work, done by spacegrid and by a peer."""

    name: str
    peer: str
    unit: str
    ours: Side
    theirs: Side
    target: float | None = None
    """The least ratio of ours to theirs that will do, or the most if lower is better."""
    lower_is_better: bool = False
    figure: str | None = None
    """The figure to use, if a run returns several. Rows whose two sides are the same objects share their runs."""
    warm_up: bool = True
    """Whether to discard a first run. Turn it off if each run starts a process, or if the first run must count."""


@dataclass(frozen=True)
class Outcome:
    """The measured runs of a comparison, as they are kept in JSON."""

    group: str
    name: str
    peer: str
    unit: str
    target: float | None
    lower_is_better: bool
    ours: list[float]
    theirs: list[float]

    @property
    def label(self) -> str:
        return self.name.removesuffix(", flush every commit")

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs)]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def met(self) -> bool:
        return self.target is None or (self.ratio <= self.target if self.lower_is_better else self.ratio >= self.target)


def discover() -> dict[str, list[Comparison]]:
    """Finds the comparisons of each group. A group is named after its module."""
    modules = pkgutil.iter_modules(comparisons.__path__)
    return {module.name: import_module(f"{comparisons.__name__}.{module.name}").COMPARISONS for module in modules}


def compile_sources() -> None:
    """An installed package has bytecode, as the peers' have. With PYTHONDONTWRITEBYTECODE a checkout never gets any."""
    for folder in ("space", "client"):
        compileall.compile_dir(PEERS.parent / folder, quiet=1)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Not in the temporary folder, which may be in memory, where a flush is free."""
    (scratch := PEERS / "scratch").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        yield Path(folder)


class Group:
    """Runs rows that may share servers and data. Closing `stack` ends those."""

    def __init__(self, name: str, runs: int, quick: bool, stack: ExitStack) -> None:
        self.stack = stack
        self.resources: dict[Hashable, Any] = {}
        self._name, self._runs, self._quick = name, runs, quick
        self._measured: dict[tuple[Side, Side], tuple[list[Any], list[Any]]] = {}

    @contextmanager
    def setting(self) -> Iterator[Setting]:
        with scratch_folder() as folder:
            yield Setting(folder, self._quick, self)

    def run(self, row: Comparison) -> Outcome:
        if (sides := (row.ours, row.theirs)) not in self._measured:
            self._measured[sides] = self._interleave(row)
        ours, theirs = ([run[row.figure] if row.figure else run for run in runs] for runs in self._measured[sides])
        return Outcome(self._name, row.name, row.peer, row.unit, row.target, row.lower_is_better, ours, theirs)

    def _interleave(self, row: Comparison) -> tuple[list[Any], list[Any]]:
        results: tuple[list[Any], list[Any]] = [], []
        with (
            self.setting() as our_setting,
            self.setting() as their_setting,
            row.ours(our_setting) as ours,
            row.theirs(their_setting) as theirs,
        ):
            sides = list(zip((ours, theirs), results))
            for measure, _ in sides if row.warm_up else ():
                measure()
            for _ in range(self._runs):
                for measure, figures in sides:
                    figures.append(measure())
                sides.reverse()  # Neither side always inherits the other's dirty pages.
        return results


def fastest(candidates: Mapping[str, Callable[[], float]], trials: int = 1) -> Callable[[], float]:
    """Of a peer's settings or clients, the one whose trials give the highest rate on this machine."""
    best, *others = candidates
    if others:
        best = max(candidates, key=lambda name: max(candidates[name]() for _ in range(trials)))
        click.echo(f"with {best}, ", err=True, nl=False)
    return candidates[best]
