import pytest

from rgm.readers import rows, store
from rgm.readers.tables import chunk, sorting


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture(params=["in memory", "on disk"])
def any_size(request, monkeypatch):
    """Runs a test again with limits so low that a small table takes the route of a large one."""
    if request.param == "on disk":
        monkeypatch.setattr(store, "IN_MEMORY", 64)
        monkeypatch.setattr(store, "BLOCK", 50)
        monkeypatch.setattr(rows, "CHUNK_ROWS", 70)
        monkeypatch.setattr(chunk, "MOST_ROWS", 70)
        monkeypatch.setattr(chunk, "FEW_ROWS", 0)
        monkeypatch.setattr(sorting, "BLOCKS_IN_MEMORY", 1)
