"""Old names, until the tests of other packages have switched."""

from typing import Any

from space_client.transport import direct
from space_client.transport.blocking import Connection

__all__ = ["Connection"]


def _alias(owner: Any, old: str, new: str) -> None:
    setattr(owner, old, property(lambda self: getattr(self, new) if new else self))


vars(direct)["BaseLanes"] = direct.BaseDirectConnections
_alias(direct.BaseDirectConnections, "_lanes", "_direct")
_alias(direct.BaseDirectConnections, "_unsettle", "_require_ping")
_alias(vars(direct)["BaseConnection"], "_line", "_active")
_alias(vars(direct)["BaseConnection"], "connection", "")
