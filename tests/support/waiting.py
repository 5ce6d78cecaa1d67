"""Waiting for something that another thread or process does."""

import time


def eventually(condition, timeout=15.0):
    """Give the condition's first true value, or fail."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} seconds"
        time.sleep(0.01)
    return value
