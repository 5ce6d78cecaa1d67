"""`python -m benchmarks`: runs the comparisons and prints one table of median ratios."""

import json
import os
import platform
from pathlib import Path
from statistics import median

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks import harness
from benchmarks.harness import Outcome
from benchmarks.peers import PEERS

TABLE_WIDTH = 200


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def as_json(outcome: Outcome) -> str:
    about = {key: getattr(outcome.comparison, key) for key in ("name", "peer", "unit", "target", "lower_is_better")}
    return json.dumps(about | {key: getattr(outcome, key) for key in ("ratio", "met", "ours", "theirs")})


def as_table(outcomes: list[Outcome]) -> Table:
    table = Table("Work", "Peer", "Unit", box=box.MARKDOWN)
    for heading in ("Ours", "Theirs", "Ours / theirs", "Range", "Target", "Met"):
        table.add_column(heading, justify="right")
    for outcome in outcomes:
        comparison = outcome.comparison
        bound = "at most" if comparison.lower_is_better else "at least"
        table.add_row(
            *map(Text, (comparison.name, comparison.peer, comparison.unit)),
            figure(median(outcome.ours)),
            figure(median(outcome.theirs)),
            f"{outcome.ratio:.2f}x",
            f"{min(outcome.ratios):.2f}-{max(outcome.ratios):.2f}",
            "" if comparison.target is None else f"{bound} {comparison.target:g}x",
            {True: "yes", False: "no", None: ""}[outcome.met],
        )
    return table


@click.command()
@click.option("--only", multiple=True, metavar="WORDS", help="Rows whose name or peer has all these words. Repeatable.")
@click.option("--runs", type=click.IntRange(1), help="Interleaved runs of each side.  [default: 5; with --quick, 1]")
@click.option("--quick", is_flag=True, help="Do a small part of the work, only to see that it runs.")
@click.option("--json", "json_lines", is_flag=True, help="Print JSON Lines, with every run's figure.")
@click.option("--list", "list_only", is_flag=True, help="Print the rows' names, and run nothing.")
def main(only: tuple[str, ...], runs: int | None, quick: bool, json_lines: bool, list_only: bool) -> None:
    """Measure spacegrid beside its peers, which are installed into .peers/ when first needed."""
    runs = runs or (1 if quick else 5)
    chosen = [
        comparison
        for comparison in harness.discover()
        if any(
            all(word in f"{comparison.name} {comparison.peer}".lower() for word in words.lower().split())
            for words in only or [""]
        )
    ]
    if not chosen:
        raise click.UsageError("No row matches --only. See --list.")
    if list_only:
        click.echo("\n".join(f"{comparison.name} ({comparison.peer})" for comparison in chosen))
        return
    scratch = Path(PEERS, "scratch")  # Not the temporary folder, which may be in memory, where a flush is free.
    scratch.mkdir(parents=True, exist_ok=True)
    outcomes = []
    for number, comparison in enumerate(chosen, 1):
        click.echo(f"[{number}/{len(chosen)}] {comparison.name}: ", err=True, nl=False)
        outcomes.append(harness.run(comparison, runs, quick, scratch))
        click.echo(f"{outcomes[-1].ratio:.2f}x", err=True)
        if json_lines:
            click.echo(as_json(outcomes[-1]))
    if not json_lines:
        Console(width=TABLE_WIDTH).print(as_table(outcomes))
        machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
        click.echo(f"Medians of {runs} interleaved runs; {machine}, Python {platform.python_version()}.")
        if quick:
            click.echo("--quick does too little work for these figures to mean anything.")


if __name__ == "__main__":
    main()
