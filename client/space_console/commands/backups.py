"""`space backup` and `space restore`."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

import click
from rich.filesize import decimal as size_in_words

from space.system.disk import flush_folder, make_folder
from space.wire import limits
from space_client import Space
from space_console.common import Exit, Failure, counted, errors_as_sentences, json_option, pass_space
from space_console.settings import setting
from space_console.showing import progress, report


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@pass_space
def backup(space: Space, file: Path, force: bool, as_json: bool) -> None:
    """Copy a live space to FILE, which appears whole or not at all."""
    if file.exists() and not file.is_file():
        raise Failure(f"{file} is not a regular file, and a backup would replace it; give a file's name")
    if file.exists() and not force:
        raise Failure(f"{file} exists; give another name, or add --force to replace it", Exit.REFUSED)
    if str(file) == "-":
        raise Failure("a backup cannot go to standard output; give a file's name")
    with progress("Backing up"):
        size = space.backup(file)
    report(as_json, {"file": str(file), "bytes": size}, f"Wrote {file} ({size_in_words(size)}).")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@setting(
    "--data",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    required=True,
    help="A new or empty folder.",
)
@setting(
    "--partitions",
    type=click.IntRange(1, limits.PARTITIONS),
    default=1,
    metavar="N",
    help="How many partitions the new space has, whatever the old one had.",
)
@json_option
@errors_as_sentences()
def restore(file: Path, data: Path, partitions: int, as_json: bool) -> None:
    """Make a data folder from a backup, for `space serve --data`. Entries that were held are ready again."""
    from space.cluster.restore import restore as restore_journal
    from space.journal.sqlite import SqliteJournal
    from space.server.launch import folder

    if data.exists() and any(path.name != "lost+found" for path in data.iterdir()):
        raise Failure(f"{data} is not empty; restore into a new or empty folder", Exit.REFUSED)
    make_folder(data)
    # Inside the folder, which may be a mount point. No server looks there, so a failure leaves no part of a space.
    with progress("Restoring"), tempfile.TemporaryDirectory(prefix=".restoring-", dir=data) as staging:
        if partitions > 1:
            entries = folder.restore(file, Path(staging), partitions)
        else:
            with closing(SqliteJournal(staging)) as journal:
                entries = restore_journal(file, journal, time.time())
        # The database goes last: until it is in place, the other files make a server refuse the folder.
        for path in sorted(Path(staging).iterdir(), key=lambda path: path.suffix == ".db"):
            path.rename(data / path.name)
    flush_folder(data)
    report(as_json, {"data": str(data), "entries": entries}, f"Restored {counted(entries)} into {data}.")
