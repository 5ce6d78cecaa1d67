"""The `space` command. A subcommand's module is imported only when it is run, so that `space --help` is quick."""

from importlib import import_module

import click

COMMANDS = {
    "serve": ("space_console.serve:serve", "Run a server."),
}
"""For each name, where the command is and its line in the help."""


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(module), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group("space", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spacegrid")
def main() -> None:
    """Run a tuple space, and look inside it."""
