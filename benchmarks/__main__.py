"""`python -m benchmarks`: runs the comparisons and prints one table of median ratios."""

import time
import traceback
from contextlib import ExitStack
from typing import BinaryIO

import click
import msgspec

from benchmarks import harness, tables
from benchmarks.harness import Comparison, Outcome

GROUPS = harness.discover()
GROUP = click.Choice(list(GROUPS))


def matches(row: Comparison, only: tuple[str, ...]) -> bool:
    about = f"{row.name} {row.peer}".lower()
    return not only or any(all(word in about for word in words.lower().split()) for words in only)


@click.command(epilog=f"Groups: {', '.join(GROUPS)}.")
@click.argument("groups", metavar="[GROUP]...", type=GROUP, nargs=-1)
@click.option("--skip", type=GROUP, multiple=True, metavar="GROUP", help="Leave this group out. Repeatable.")
@click.option("--only", multiple=True, metavar="WORDS", help="Rows whose name or peer has all these words. Repeatable.")
@click.option("--runs", type=click.IntRange(1), help="Interleaved runs of each side.  [default: 5; with --quick, 1]")
@click.option("--quick", is_flag=True, help="Do a small part of the work, only to see that it runs.")
@click.option("--json", "results", type=click.File("ab"), help="Add each row to this file, for `benchmarks.publish`.")
@click.option("--list", "list_only", is_flag=True, help="Print the rows' names, and run nothing.")
def main(
    groups: tuple[str, ...],
    skip: tuple[str, ...],
    only: tuple[str, ...],
    runs: int | None,
    quick: bool,
    results: BinaryIO | None,
    list_only: bool,
) -> None:
    """Measure spacegrid beside its peers, which are installed into .peers/ when first needed."""
    chosen = {
        name: [row for row in GROUPS[name] if matches(row, only)] for name in groups or GROUPS if name not in skip
    }
    if not any(chosen.values()):
        raise click.UsageError("No row is chosen. See --list.")
    if quick and results:
        raise click.UsageError("The figures of --quick mean nothing, so --json does not keep them.")
    if list_only:
        click.echo("\n".join(f"{name}: {row.name} ({row.peer})" for name, rows in chosen.items() for row in rows))
        return
    harness.compile_sources()
    runs, started = runs or (1 if quick else 5), time.monotonic()
    outcomes: list[Outcome] = []
    failed = []
    for name, rows in chosen.items():
        with ExitStack() as stack:
            group = harness.Group(name, runs, quick, stack)
            for row in rows:
                click.echo(f"[{time.monotonic() - started:4.0f} s] {row.name} ({row.peer}): ", err=True, nl=False)
                try:
                    outcomes.append(group.run(row))
                except Exception:  # The other rows are still worth having.
                    traceback.print_exc()
                    failed.append(row.name)
                    continue
                click.echo(f"{outcomes[-1].ratio:.2f}x", err=True)
                if results:
                    click.echo(msgspec.json.encode(outcomes[-1]), results)
    click.echo(tables.padded(tables.ratios(outcomes)))
    click.echo(f"Medians of {runs} interleaved runs, flushing every commit unless a row says so; {tables.machine()}.")
    if quick:
        click.echo("--quick does too little work for these figures to mean anything.")
    if failed:
        raise click.ClickException(f"these rows failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
