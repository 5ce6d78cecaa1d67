"""The user's token, which guards a server that was given none, and which that user's clients find by themselves.

A client sends it only over a Unix socket of the same user. Anyone may be listening on a port, so over gRPC the client
sends a *ticket*: the token's signature of the server's challenge. A challenge is the address at which that server
listens, and a random number, so a ticket is of no use at any other server, or after a restart.
"""

import hmac
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from space.wire.errors import SpaceError

USER_PREFIX = "user-"
"""How the user's token and its tickets begin."""
CHALLENGE_KEY = "space-challenge"
"""The key of the challenge, in the gRPC metadata of the answer to a client that has no token."""
TOKEN_PATTERN = re.compile(r"[!-~]+")


def user_token_path() -> Path:
    import platformdirs

    return platformdirs.user_config_path("spacegrid") / "token"


def user_token() -> str | None:
    """The user's token, or None until a server or `space token` has made it."""
    try:
        token = user_token_path().read_text("ascii").strip()
    except (OSError, UnicodeError):
        return None
    return token if TOKEN_PATTERN.fullmatch(token) else None


def ensure_user_token() -> str:
    """The user's token, made if there is none. It is refused if another user may know it."""
    path = user_token_path()
    try:
        if not path.exists():
            _create(path)
        found = path.stat()
    except OSError as error:
        raise SpaceError(f"cannot keep the user's token in {path}: {error.strerror}") from None
    if hasattr(os, "geteuid") and (found.st_uid != os.geteuid() or found.st_mode & 0o077):
        raise SpaceError(f"{path} is not private to this user; delete it, and a new token will be made")
    if not (token := user_token()):
        raise SpaceError(f"{path} holds no token; delete it, and a new one will be made")
    return token


def _create(path: Path) -> None:
    """Servers that start together must agree, so the file appears whole, and the first to appear stays."""
    from space.system.files import whole_file

    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError), whole_file(path, overwrite=False) as file:
        file.write(f"{USER_PREFIX}{secrets.token_hex(32)}\n".encode())


def new_challenge(address: str) -> str:
    return f"{address}/{secrets.token_hex(16)}"


def challenger(challenge: str) -> str:
    """The address at which the server that has this challenge listens."""
    return challenge.partition("/")[0]


def ticket(token: str, challenge: str) -> str:
    return USER_PREFIX + hmac.new(token.encode(), f"ticket {challenge}".encode(), "sha256").hexdigest()
