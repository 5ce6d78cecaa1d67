"""Who may come in, and whether they may change anything."""

import hmac
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256

from space.wire.errors import Denied


@dataclass(frozen=True)
class Tokens:
    """With neither token, everyone has full access."""

    full: str | None = field(default=None, repr=False)
    read_only: str | None = field(default=None, repr=False)

    @property
    def required(self) -> bool:
        return self.full is not None or self.read_only is not None

    def admit(self, offered: str | None) -> bool:
        """Raise `Denied`, or say whether the caller is read-only."""
        if not self.required:
            return False
        if not offered:
            raise Denied(
                "this space needs a token: pass token= to connect, set SPACE_TOKEN, or from another gRPC client send "
                "the metadata `authorization: Bearer TOKEN`"
            )
        full, read_only = _matches(offered, self.full), _matches(offered, self.read_only)
        if not (full or read_only):
            raise Denied("the token is wrong")
        return not full

    def admit_bearer(self, metadata: Iterable[tuple[str, str | bytes]] | None) -> bool:
        """The same, for the metadata of an RPC."""
        if not self.required:
            return False
        for key, value in metadata or ():
            if key == "authorization" and isinstance(value, str) and value[:7].lower() == "bearer ":
                return self.admit(value[7:].strip())
        return self.admit(None)


def _matches(offered: str, token: str | None) -> bool:
    # Comparing digests hides the token's length as well as its content.
    return token is not None and hmac.compare_digest(sha256(offered.encode()).digest(), sha256(token.encode()).digest())
