from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vecsearch import Index, SentenceEncoder
from vecsearch.sentences.reading.spelling import Speller
from vecsearch.store.subwords import Subwords


@pytest.mark.parametrize(
    ("vocabulary", "text", "found"),
    [
        ("Apple apple King", "apple Apple APPLE king", "apple Apple Apple King"),
        ("café straße fine", "cafe\u0301 CAFÉ STRASSE ﬁne", "café café straße fine"),
        ("cafe\u0301", "café", "cafe\u0301"),
        (". , ? ___ cat", "cat, ___ cat?", "cat cat"),
        ("don't do n't", "Don’t", "don't"),
        ("DON'T do ca n't man 's", "don't can't man's", "do n't ca n't man 's"),
        ("can will not man we are", "can't won't man's we're", "can not will not man we are"),
        ("well known well-made made", "well-known well-made well_known", "well known well-made well known"),
        ("U.S. led u s", "U.S. U.S.-led", "U.S. U.S. led"),
        ("1000 3 14 end the", "1,000 3.14 end.The", "1000 end the"),
        ("l homme O'Neill", "l'homme o'neill's", "l homme O'Neill"),
        ("C++ c 😀", "C++ C# 😀!", "C++ c 😀"),
    ],
)
def test_words_are_found(index_of, vocabulary, text, found):
    assert SentenceEncoder(index_of(vocabulary), "mean").known_words(text) == [found.split()]


CITY = "in a New_York New York new york city New_York_City St._Louis ice_cream red dress Red_Dress A_Dress"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("in New York", "in New_York"),
        ("in New_York", "in New_York"),
        ("New  York\u00a0City", "New_York_City"),
        ("New York New", "New_York New"),
        ("New New York in", "New New_York in"),
        ("new york, NEW YORK", "New_York New_York"),
        ("New, York. City", "New York city"),
        ("New York's city", "New_York city"),
        ("St. Louis", "St._Louis"),
        ("Ice Cream", "ice_cream"),
        ("a red dress, a dress, Red Dress", "a red dress a dress Red_Dress"),
    ],
)
def test_phrases(index_of, text, found):
    assert SentenceEncoder(index_of(CITY), "mean").known_words(text) == [found.split()]


def test_phrases_never_span_sentences_and_can_be_turned_off(index_of):
    index = index_of(CITY)
    assert SentenceEncoder(index, "mean").known_words(["New", "York"]) == [["New"], ["York"]]
    assert SentenceEncoder(index, "mean", phrases=False).known_words("New York") == [["New", "York"]]


def test_entries_with_spaces_newlines_or_edges(index_of):
    encoder = SentenceEncoder(index_of(["a\nb", "x\0y", "_a_c", "a_c!", "Нью Йорк", "a", "c", "d_e"]), "mean")
    assert encoder.known_words("a c Нью Йорк D E") == [["a", "c", "Нью Йорк", "d_e"]]


def test_text_without_spaces_takes_the_longest_words(index_of):
    encoder = SentenceEncoder(index_of("我 在 北京 北京大学 大学 北 京 学习"), "mean")
    assert encoder.known_words(["我在北京大学学习。", "北京 大学"]) == [
        ["我", "在", "北京大学", "学习"],
        ["北京", "大学"],
    ]


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=2, max_size=4)), st.lists(st.sampled_from("abc")))
def test_phrases_agree_with_a_greedy_search(index_of, phrases, words):
    entries = list(dict.fromkeys([*"abc", *map("_".join, phrases)]))
    expected, rest = [], words
    while rest:
        size = max(size for size in range(1, len(rest) + 1) if "_".join(rest[:size]) in entries)
        expected.append("_".join(rest[:size]))
        rest = rest[size:]
    assert SentenceEncoder(index_of(entries), "mean").known_words([" ".join(words), words]) == [expected] * 2


def test_tokens_are_looked_up_like_words(index_of):
    encoder = SentenceEncoder(index_of(", n't <unk> GUITAR. guitar New_York 北京"), "mean")
    tokens = ["n't", ",", "", "<unk>", "guitar.", "New York", "北京"]
    assert encoder.known_words([tokens]) == [["n't", "<unk>", "guitar", "New_York", "北京"]]


def test_a_word_of_very_many_parts(index_of):
    assert SentenceEncoder(index_of("a b"), "mean").known_words("-".join("ab" * 5000)) == [list("ab" * 5000)]


@given(st.text("a'’snt-._北 ", max_size=12))
def test_a_word_has_no_more_parts_than_bytes(index_of, word):
    """The kernel that lists terms sizes its arrays by this."""
    for words in ("a s", "a n't 's"):
        assert Speller(index_of(words)._embeddings, False).rows([word]).lengths[0] <= len(word.encode())


def test_a_zero_row_is_no_word():
    encoder = SentenceEncoder(Index(["cat", "pad", "cat_pad"], [[1, 2], [0, 0], [0, 0]]), "mean")
    np.testing.assert_allclose(encoder.encode("cat pad"), [[1, 2]], rtol=1e-6)


@pytest.mark.parametrize("weighting", ["mean", "auto"])
def test_subwords_stand_in_for_unknown_words(index_of, weighting):
    subwords = Subwords(np.random.default_rng(0).standard_normal((500, 24), np.float32), 3, 5)
    index = Index._of(replace(index_of("cat dog")._embeddings, subwords=subwords))
    encoder = SentenceEncoder(index, weighting)
    assert encoder.known_words("Cat kitten, puppy-dog!") == [["cat", "kitten", "puppy", "dog"]]
    singles = SentenceEncoder(index, weighting).encode(["puppy", "cat", "kitten"])
    np.testing.assert_allclose(encoder.encode("cat kitten puppy")[0], singles.mean(axis=0), atol=1e-5)
    if weighting == "mean":
        np.testing.assert_allclose(singles[[0, 2]], subwords.vectors(["puppy", "kitten"]), atol=1e-6)
