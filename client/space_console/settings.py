"""Options that SPACE_* variables can set too. This module loads no SDK, since `space serve` needs none."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def variable_of(option: str) -> str:
    """SPACE_TLS_KEY sets --tls-key."""
    return "SPACE" + option[1:].upper().replace("-", "_")


def setting(name: str, variable: str = "", **attributes: Any) -> Callable[[F], F]:
    return click.option(name, envvar=variable or variable_of(name), show_envvar=True, show_default=True, **attributes)
