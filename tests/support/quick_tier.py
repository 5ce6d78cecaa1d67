"""A pytest plugin that marks as `slow` what `make test-quick` leaves out.

The quick tier runs the first case of each test, once for each SDK. It leaves out altogether the soaks, the tests whose
path has one of `SLOW_WORDS`, and those whose fixtures or code have one of `SLOW_NAMES`. To leave out another, mark it.
"""

import re

import pytest

SLOW_WORDS = {
    *("chaos", "costs", "fuzz", "memory", "simulation", "slices"),  # Long runs, and large data.
    *("benchmarks", "browser", "examples", "languages", "platforms", "processes", "programs"),  # Whole programs.
}
SLOW_NAMES = {"Cluster", "Server", "nats", "partitioned_server", "run_program", "server", "start_server", "subprocess"}
"""Signs that a test needs processes beyond the one server that tests share."""


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test-quick`: see tests/support/quick_tier.py")


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(items):
    chosen = set()
    for item in items:
        sdk = item.callspec.params.get("sdk") if hasattr(item, "callspec") else None
        if (item.function, sdk) in chosen or is_slow(item):
            item.add_marker("slow")
        else:
            chosen.add((item.function, sdk))


def is_slow(item):
    path = item.nodeid.partition("::")[0]
    return (
        item.get_closest_marker("soak")
        or SLOW_WORDS.intersection(re.split(r"[/_.]", path))
        or SLOW_NAMES.intersection([*item.fixturenames, *item.function.__code__.co_names])
    )
