"""Gives an example a server: the one that the user named, or one of its own."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import click

from space_client import Space, SpaceError, connect

address_option = click.option("--address", help="A running space. Without it, the example starts a server of its own.")


@contextmanager
def local_server() -> Iterator[str]:
    """Runs `space serve` on a free port and a temporary folder, and gives its address."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that the server is stopped too.
    serve = [sys.executable, "-m", "space_console", "serve", "--listen", "127.0.0.1:0", "--log-level", "warning"]
    with (
        tempfile.TemporaryDirectory() as data,
        subprocess.Popen([*serve, "--data", data], stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            ready = server.stdout.readline() if server.stdout else ""
            if not ready:
                raise click.ClickException("the server did not start")
            address = ready.split()[2]
            yield address if "://" in address else f"grpc://{address}"
        finally:
            server.terminate()


@contextmanager
def example_space(address: str | None) -> Iterator[Space]:
    if address is None:
        with local_server() as own, example_space(own) as space:
            yield space
        return
    try:
        with connect(address, retry_for=5) as space:
            click.echo(f"Connected to {address}")
            yield space
    except SpaceError as error:
        raise click.ClickException(str(error)) from None
