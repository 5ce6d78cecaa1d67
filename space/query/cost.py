"""Estimates of how long work on entries takes, in microseconds of one core."""

from typing import NamedTuple


class Cost(NamedTuple):
    """The cost of doing one thing, such as decoding or testing, to each of some entries."""

    per_entry: float = 0.0
    per_byte: float = 0.0
    """Of the entry's row. Work that follows the length of a text or a list is charged for the whole row."""

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.per_entry + other.per_entry, self.per_byte + other.per_byte)

    def of(self, entries: int, row_bytes: int) -> float:
        return entries * self.per_entry + row_bytes * self.per_byte


FREE = Cost()
