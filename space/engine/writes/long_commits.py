"""The old home of `forget_undecided`, until its users import it from `bulk.py`."""

from space.engine.writes.bulk import forget_undecided as forget_undecided
