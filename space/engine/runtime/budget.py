"""The one budget for work, which keeps a long call from holding up the others.

The engine has no clock, so work is counted by its estimated `Cost`, in microseconds. Long work goes in slices of
`SLICE_MICROS`. Whoever does work charges it to the step's `Budget`, and once that is spent, the rest waits for the
next step.
"""

from bisect import bisect_right
from itertools import accumulate

from space.query.cost import Cost

SLICE_MICROS = 10_000.0
STEP_MICROS = 20_000.0

DECODING = Cost(1.0, 0.008)
"""The cost of finding an entry's row and decoding it."""
_CALL_MICROS = 50.0
_UPKEEP_RATIO = 4


class Budget:
    """What is left of one step's work."""

    __slots__ = ("left",)

    def __init__(self) -> None:
        self.left = STEP_MICROS

    def renew(self) -> None:
        self.left = STEP_MICROS

    def spend(self, micros: float) -> None:
        self.left -= micros

    def charge(self, cost: Cost, rows: list[bytes]) -> None:
        self.left -= cost.of(len(rows), sum(map(len, rows)))

    def for_upkeep(self, entries: int, row_bytes: int) -> float:
        """What a write may spend on testing its entries for waiters and views.

        That is the rest of the step, and a few times the write's own cost. So a cheap test always keeps up with the
        writes, and a costly one is put off.
        """
        own_cost = _CALL_MICROS + entries * DECODING.per_entry + row_bytes * DECODING.per_byte
        return (self.left if self.left > 0 else 0.0) + _UPKEEP_RATIO * own_cost

    @property
    def is_spent(self) -> bool:
        return self.left <= 0


def slice_length(cost: Cost, rows: list[bytes]) -> int:
    """How many of the first rows make one slice of work at this cost: at least one, if there are any."""
    if len(rows) <= 1 or cost.of(len(rows), sum(map(len, rows))) <= SLICE_MICROS:
        return len(rows)
    totals = list(accumulate(cost.of(1, len(row)) for row in rows))
    return max(1, bisect_right(totals, SLICE_MICROS))
