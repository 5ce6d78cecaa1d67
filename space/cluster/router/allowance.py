"""The memory that a router may spend on the calls that wait in it."""

from math import inf

from space.wire import limits
from space.wire.errors import Full

CEILING_SHARE = 1 / 8
"""The share of the space's memory ceiling for writes that wait. Takes, which make room for them, have as much again."""


class Allowance:
    """The bytes that one kind of waiting call takes, and may take."""

    def __init__(self, what: str) -> None:
        self._what = what
        self.used = 0
        self.most: float = inf

    def refusal(self, more: int) -> Full | None:
        """The error for a call of this size, if it does not fit. A lone call may always wait, however large it is."""
        if not self.used or self.used + more <= self.most:
            return None
        return Full(
            f"the {self._what} that wait across partitions fill their {self.most / limits.MIB:.0f} MiB of the memory "
            "ceiling; let fewer calls wait, or raise the ceiling"
        )
