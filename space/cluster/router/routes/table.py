"""The table from each client command to its route, and the decorators that fill it."""

from collections.abc import Callable
from typing import Any, TypeVar

from space.cluster.router.sessions.client import ClientSession
from space.cluster.router.state import RouterState, Work
from space.wire.commands import Command

Route = Callable[[RouterState, ClientSession, Any], int | Work]
"""Gives the one partition that can answer a call by itself, or else the work that answers it.

A route that raises before giving either has sent nothing.
"""
RunRoute = Callable[[RouterState, ClientSession, list[Any]], bool]
"""Starts a run of new calls of one kind together, with no task for each. False leaves them to their `Route`.

A run route that raises has started none.
"""
ROUTES: dict[type[Command], Route] = {}
RUN_ROUTES: dict[type[Command], tuple[Callable[[Any], object], RunRoute]] = {}
"""Each run route, after the key that the calls of its runs have in common."""

R = TypeVar("R", bound=Route)
RR = TypeVar("RR", bound=RunRoute)


def routes(*commands: type[Command]) -> Callable[[R], R]:
    def register(route: R) -> R:
        ROUTES.update(dict.fromkeys(commands, route))
        return route

    return register


def routes_runs(*commands: type[Command], alike: Callable[[Any], object]) -> Callable[[RR], RR]:
    def register(route: RR) -> RR:
        RUN_ROUTES.update(dict.fromkeys(commands, (alike, route)))
        return route

    return register
