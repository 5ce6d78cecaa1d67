"""The commands about types, rules and the space as a whole."""

from datetime import timedelta
from typing import Any

import click
from rich.filesize import decimal as size_in_words

from space.wire.codec.conform import describe as spell
from space.wire.codec.schema import Field
from space.wire.codec.validation import INDEX_KINDS, ROLES
from space.wire.codec.values import unpack
from space_client import Schema, Space
from space_console.arguments import duration, type_argument
from space_console.common import Failure, counted, flat_rules, pass_space, schema_of
from space_console.showing import Row, emit_json, say, show_records, show_table

STATES = ("ready", "delayed", "held", "dead", "done")
RULES = "max-attempts backoff max-backoff capacity when-full rate concurrency per paused keep-done"


@click.command()
@type_argument(required=False)
@pass_space
def stats(space: Space, name: str | None, as_json: bool) -> None:
    """Show each type's entries by state, its rates, the age of its oldest ready entry, and who waits."""
    if name is not None:
        schema_of(space, name)
    figures = space.stats()
    types = figures["types"] = {each: own for each, own in sorted(figures["types"].items()) if name in (None, each)}
    if as_json:
        emit_json([figures])
        return
    rows = [_stats_row(each, own) for each, own in types.items()]
    show_table(rows, right=[heading for row in rows[:1] for heading in row if heading != "type"])
    waiting = [{"type": each, **waiters} for each, own in types.items() for waiters in own["waiting"]]
    if waiting:
        say("")
        show_table(waiting)
    if partitions := figures.get("partitions"):
        say("")
        show_table(
            [{"partition": n, "owner": one["owner"], "entries": one["entries"]} for n, one in enumerate(partitions)]
        )
    for each, own in types.items():
        if own["unreadable"]:
            say(f"{each}: a client's class could not read an entry {counted(own['unreadable'], 'time', 'times')}.")
    links = ", ".join(f"{count} {link}" for link, count in sorted(figures.get("links", {}).items()))
    full = " The disk is full." if figures["disk_full"] else ""
    say(
        f"\n{counted(len(types), 'type', 'types')}, {counted(figures['clients'], 'client', 'clients')}"
        f"{f' ({links})' if links else ''}, "
        f"{size_in_words(int(figures['memory_bytes']))} of memory.{full}"
    )


def _pause_in_words(name: str, figures: Row) -> str:
    paused_by = figures["paused_by"]
    return "paused" if paused_by == [name] else f"paused by {', '.join(paused_by)}" if paused_by else ""


def _stats_row(name: str, figures: Row) -> Row:
    age = figures["oldest_ready_seconds"]
    return {
        "type": f"{name} ({pause})" if (pause := _pause_in_words(name, figures)) else name,
        **{state: f"{figures[state]:,}" for state in STATES},
        "in/s": f"{figures['written_per_second']:,.0f}",
        "out/s": f"{figures['taken_per_second']:,.0f}",
        "oldest": "" if age is None else str(timedelta(seconds=round(age))),
    }


@click.command()
@type_argument()
@click.option("--max-attempts", type=click.IntRange(1), help="Failures after which an entry is dead.")
@click.option("--backoff", type=duration, help="The wait after the first failure. It doubles.")
@click.option("--max-backoff", type=duration, help="The longest such wait.")
@click.option("--capacity", type=click.IntRange(1), help="The most entries that the type holds.")
@click.option("--when-full", type=click.Choice(["wait", "evict"]), help="What a write does at capacity.")
@click.option("--rate", type=click.FloatRange(0, min_open=True), help="Entries handed out per second.")
@click.option("--concurrency", type=click.IntRange(1), help="Entries held at once.")
@click.option("--per", metavar="FIELD", help="This --rate and --concurrency are for each value of the field.")
@click.option("--pause/--resume", "paused", default=None, help="Stop handing entries out, or start again.")
@click.option("--keep-done", type=duration, help="How long finished entries and their results stay.")
@click.option("--reset", type=click.Choice(RULES.split()), multiple=True, metavar="RULE", help="Back to its default.")
@pass_space
def regulate(space: Space, name: str, reset: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Set a type's rules, and show them all. Those left out stay as they are."""
    schema_of(space, name)
    changes: dict[str, Any] = dict.fromkeys(rule.replace("-", "_") for rule in reset)
    given = {rule: value for rule, value in options.items() if value is not None}
    if both := [rule for rule in reset if rule.replace("-", "_") in given]:
        raise Failure(f"{both[0]} is both set and reset; give one or the other")
    changes |= ({"per": {}} if "per" in reset else {}) | given
    rules = space.regulate(name, **changes) if changes else space.stats()["types"][name]["rules"]
    if as_json:
        emit_json([rules])
        return
    options_named = {rule.replace("_", "-"): "none" if value is None else value for rule, value in rules.items()}
    shown = flat_rules(options_named | {"per": rules["per"]})
    figures = space.stats()["types"][name]
    for base, given in figures["inherited_rules"].items():
        shown[f"from {base}"] = ", ".join(f"{rule} {value}" for rule, value in flat_rules(given).items())
    show_records([shown])
    if bases := [one for one in figures["paused_by"] if one != name]:
        say(f"{name} stays paused until you resume {' and '.join(bases)}.")


@click.command()
@pass_space
def types(space: Space, as_json: bool) -> None:
    """List the types."""
    described = [_described(schema) for schema in sorted(space.describe(), key=lambda schema: schema.name)]
    if as_json:
        emit_json(described)
    elif described:
        show_table([{"type": each["type"], "id": each["id"] or "", "fields": _names(each)} for each in described])
    else:
        say("The space has no types yet.")


def _names(described: Row) -> str:
    return "(open)" if described["fields"] is None else ", ".join(field["name"] for field in described["fields"])


@click.command()
@type_argument()
@pass_space
def describe(space: Space, name: str, as_json: bool) -> None:
    """Show a type's fields and indexes."""
    described = _described(schema_of(space, name))
    if as_json:
        emit_json([described])
        return
    fields = described.pop("fields")
    show_records([{key: value for key, value in described.items() if value}])
    if fields is None:
        say("It is open: an entry may have any fields.")
    else:
        say("")
        show_table(fields)


def _described(schema: Schema) -> Row:
    return {
        "type": schema.name,
        "bases": schema.bases,
        **{role: getattr(schema, role) for role in ROLES},
        **{kind: [paths[0] if len(paths) == 1 else paths for paths in getattr(schema, kind)] for kind in INDEX_KINDS},
        "fields": None if schema.fields is None else list(map(_described_field, schema.fields)),
    }


def _described_field(field: Field) -> Row:
    row: Row = {"name": field.name, "type": spell(field.kind)}
    if field.default is not None:
        row["default"] = unpack(field.default)
    if field.kind.choices:
        row["choices"] = field.kind.choices
    if field.kind.fields:
        row["fields"] = {inner.name: spell(inner.kind) for inner in field.kind.fields}
    return row
