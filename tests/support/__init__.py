"""Helpers and pytest plugins that tests in several folders share."""

from tests.support.server import Server
from tests.support.waiting import eventually

__all__ = ["Server", "eventually"]
