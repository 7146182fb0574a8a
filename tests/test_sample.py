import re

import pytest

import vecsearch


def test_the_sample_has_no_obscene_words():
    words = vecsearch.load().words
    assert len(words) == 13_000
    assert [
        word for word in words if re.search("porn|xxx|^cock$|fuck|shit|bitch|^tits|threesome", word)
    ] == []


def test_ordinary_words_stay():
    ordinary = "hot girl teen black asian jew gay lesbian trans queer breast pot organ murder welfare joke"
    assert set(ordinary.split()) <= set(vecsearch.load().words)


def test_the_built_in_sets_are_covered():
    pytest.importorskip("gensim")
    index = vecsearch.load()
    assert vecsearch.score_analogies(index).answered == 18_809  # All that the source has the words for.
    assert [vecsearch.score_pairs(index, name).coverage for name in ("simlex999", "wordsim353")] == [
        1,
        351 / 353,
    ]
