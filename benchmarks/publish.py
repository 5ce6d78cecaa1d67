"""`python -m benchmarks.publish RESULTS...`: writes measured tables into the docs, and draws the chart.

A page asks for a table with `<!-- bench: GROUP ... -->` or `<!-- wide: TABLE -->`, and a later `<!-- end -->`. What
lies between is replaced, unless the results have nothing for it. Of two results for one row, the later counts.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import click
import msgspec

from benchmarks import chart, harness, tables
from benchmarks.harness import Outcome
from benchmarks.wide import report

DOCS = Path(__file__).parent.parent / "docs"
UNCHARTED = ("collections", "limits", "partitions", "scaling", "stalls")
_BLOCK = re.compile(r"(<!-- (bench|wide): ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def read(files: Iterable[Path]) -> tuple[dict[str, list[Outcome]], list[report.Cell]]:
    """The outcomes by group, in the order of their rows; and the cells of the wide sweep."""
    lines = [msgspec.json.decode(line) for file in files for line in file.read_bytes().splitlines()]
    latest = {(line["name"], line["peer"]): Outcome(**line) for line in lines if "peer" in line}
    groups = {}
    for group, rows in harness.discover().items():
        groups[group] = [latest[row.name, row.peer] for row in rows if (row.name, row.peer) in latest]
        if 0 < len(groups[group]) < len(rows):
            click.echo(f"The results lack some rows of {group}; add them with --json and --only.", err=True)
            groups[group] = []
    cells = {(line["case"], line["call"], line["door"]): report.Cell(**line) for line in lines if "door" in line}
    return groups, list(cells.values())


@click.command()
@click.argument("results", type=click.Path(exists=True, dir_okay=False, path_type=Path), nargs=-1, required=True)
@click.option("--docs", type=click.Path(exists=True, file_okay=False, path_type=Path), default=DOCS)
def main(results: tuple[Path, ...], docs: Path) -> None:
    """Put what `benchmarks` and `benchmarks.wide` wrote with --json into the docs."""
    groups, cells = read(results)
    known = {"bench": groups, "wide": report.TABLES}

    def filled(block: re.Match[str]) -> str:
        opening, source, names, closing = block.groups()
        if unknown := set(names.split()) - set(known[source]):
            raise click.ClickException(f"{opening.strip()} names {min(unknown)}; use {', '.join(known[source])}")
        if source == "wide" and cells:
            table = "\n\n".join(report.TABLES[name](cells) for name in names.split())
        elif source == "bench" and all(groups[name] for name in names.split()):
            draw = tables.by_layout if names == "partitions" else tables.ratios
            table = draw(outcome for name in names.split() for outcome in groups[name])
        else:
            click.echo(f"No results for {opening.strip()}, which stays as it is.", err=True)
            return block[0]
        return f"{opening}\n{table}\n\n{closing}"

    for page in sorted(docs.glob("*.md")):
        if (text := _BLOCK.sub(filled, page.read_text())) != page.read_text():
            page.write_text(text)
            click.echo(f"Wrote {page}.")
    charted = [outcomes for name, outcomes in groups.items() if name not in UNCHARTED]
    if all(charted):
        (docs / "performance.svg").write_text(chart.svg([row for rows in charted for row in rows if row.target]))
        click.echo(f"Wrote {docs / 'performance.svg'}.")


if __name__ == "__main__":
    main()
