import numpy as np
import pytest

from vecsearch import Index, load
from vecsearch.formats.records import reader as records
from vecsearch.formats.records import text_rows as text


@pytest.fixture
def write(tmp_path):
    """Writes bytes or text to a file whose name says nothing about its format."""

    def write(content, name="vectors"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, **keywords: load(write(content), **keywords)


@pytest.fixture
def assert_holds():
    """Asserts that an index has the very bits of one made from these words and vectors in memory."""

    def check(index, words, vectors):
        expected = Index(list(words), np.array(vectors, np.float32))
        assert index.words == expected.words
        np.testing.assert_array_equal(index._embeddings.store.unit, expected._embeddings.store.unit)
        np.testing.assert_array_equal(index._embeddings.store.norms, expected._embeddings.store.norms)

    return check


@pytest.fixture(params=["python", "kernel"])
def text_path(request, monkeypatch):
    """Runs a test once with each parser of text."""
    if request.param == "kernel":
        monkeypatch.setattr(text, "KERNEL_FROM_BYTES", 0)
    else:
        monkeypatch.setattr(text, "_kernel_is_loaded", lambda: False)


@pytest.fixture
def tiny_chunks(monkeypatch):
    """Makes rows straddle chunks, and small files use several threads."""
    monkeypatch.setattr(records, "CHUNK_BYTES", 61)


@pytest.fixture(scope="session")
def corpus():
    rng = np.random.default_rng(0)
    words = [
        "the",
        "of",
        "king",
        "queen",
        "kingdom",
        "naïve",
        "größe",
        "日本語",
        "🙂",
        "a",
        "walking",
        "walked",
    ]
    weights = 1 / np.arange(1, len(words) + 1)
    return [rng.choice(words, 12, p=weights / weights.sum()).tolist() for _ in range(60)]
