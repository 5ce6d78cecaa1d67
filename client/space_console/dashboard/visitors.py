"""A connection for each token that visitors bring. The space alone judges a token, and what it may do."""

import hmac
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from space_client import Denied, Full, Space, StorageError
from space_console.common import Target

MOST_CONNECTIONS = 8
"""A space without a token accepts any, so the number of connections needs a bound."""
NO_TOKEN = "none"
"""The token sent for a visitor who has none. Without it, the SDK would send this user's own."""


@dataclass(frozen=True)
class Visit:
    """The connection for one visitor's token, and whether that token may only read."""

    space: Space
    read_only: bool


class Visitors:
    """The dashboard's connections to the space, one for each token that visitors have given."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._visits: dict[str, Visit] = {}
        self._lock = threading.Lock()
        self.key = secrets.token_urlsafe(24)
        """A secret that stands for the command's own access, so that its token stays out of links and browsers."""

    @contextmanager
    def admit(self, token: str) -> Iterator[Visit]:
        if hmac.compare_digest(token.encode(), self.key.encode()):
            token = self.key
        visit = self._visits.get(token) or self._connect(token)
        try:
            yield visit
        except Denied:  # The space may have come back with other tokens.
            with self._lock:
                self._visits.pop(token, None)
            raise

    def close(self) -> None:
        for visit in list(self._visits.values()):
            visit.space.close()

    def _connect(self, token: str) -> Visit:
        """Connect, and forget the oldest connection if there are too many. It closes when its last user is done."""
        if token == self.key:
            space = self._target.connect()
        elif self._is_private():
            raise Denied("open the link that `space ui` printed")
        else:
            space = replace(self._target, token=token or NO_TOKEN).connect()
        visit = Visit(space, _is_read_only(space))
        with self._lock:
            if len(self._visits) >= MOST_CONNECTIONS:
                del self._visits[next(each for each in self._visits if each != self.key)]
            return self._visits.setdefault(token, visit)

    def _is_private(self) -> bool:
        """Whether the space asks for no token, because only this user can reach it."""
        address = self._target.address or ""
        if address.startswith("unix:"):
            with suppress(Denied), replace(self._target, token=NO_TOKEN).connect():
                return True
        return address.startswith(("file:", "memory:"))


def _is_read_only(space: Space) -> bool:
    try:
        space.write_many([])
    except (Denied, Full, StorageError) as refusal:
        return isinstance(refusal, Denied)
    return False
