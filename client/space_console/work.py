"""`space work`: runs a pool whose handler is named on the command line."""

import inspect
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, get_args, get_origin, get_type_hints

import click

from space_console.common import Failure, Target, inert, pass_target

RETRY_FOR_SECONDS = 30.0


class _InertFormatter(logging.Formatter):
    """Failures quote entries, which anyone may have written."""

    def format(self, record: logging.LogRecord) -> str:
        return inert(super().format(record))


def load_handler(name: str) -> Callable[..., Any]:
    module_name, _, function = name.partition(":")
    if not function or not all(part.isidentifier() for part in module_name.split(".")):
        raise Failure(f"{name!r} is not MODULE:HANDLER, such as shop.jobs:ship")
    sys.path.insert(0, os.getcwd())
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module's own import has failed, and the traceback says where.
        raise Failure(f"there is no module {module_name!r} in this folder or on PYTHONPATH") from None
    handler: Callable[..., Any] | None = getattr(module, function, None)
    if not callable(handler):
        raise Failure(f"{module_name} has no function {function!r}")
    return handler


def annotated_type(handler: Callable[..., Any], batch: int | None) -> type:
    """The class in the annotation of the handler's first parameter."""
    try:
        hint = get_type_hints(handler).get(next(iter(inspect.signature(handler).parameters), ""))
    except (NameError, TypeError, ValueError) as error:
        raise Failure(f"cannot read the handler's annotations ({error}); give --type") from None
    takes_list = get_origin(hint) in (list, Sequence)
    if hint is not None and takes_list != (batch is not None):
        raise Failure("a handler that takes a list needs --batch" if takes_list else "with --batch, take a list[...]")
    hint = get_args(hint)[0] if takes_list else hint
    if not isinstance(hint, type) or hint in (dict, Any):
        raise Failure("annotate the handler's first parameter with the entry's class, or give --type to get dicts")
    return hint


@click.command()
@click.argument("name", metavar="MODULE:HANDLER")
@click.option("--where", metavar="QUERY", help="Which entries, and in what order.")
@click.option("--type", "type_name", metavar="NAME", help="Pass this type's entries as dicts, whatever the annotation.")
@click.option("--fair-by", metavar="FIELD", help="Rotate among this field's values.")
@click.option("--workers", type=click.IntRange(1), default=1, show_default=True, help="Threads or tasks in a process.")
@click.option(
    "--processes", type=click.IntRange(0), default=0, show_default=True, help="Children; 0 works in this one."
)
@click.option("--batch", type=click.IntRange(1), metavar="N", help="Pass lists of up to N entries.")
@click.option("--time-limit", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="For each call.")
@click.option(
    "--grace", type=click.FloatRange(0), default=30, show_default=True, metavar="SECONDS", help="To finish on stopping."
)
@pass_target(RETRY_FOR_SECONDS)
def work(target: Target, name: str, where: str | None, type_name: str | None, fair_by: str | None, **pool: Any) -> None:
    """Call a function on every match. Its first parameter's annotation gives the type.

    The first SIGTERM or Ctrl-C lets running work finish, and a second stops at once. The rest is given back.
    """
    handler = load_handler(name)
    source: Any = type_name or annotated_type(handler, pool["batch"])
    output = logging.StreamHandler()
    output.setFormatter(_InertFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[output])
    with (
        target.connect() as space,
        space.pool(space.snapshot(source, where, fair_by=fair_by), handler, **pool) as running,
    ):
        running.wait()
