"""An old name, until the console has switched."""

from space_client.pools.config import signature_of

__all__ = ["signature_of"]
