import pickle
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vecsearch
from vecsearch import load
from vecsearch.formats import saved
from vecsearch.store.vocabulary import Vocabulary
from vecsearch.text.folding import fold

words_like = st.text("aAsSßẞéÉe\u0301ıIİKk\u212aΣσς\n \0\ud800🙂", max_size=3)
FILLER = [f"filler{number}" for number in range(5000)]


def unread(words):
    """The vocabulary as a saved index opens it."""
    made = Vocabulary(words)
    vocabulary = Vocabulary.from_blob(made.blob, made.offsets)
    vocabulary.table = made.table
    return vocabulary


@given(st.lists(words_like, unique=True, min_size=1), st.lists(words_like), st.booleans())
def test_lookups_match_a_plain_search(words, others, large):
    words = words + FILLER * large  # A small vocabulary goes to its dictionary at once.
    asked = [*words[:10], *others[:10]]
    for vocabulary in (Vocabulary(words), unread(words), pickle.loads(pickle.dumps(unread(words)))):
        expected = [words.index(word) if word in words else -1 for word in asked]
        assert [vocabulary.row(word) for word in asked] == vocabulary.rows(asked).tolist() == expected
        spellings = vocabulary.spellings(asked)
        alike = [[row for row, one in enumerate(words[:200]) if fold(one) == fold(word)] for word in asked]
        assert [part.tolist() for part in np.split(spellings.values, spellings.offsets[1:-1])] == alike
        assert vocabulary.take(np.array([len(words) - 1, 0])) == [words[-1], words[0]]
        assert vocabulary.between(0, 1).words == words[:1]
        assert vocabulary.words == words


@given(st.lists(words_like, min_size=1))
def test_repeats(words):
    assert Vocabulary(words).repeats().tolist() == [
        row for row, word in enumerate(words) if word in words[:row]
    ]


def test_words_with_the_same_hash_stay_apart():
    assert crc32(b"plumless") == crc32(b"buckeroo")
    vocabulary = unread(["plumless", "Buckeroo", *FILLER])
    assert vocabulary.rows(["plumless", "Buckeroo", "buckeroo"]).tolist() == [0, 1, -1]
    assert vocabulary.spellings(["buckeroo"]).values.tolist() == [1]
    assert not len(vocabulary.repeats())


def test_a_few_lookups_read_nothing_else_and_many_agree_with_them():
    vocabulary = unread(["King", "Éclair", *FILLER])
    assert vocabulary.row("King") == 0
    assert vocabulary.take(vocabulary.spellings(["e\u0301clair"]).values) == ["Éclair"]
    assert not {"words", "offsets"} & set(vars(vocabulary))
    assert [vocabulary.row(word) for word in FILLER] == list(range(2, 5002))


def test_a_table_from_another_version_of_unicode_serves_only_ascii(tmp_path, monkeypatch):
    words = ["King", "Éclair", *FILLER]
    index = vecsearch.Index(words, np.ones((len(words), 1)))
    index._embeddings.vocabulary.table = Vocabulary(["King", "folded otherwise", *FILLER]).table
    with monkeypatch.context() as patch:
        patch.setattr(saved, "UNICODE_VERSION", "1.1.0")
        index.save(tmp_path / "saved")
    vocabulary = vecsearch.load(tmp_path / "saved")._embeddings.vocabulary
    assert vocabulary.row("King") == 0
    assert "table" not in vars(vocabulary)
    assert vocabulary.row("Éclair") == 1


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("kingg", "king"),
        ("qeuen", "queen"),
        ("KING", "king"),
        ("goverment", "government"),
        ("recieve", "receive"),
    ],
)
def test_suggestions(typed, meant):
    assert meant in load()._embeddings.names.suggest(typed)


@pytest.mark.parametrize("typed", ["", "zzqqxxjj", "x" * 10_000], ids=len)
def test_nothing_to_suggest(typed):
    assert load()._embeddings.names.suggest(typed) == []
