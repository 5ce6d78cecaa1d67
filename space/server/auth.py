"""Authentication: whether a token admits a client, and whether that client may change anything."""

import hmac
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256

from space.wire.errors import Denied
from space.wire.tokens import USER_PREFIX


@dataclass(frozen=True)
class Tokens:
    """The tokens that a server accepts; with neither token, everyone has full access."""

    full: str | None = field(default=None, repr=False)
    read_only: str | None = field(default=None, repr=False)
    is_users: bool = False
    """The server was given no token, and `full` is that of the user who started it (`wire/tokens.py`)."""
    ticket: str | None = field(default=None, repr=False)
    """Accepted in place of `full`, at one gRPC port only."""

    @property
    def given(self) -> "Tokens":
        """The tokens that the server was started with, which leaves out the user's own."""
        return Tokens() if self.is_users else self

    @property
    def required(self) -> bool:
        return self.full is not None or self.read_only is not None

    def admit(self, offered: str | None) -> bool:
        """Raise `Denied`, or say whether the caller is read-only."""
        if not self.required:
            return False
        if not offered:
            raise self._needed()
        full = _matches(offered, self.full) or _matches(offered, self.ticket)
        if not (full or _matches(offered, self.read_only)):
            # A client offers its user's token unasked, so that user may not know that one was offered.
            raise self._needed() if offered.startswith(USER_PREFIX) else Denied("the token is wrong")
        return not full

    def _needed(self) -> Denied:
        whose = ", which `space token` prints for the user who started it" if self.is_users else ""
        return Denied(
            f"this space needs a token{whose}: set SPACE_TOKEN, pass token= to connect, or from another gRPC client "
            "send the metadata `authorization: Bearer TOKEN`"
        )

    def admit_bearer(self, metadata: Iterable[tuple[str, str | bytes]] | None) -> bool:
        """As `admit`, for the bearer token in the metadata of an RPC."""
        if not self.required:
            return False
        for key, value in metadata or ():
            if key == "authorization" and isinstance(value, str) and value[:7].lower() == "bearer ":
                return self.admit(value[7:].strip())
        return self.admit(None)


def _matches(offered: str, token: str | None) -> bool:
    # Comparing digests hides the token's length as well as its content.
    return token is not None and hmac.compare_digest(sha256(offered.encode()).digest(), sha256(token.encode()).digest())
