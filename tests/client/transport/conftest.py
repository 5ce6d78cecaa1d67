"""`space` runs a test once for each SDK and each interface. It starts empty."""

import pytest


@pytest.fixture
def space(address, connect):
    return connect(address)
