"""`space work`: runs a pool whose handler is named on the command line."""

import atexit
import logging
import os
import sys
import threading
from contextlib import ExitStack
from typing import Any

import click

from space_client import Space
from space_client.boundary import flush_output
from space_client.pools.descendants import kill_descendants
from space_console import handlers, watchdog
from space_console.common import Exit, Failure, Target, inert, pass_target, schema_of

RETRY_FOR_SECONDS = 30.0
EXIT_SECONDS = 1.0
"""Once a call has been cut off, Python's own exit may wait for that call's threads or processes for only this long."""
LOG_LEVELS = ["debug", "info", "warning", "error", "critical"]

log = logging.getLogger("space_client.pool")


class _InertFormatter(logging.Formatter):
    """Spells out control characters in the log, since failures may quote entries that anyone wrote."""

    def format(self, record: logging.LogRecord) -> str:
        return inert(super().format(record))


@click.command()
@click.argument("name", metavar="MODULE:HANDLER")
@click.option("--where", metavar="QUERY", help="Which entries, and in what order.")
@click.option("--class", "class_name", metavar="MODULE:CLASS", help="The entries' class, whatever the annotation.")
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
@click.option(
    "--log-level",
    type=click.Choice(LOG_LEVELS, case_sensitive=False),
    help="The least that is logged; by default info, unless the module sets up logging.",
)
@pass_target(RETRY_FOR_SECONDS)
def work(
    target: Target,
    name: str,
    where: str | None,
    class_name: str | None,
    type_name: str | None,
    fair_by: str | None,
    log_level: str | None,
    **options: Any,
) -> None:
    """Call a function on every match. Its first parameter's annotation gives the type.

    The first SIGTERM or Ctrl-C lets running work finish, and a second stops at once. The rest is given back.
    """
    if class_name and type_name:
        raise Failure("give --class or --type, not both")
    # Exit hooks run newest first, so this one follows those of the handler's module.
    atexit.register((at_exit := ExitStack()).close)
    handler = handlers.load(name)
    source: Any = handlers.load(class_name, "class") if class_name else type_name
    source = source or handlers.annotated_type(handler, options["batch"])
    if options["processes"]:
        handler = handlers.NamedHandler(handler, name)
    # Only now, since it loads asyncio, and the handler's module may have to patch the standard library first.
    from space_client.pools.pool import was_cut_off

    _set_up_logging(log_level)
    with target.connect() as space:
        if isinstance(source, str):
            _warn_if_undefined(space, source)
        matches = space.snapshot(source, where, fair_by=fair_by)
        watchdog.start(options["grace"])
        pool = space.pool(matches, handler, **options)
        try:
            pool.wait()
        finally:
            if was_cut_off(pool):
                at_exit.callback(kill_descendants, os.getpid())
                _exit_soon(0 if sys.exception() is None else Exit.FAILED)


def _set_up_logging(level: str | None) -> None:
    output = logging.StreamHandler()
    output.setFormatter(_InertFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[output])
    if level is not None:
        logging.root.setLevel(level.upper())


def _warn_if_undefined(space: Space, name: str) -> None:
    try:
        schema_of(space, name)
    except Failure as missing:
        log.warning("waiting for --type %s to be defined: %s", name, missing.message)


def _exit_soon(code: int) -> None:
    def exit_now() -> None:
        kill_descendants(os.getpid())
        flush_output()
        os._exit(code)

    timer = threading.Timer(EXIT_SECONDS, exit_now)
    timer.daemon = True
    timer.start()
