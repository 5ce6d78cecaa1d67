"""`space import`: checks a whole file, defines its type if that is new, and then stores it."""

import codecs
import gc
import io
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any, BinaryIO
from zoneinfo import ZoneInfo

import click

from space.wire.conform import SCALARS, describe
from space.wire.schema import Kind
from space.wire.values import clip
from space_client import Schema, Space, SpaceError, Unavailable
from space_console.arguments import type_argument
from space_console.common import Failure, Target, counted, json_option, pass_target
from space_console.showing import emit_json, progress, say, show_table
from space_console.transfer import marks
from space_console.transfer.cells import Conventions
from space_console.transfer.csv_file import CsvFile
from space_console.transfer.formats import format_of
from space_console.transfer.jsonl_file import JsonlFile
from space_console.transfer.layout import Checked, Layout, find, require
from space_console.transfer.lines import BadLine, Lines

YOUNG_OBJECTS = 50_000
"""More than a chunk has, so that the garbage collector does not walk rows that are about to be freed."""


def _encoding(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise click.BadParameter(f"there is no encoding called {name!r}.") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def _zone(_context: click.Context, _parameter: click.Parameter, name: str | None) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise click.BadParameter(f"{name!r} is not a time zone such as UTC or Europe/Paris.") from None


def _date_formats(_context: click.Context, _parameter: click.Parameter, formats: tuple[str, ...]) -> tuple[str, ...]:
    example = datetime(2027, 11, 23, tzinfo=UTC)
    for form in formats:
        try:
            readable = datetime.strptime(example.strftime(form), form).year == example.year
        except (ValueError, re.error):
            readable = False
        if not readable or "%Z" in form:  # strptime reads a zone's name and then drops it.
            raise click.BadParameter(f"{form!r} is not a format such as '%d/%m/%Y %H:%M', with a year and no %Z.")
    return formats


def _separator(_context: click.Context, _parameter: click.Parameter, text: str | None) -> str | None:
    text = "\t" if text in ("tab", "\\t") else text
    if text is not None and (len(text) != 1 or text in ' "\r\n'):
        raise click.BadParameter("give one character other than a quote or a space, or the word tab.")
    return text


def _kinds(_context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    kinds = {name: kind.lower() for name, _, kind in (each.rpartition("=") for each in given)}
    if not all(name and kind in marks.KINDS for name, kind in kinds.items()):
        raise click.BadParameter(f"give NAME=TYPE, where TYPE is one of {', '.join(marks.KINDS)}.")
    return kinds


@click.command("import")
@type_argument()
@click.argument("file", type=click.File("rb"))
@click.option("--id", metavar="FIELD", help="The field that identifies an entry of a new type.")
@click.option("--ordered", metavar="FIELD", multiple=True, help="Give a new type an ordered index. Repeatable.")
@click.option("--field", metavar="NAME=TYPE", multiple=True, callback=_kinds, help="Choose a field's type. Repeatable.")
@click.option("--ignore", metavar="NAME", multiple=True, help="Leave out a column or key. Repeatable.")
@click.option("--if-exists", type=click.Choice(["replace", "skip"]), help="Also lets an id repeat within the file.")
@click.option("--format", type=click.Choice(["csv", "jsonl"]), help="By default, from the file's name; else csv.")
@click.option("--encoding", default="utf-8", show_default=True, callback=_encoding, help="Such as cp1252 or utf-16.")
@click.option("--separator", metavar="CHARACTER", callback=_separator, help="By default, a comma, semicolon or tab.")
@click.option("--header-line", type=click.IntRange(1, 2**31), metavar="N", help="The line with the column names.")
@click.option("--last-line", type=click.IntRange(1, 2**62), metavar="N", help="Ignore what follows, such as totals.")
@click.option("--null", metavar="TEXT", multiple=True, help="What means null, in place of NA and the like. Repeatable.")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="The mark that begins a fraction.")
@click.option("--date-format", metavar="FORMAT", multiple=True, callback=_date_formats, help="Such as '%d/%m/%Y'.")
@click.option("--timezone", metavar="ZONE", callback=_zone, help="For times without an offset, such as Europe/Paris.")
@click.option("--dry-run", is_flag=True, help="Check the file and say what was chosen, but store nothing.")
@json_option
@pass_target()
def import_(target: Target, name: str, file: BinaryIO, as_json: bool, **options: Any) -> None:
    """Store each row of a CSV or JSON Lines FILE (- for standard input). A bad file stores nothing.

    If TYPE exists, values take the types of its fields. Otherwise it is defined from what the whole file holds.
    """
    space = click.get_current_context().with_resource(target.connect(create=True))
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(YOUNG_OBJECTS)
    schema = next((each for each in space.describe() if each.name == name), None)
    if schema is not None:
        _refuse_redeclaring(schema, options)
    nulls = frozenset({"", *options["null"]}) if options["null"] else marks.NULLS
    conventions = Conventions(nulls, options["decimal"], options["date_format"], options["timezone"])
    layout = Layout(schema, conventions, options["id"], options["field"], options["ignore"])
    is_csv = (options["format"] or format_of(str(getattr(file, "name", "")))) not in ("json", "jsonl")
    with _rereadable(file) as binary:
        size = binary.seek(0, io.SEEK_END)
        lines = Lines(io.TextIOWrapper(binary, options["encoding"], newline=""))
        try:
            source = (
                CsvFile(lines, layout, options["separator"], options["header_line"], options["last_line"])
                if is_csv
                else JsonlFile(lines, layout)
            )
            rows = _check(_watched(source.check(), "Checking", lines, size), unique=options["if_exists"] is None)
            kinds = source.settle()
            declaration = None if schema else _declaration(kinds, rows, options)
        except Failure as failure:
            raise Failure.of(failure, "Nothing was stored.") from None
        stored = 0
        if not options["dry_run"]:
            if declaration:
                space.define(name, **declaration)
            chunks = _watched(source.entries(), "Storing", lines, size)
            stored = _store(space, name, chunks, options["if_exists"] or "replace", rows)
    inferred = {field: describe(kind) for field, kind in kinds.items()} if layout.fields is None else {}
    if as_json:
        created = schema is None and not options["dry_run"]
        figures = {"type": name, "rows": rows, "stored": stored, "created": created}
        emit_json([figures | {"fields": inferred, "notes": layout.notes}])
        return
    if inferred:
        say(f"{name} is a new type, with these fields:" if schema is None else "The columns were read as:")
        show_table([{"field": field, "type": kind} for field, kind in inferred.items()])
    for note in layout.notes:
        say(note)
    if options["dry_run"]:
        say(f"Checked {counted(rows, 'row', 'rows')}. Nothing was stored.")
    else:
        say(f"Stored {counted(stored)} in {name}{f', and skipped {rows - stored:,}' if stored < rows else ''}.")


def _refuse_redeclaring(schema: Schema, options: dict[str, Any]) -> None:
    """The command that made a type can be run again, but options that would have no effect are refused."""
    indexed = [paths[0] for paths in schema.ordered if len(paths) == 1]
    if options["id"] is not None and not find(options["id"], filter(None, [schema.id])):
        raise Failure(f"{schema.name} exists, and its id is {schema.id!r}; leave out --id")
    if any(not find(field, indexed) for field in options["ordered"]):
        raise Failure(f"{schema.name} exists without that ordered index; leave out --ordered")
    declared = {field.name: field.kind.name.replace("any", "json") for field in schema.fields or ()}
    for field, kind in options["field"].items():
        if declared.get(find(field, declared) or "", kind) != kind:
            raise Failure(f"{schema.name} exists, and {field} has another type there; leave out --field")


@contextmanager
def _rereadable(file: BinaryIO) -> Iterator[BinaryIO]:
    if file.seekable() and file.tell() == 0:
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        yield copy


def _watched(chunks: Iterator[Any], label: str, lines: Lines, size: int) -> Iterator[Any]:
    with progress(label, size) as advance:
        done = 0
        for chunk in chunks:
            advance(lines.bytes_read - done)
            done = lines.bytes_read
            yield chunk


def _check(chunks: Iterator[Checked], unique: bool) -> int:
    """Gives the number of rows. The ids that have been seen are kept on disk, since they may be very many."""
    rows = 0
    with closing(chunks), closing(sqlite3.connect("")) as seen:  # type: ignore[type-var]
        seen.execute("CREATE TABLE ids (id PRIMARY KEY, line) WITHOUT ROWID")
        for lines, keys in chunks:
            rows += len(lines)
            if not keys:
                continue
            if None in keys[0]:
                raise BadLine(lines[keys[0].index(None)], "this row has no value for the id")
            if not unique:
                continue
            plain = len(keys) == 1 and set(map(type, keys[0])) <= {int, str}
            ids = keys[0] if plain else [_id_text(*key) for key in zip(*keys)]
            before = seen.total_changes
            try:
                seen.executemany("INSERT INTO ids VALUES (?, ?)", zip(ids, lines))
            except sqlite3.IntegrityError:
                at = seen.total_changes - before
                [(first,)] = seen.execute("SELECT line FROM ids WHERE id = ?", [ids[at]])
                raise BadLine(
                    lines[at],
                    f"the id {clip(str(keys[0][at]))} is on line {first} too; "
                    "--if-exists replace keeps the last such row, and --if-exists skip the first",
                ) from None
    return rows


def _id_text(*key: Any) -> int | str | bytes:
    return key[0] if len(key) == 1 and type(key[0]) in (int, str) else repr(key).encode()


def _declaration(kinds: dict[str, Kind], rows: int, options: dict[str, Any]) -> dict[str, Any]:
    if not rows or not kinds:
        raise Failure("the file has no rows from which to infer a new type")
    annotations: dict[str, Any] = {name: SCALARS.get(kind.name, Any) for name, kind in kinds.items()}
    return {
        "fields": {
            name: annotations[name] | None if kind.optional else annotations[name] for name, kind in kinds.items()
        },
        "id": None if options["id"] is None else require(options["id"], list(kinds), "--id"),
        "ordered": [_path(require(field, list(kinds), "--ordered")) for field in options["ordered"]],
    }


def _path(field: str) -> str:
    return field if field.isidentifier() else f'"{field}"'


def _store(
    space: Space, name: str, chunks: Iterator[tuple[list[Any], Sequence[int]]], if_exists: Any, rows: int
) -> int:
    """The next chunk is read while the space commits the last. Each commit is whole, and they keep the file's order."""
    stored, through = 0, 0
    flying: tuple[Future[int], int] | None = None

    def land() -> None:
        nonlocal stored, through, flying
        if flying is not None:
            written, last_line = flying
            written.exception()
            flying = None
            stored, through = stored + written.result(), last_line

    with closing(chunks), ThreadPoolExecutor(1) as writer:  # type: ignore[type-var]
        try:
            try:
                for entries, lines in chunks:
                    if entries:
                        land()
                        flying = writer.submit(space.write_many, entries, type=name, if_exists=if_exists), lines[-1]
            finally:
                land()
        except (SpaceError, Failure, OSError, KeyboardInterrupt) as error:
            kept = f"Stored {stored:,} of {counted(rows)}: the rows up to line {through}." if through else ""
            if isinstance(error, Unavailable) and error.may_have_happened:
                kept += f" {'The next' if through else 'The first'} rows may have been stored, in one commit."
            raise Failure.of(error, kept.strip() or "Nothing was stored.") from None
    return stored
