"""Rewords the advice in a space's errors, which is meant for a Python program, for someone at a prompt."""

import re

import click

_REWORDINGS = [
    (r"a whole SELECT goes to select\(\)", "a whole SELECT goes to `space sql`"),
    (r"read_many and select can sort", "`space read -n` and `space sql` can sort"),
    (r"ORDER BY cannot be used here: scan goes", "ORDER BY cannot be used here: an export goes"),
    (r"use its class once, or declare it with define\(\)", "`space types` lists them"),
    (r"give a limit, or use scan\(\)", "give a lower -n, or use `space export`"),
    (r"the query has \d+ \? but got 0 parameters; this one has no value", "write the value in place of the ?"),
    (r"; a parameter is written \?", "; write the value itself"),
    (r"; pass long values as parameters(, as in IN \?)?", ""),
    (r"pass token= to connect.*", "set SPACE_TOKEN, or give --token"),
    (r"--ca, ca= or", "--ca or"),
    (r"ca must be a PEM file's path, or its bytes", "--ca must name a PEM file"),
    (r'if_exists="(\w+)"', r"--if-exists \1"),
    (r"\bper='([^']*)'", r"--per \1"),
    (r"give a rate or a concurrency", "give --rate or --concurrency"),
    (r"; declare one with @entry\(id=\.\.\.\)", ""),
    (r"give it a time zone, as in datetime\.now\(UTC\).*", "end it with Z or an offset, as in 2027-01-02T09:30:00Z"),
    (r"is a naive datetime", "has no time zone"),
    (r"store it as a str or a Decimal", 'write it as text, or as {"$decimal": "..."}'),
    (r", not None; give it a value", ", not null; give it a value"),
]


def reworded(message: str) -> str:
    """Only a message's first line is advice. The other lines quote the user's query."""
    advice, newline, quoted = message.partition("\n")
    context = click.get_current_context(silent=True)
    has_limit = context is not None and "limit" in context.params
    limit = "LIMIT belongs to `space sql`; " + ("here, give -n" if has_limit else "this command acts on every match")
    for pattern, replacement in [*_REWORDINGS, (r"LIMIT belongs to select\(\).*", limit)]:
        advice = re.sub(pattern, replacement, advice)
    return advice + newline + quoted
