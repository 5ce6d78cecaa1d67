"""`space ui`: checks the settings, and serves the dashboard."""

import ipaddress
import signal
from contextlib import closing, suppress
from functools import partial

import click

from space.server.listeners.network import Endpoint
from space.server.listeners.web import WebServer
from space_client import Denied, Unavailable
from space_console.common import Failure, Target, pass_target
from space_console.dashboard.visitors import Visitors
from space_console.dashboard.web import DashboardHandler
from space_console.settings import setting
from space_console.showing import remark

RETRY_FOR_SECONDS = 1.0
"""The page asks again by itself, and should say soon that the space is away."""


@click.command()
@setting(
    "--listen",
    "SPACE_UI_LISTEN",
    default="127.0.0.1:7400",
    metavar="HOST:PORT",
    help="Where to serve the page. Port 0 picks a free one.",
)
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another name by which browsers reach the page.")
@click.option("--insecure", is_flag=True, help="Listen beyond loopback, although the page has no TLS.")
@pass_target(RETRY_FOR_SECONDS)
def ui(target: Target, listen: str, allow_host: tuple[str, ...], insecure: bool) -> None:
    """Serve a live dashboard until SIGTERM or Ctrl-C.

    The link that is printed has a key, which gives your own access. Without the key, the page asks for a token.
    """
    endpoint = Endpoint.resolve(listen)
    if not insecure and not ipaddress.ip_address(endpoint.ip).is_loopback:
        raise Failure(
            f"other machines can reach {endpoint}, and the dashboard has no TLS. "
            "Use an SSH tunnel or a proxy; on a network that you trust, pass --insecure."
        )
    names = {name.lower() for name in ("localhost", listen.rpartition(":")[0], *allow_host)}
    with (
        closing(Visitors(target)) as visitors,
        WebServer(endpoint, partial(DashboardHandler, visitors, names), "--listen") as server,
    ):
        try:
            with visitors.admit(visitors.key):
                pass
        except Unavailable as error:
            remark(f"The page will wait for the space: {error}")
        except Denied:
            if target.token:
                raise
        with suppress(KeyboardInterrupt):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            click.echo(f"The dashboard is at http://{server.endpoint}/#key={visitors.key}")
            server.serve_forever()
