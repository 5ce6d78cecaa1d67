"""The commands on a terminal."""

import pytest

from tests.console.orders import on_a_terminal

pytestmark = pytest.mark.usefixtures("orders")


@pytest.mark.parametrize(
    "args", [["read", "Order", "-n", "3"], ["read", "Order", "id = 3", "--json"], ["export", "Order"]]
)
def test_a_terminal_shows_entries_as_text(env, args):
    shown = on_a_terminal(env, *args)
    assert "[bold red]x[/] :smile: \\u001b]0;title\\u0007\\u009b2J\\u202e" in shown


def test_the_prompt_survives_errors_and_remembers(env):
    shown = on_a_terminal(
        env,
        "sql",
        typed=["SELECT nope FROM Order;\n", "SELECT sum(id) * FROM;\n", "SELECT sum(priority) FROM Order;\n", "\x04"],
    )
    assert shown.count("Error:") == 2 and "15" in shown
    assert "15" in on_a_terminal(env, "sql", typed=["\x1b[A\n", "quit\n"])
