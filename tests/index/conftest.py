import pytest

from space.index import keyed, ordered, pages, seqs, sharded


@pytest.fixture
def tiny(monkeypatch):
    """Sizes at which a hundred seqs cross every page, chunk and shard boundary."""
    for module, name, value in [
        (pages, "PAGE_ROWS", 8),
        (pages, "FEW_SEQS", 2),
        (seqs, "CHUNK_SEQS", 4),
        (ordered, "CHUNK_KEYS", 4),
        (keyed, "CHUNK_SEQS", 4),
        (sharded, "FIRST_KEYS", 64),
        (sharded, "RESIZE_RATIO", 1),
        (sharded, "SLOTS", 7),
        (sharded, "FEWEST_SLOTS", 2),
    ]:
        monkeypatch.setattr(module, name, value)
