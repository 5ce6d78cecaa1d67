"""Options that SPACE_* variables can set too. It loads no SDK, since `space serve` needs none."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def setting(name: str, **attributes: Any) -> Callable[[F], F]:
    """SPACE_TLS_KEY sets --tls-key."""
    variable = "SPACE" + name[1:].upper().replace("-", "_")
    return click.option(name, envvar=variable, show_envvar=True, show_default=True, **attributes)
