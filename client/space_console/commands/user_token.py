"""`space token`: prints the user's token."""

import click

from space.wire.tokens import ensure_user_token
from space_console.common import errors_as_sentences


@click.command()
@errors_as_sentences()
def token() -> None:
    """Print the token of the servers that you start without one, making it if need be.

    Your own SDK and commands find it by themselves. Other clients, and other users, must be given it.
    """
    click.echo(ensure_user_token())
