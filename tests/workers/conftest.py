import pytest


@pytest.fixture
def trace(tmp_path):
    return str(tmp_path / "trace")
