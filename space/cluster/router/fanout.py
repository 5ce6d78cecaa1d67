"""The former names of `state.py` and `routes/table.py`, until their last users have switched."""

from space.cluster.router.asking import broadcast
from space.cluster.router.routes.table import ROUTES, RUN_ROUTES, routes, routes_runs
from space.cluster.router.state import RouterState as Fanout
from space.cluster.router.state import Work

__all__ = ["ROUTES", "RUN_ROUTES", "Fanout", "Work", "broadcast", "routes", "routes_runs"]
