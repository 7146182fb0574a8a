"""Each weighting against its formula in float64."""

import hashlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from vecsearch import Index, SentenceEncoder
from vecsearch.sentences.reading.stop_words import STOP_WORDS


@pytest.fixture(scope="module")
def raw(sample):
    return sample._embeddings.store.unit.astype(np.float64) * sample._embeddings.store.norms[:, None]


@pytest.fixture(scope="module")
def zipf(sample):
    shares = 1 / np.arange(1, len(sample) + 1)
    return shares / shares.sum()


@pytest.fixture(scope="module")
def rows(sample, corpus):
    row_of = {word: row for row, word in enumerate(sample.words)}
    return [[row_of[word] for word in sentence.split()] for sentence in corpus]


@pytest.fixture(scope="module")
def stops(sample):
    return np.array([word in STOP_WORDS for word in sample.words])


@pytest.fixture(scope="module")
def counted(sample, rows):
    counts = np.bincount(np.concatenate(rows), minlength=len(sample))
    return counts / counts.sum()


def means(vectors, weights, rows):
    return np.array([(weights[own, None] * vectors[own]).mean(axis=0) for own in rows])


def assert_close(found, expected, tolerance=2e-6):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def whitened(vectors, shares, centring=1):
    count, dimensions = np.count_nonzero(shares), vectors.shape[1]
    mean = shares @ vectors
    variances, axes = np.linalg.eigh((vectors - mean).T * shares @ (vectors - mean))
    shrinkage = max((dimensions / count) ** 2, 1e-4)
    variances = (variances + shrinkage * variances.mean()) / (1 + shrinkage)
    return (vectors - centring * mean) @ axes / np.sqrt(variances) @ axes.T


def test_mean_and_sum(sample, corpus, raw, rows):
    assert_close(SentenceEncoder(sample, "mean").encode(corpus), [raw[own].mean(axis=0) for own in rows])
    assert_close(SentenceEncoder(sample, "sum").encode(corpus), [raw[own].sum(axis=0) for own in rows])


def test_stopword(sample, corpus, raw, rows, stops):
    assert_close(
        SentenceEncoder(sample, "stopword").encode(corpus), means(raw, np.where(stops, 0.5, 2), rows)
    )


def test_stopword_divides_by_the_words_found():
    encoder = SentenceEncoder(Index(["the", "cat"], [[4, 0], [0, 3]]), "stopword")
    assert encoder.encode(["cat", "The zzz cat!"]).tolist() == [[0, 6], [1, 3]]


def test_stop_words_and_their_weights_can_be_replaced(tmp_path):
    index = Index(["the", "Cat"], [[4, 0], [0, 2]])
    (tmp_path / "stops").write_bytes(b"\xef\xbb\xbfCAT, dog\r\n# the list\r\n")
    for stop_words in (["CAT"], iter(["cat"]), tmp_path / "stops"):
        encoder = SentenceEncoder(index, "stopword", stop_words=stop_words, stop_weight=3, word_weight=5)
        assert encoder.encode("the cat").tolist() == [[10, 3]]


def test_classes():
    index = Index(["the", "dogs", "like", "paris"], np.eye(4))
    encoder = SentenceEncoder(index, "classes", stop_weight=1, word_weight=2, first_weight=4, name_weight=8)
    texts = [
        "“Dogs like The Paris”",
        ["(", "Dogs", "like", "The", "Paris"],
        "The Dogs like paris",
        "Zzz dogs",
    ]
    assert (4 * encoder.encode(texts)).tolist() == [[1, 4, 2, 8], [1, 4, 2, 8], [1, 8, 2, 2], [0, 8, 0, 0]]


def test_callers_weights_multiply_the_weighting():
    index = Index(["the", "dog", "runs", "New_York"], np.eye(4))
    tokens, weights = [["the", "zzz", "dog-runs", ",", "New", "York"], []], [[8, 9, 4, 9, 1, 5], []]
    assert SentenceEncoder(index, "mean").encode(tokens, weights).tolist() == [[2, 1, 1, 0.75], [0] * 4]
    assert SentenceEncoder(index, "stopword").encode(tokens, weights)[0].tolist() == [1, 2, 2, 1.5]


@pytest.mark.parametrize("smoothing", [None, 0.02])
def test_sif_by_rank(sample, corpus, raw, rows, zipf, smoothing):
    a = smoothing or 1e-3
    assert_close(
        SentenceEncoder(sample, "sif", smoothing=smoothing).encode(corpus), means(raw, a / (a + zipf), rows)
    )


def test_sif_from_a_corpus_counts_or_the_vectors_own(sample, corpus, raw, rows, counted):
    counts = Counter(" ".join(corpus).split())
    own = replace(sample._embeddings, counts=np.array([counts[word] for word in sample.words]))
    for encoder in (
        SentenceEncoder(sample, "sif").fit(iter(corpus)),
        SentenceEncoder(sample, "sif", counts=counts).fit(["is not counted"]),
        SentenceEncoder(Index._of(own), "sif"),
    ):
        assert_close(encoder.encode(corpus), means(raw, 1e-3 / (1e-3 + counted), rows))


def usif_weights(shares, length):
    size = np.count_nonzero(shares)
    alpha = np.count_nonzero(shares > 1 - (1 - 1 / size) ** length) / size
    a = (1 - alpha) / (alpha * size / 2)
    return a / (a / 2 + shares)


def usif_terms(raw, weights, rows):
    return [weights[own, None] * raw[own] / np.linalg.norm(raw[own], axis=0).clip(1e-30) for own in rows]


def test_usif(sample, corpus, raw, rows, zipf):
    terms = usif_terms(raw, usif_weights(zipf, 11), rows)
    expected = np.array([np.r_[own.mean(axis=0), own.max(axis=0)] for own in terms])
    assert_close(SentenceEncoder(sample, "usif").encode(corpus), expected[:, :300])
    assert_close(SentenceEncoder(sample, "usif", pooling="mean+max").encode(corpus), expected)


def test_usif_leaves_a_column_of_zeros_at_zero():
    vectors = SentenceEncoder(Index(["a", "b"], [[3, 0], [0, -2]]), "usif").encode(["a", "b", ""])
    assert np.sign(vectors).tolist() == [[1, 0], [0, -1], [0, 0]]


def test_usif_removes_each_component_by_its_share(sample, corpus, raw, rows, counted):
    terms = usif_terms(raw, usif_weights(counted, np.mean(list(map(len, rows)))), rows)
    vectors = np.array([own.mean(axis=0) for own in terms])
    _, values, axes = np.linalg.svd(vectors, full_matrices=False)
    shares = values[:5] ** 2 / (values[:5] ** 2).sum()
    expected = vectors - (vectors @ axes[:5].T * shares) @ axes[:5]
    assert_close(SentenceEncoder(sample, "usif", components=5).fit_transform(corpus), expected, 1e-4)


def test_tfidf(sample, corpus, raw, rows, zipf):
    by_rank = 1 - np.log(1 - (1 - zipf) ** 11)
    assert_close(SentenceEncoder(sample, "tfidf").encode(corpus), means(raw, by_rank, rows))
    holders = np.bincount([row for own in rows[:300] for row in set(own)], minlength=len(sample))
    encoder = SentenceEncoder(sample, "tfidf").fit(corpus[:300])
    assert_close(encoder.encode(corpus), means(raw, 1 + np.log(301 / (1 + holders)), rows))


@pytest.mark.parametrize("pooling", ["mean", "mean+max"])
def test_components_of_a_corpus(sample, corpus, raw, rows, counted, pooling):
    vectors = means(raw, 1e-3 / (1e-3 + counted), rows)
    axes = np.linalg.svd(vectors, full_matrices=False)[2][:2]
    encoder = SentenceEncoder(sample, "sif", components=2, pooling=pooling).fit(iter(corpus))
    assert_close(encoder.encode(corpus)[:, :300], vectors - vectors @ axes.T @ axes, 1e-4)


def test_components_of_the_vocabulary(sample, corpus, raw, rows, zipf):
    mean = zipf @ raw
    axis = np.linalg.eigh(np.outer(mean, mean) + (raw - mean).T * zipf @ (raw - mean) / 11)[1][:, -1]
    vectors = means(raw, np.ones(len(raw)), rows)
    found = SentenceEncoder(sample, "mean", components=1).encode(corpus)
    assert_close(found, vectors - np.outer(vectors @ axis, axis), 1e-5)


def test_whitening(sample, corpus, raw, rows, zipf):
    expected = means(whitened(raw, zipf), 1e-3 / (1e-3 + zipf), rows)
    assert_close(SentenceEncoder(sample, "sif", whiten=True).encode(corpus), expected, 1e-4)


def test_whitened_words_have_no_mean_and_unit_covariance(index_of):
    words = [f"w{number}" for number in range(2000)]
    vectors = SentenceEncoder(index_of(words), "mean", whiten=True, counts=dict.fromkeys(words, 1)).encode(
        words
    )
    np.testing.assert_allclose(vectors.mean(axis=0), 0, atol=1e-3)
    np.testing.assert_allclose(vectors.T @ vectors / 2000, np.eye(24), atol=1e-3)


def test_mean_and_max(sample, corpus, raw, rows, stops):
    weighted = raw * np.where(stops, 0.5, 2)[:, None]
    expected = [np.r_[weighted[own].mean(axis=0), weighted[own].max(axis=0)] for own in rows]
    assert_close(SentenceEncoder(sample, "stopword", pooling="mean+max").encode(corpus), expected)


@pytest.mark.parametrize("whiten", [None, False])
def test_auto(sample, corpus, raw, rows, zipf, stops, whiten):
    vectors = raw / np.linalg.norm(raw, axis=1, keepdims=True)
    vectors = vectors if whiten is False else whitened(vectors, zipf, centring=0.5)
    for row in set(np.concatenate(rows)):
        digest = hashlib.shake_128(sample.words[row][:4].encode()).digest(38)
        signs = 2.0 * np.unpackbits(np.frombuffer(digest, np.uint8))[:300] - 1
        vectors[row] += 0.5 * np.linalg.norm(vectors[row]) * signs / np.sqrt(300)
    weights = 1e-3 / (1e-3 + np.where(stops, np.maximum(zipf, 1e-3), zipf))
    assert_close(SentenceEncoder(sample, whiten=whiten).encode(corpus), means(vectors, weights, rows), 1e-4)


def test_auto_tells_numbers_apart_and_weighs_spellings_alike(sample):
    words = [*sample.words, "People", "7001", "7002"]
    people = sample.vector("people")
    encoder = SentenceEncoder(
        Index(words, np.vstack([sample._embeddings.store.unit, people, people, people]))
    )
    np.testing.assert_allclose(*encoder.encode(["people", "People"]), atol=1e-5)
    assert encoder.similarity("7001", "7002")[0] < 0.4


def test_auto_keeps_the_likeness_of_words_in_a_tiny_vocabulary(sample):
    words = ["cat", "dog", "tax", "piano"]
    encoder = SentenceEncoder(Index(words, [sample.vector(word) for word in words]))
    alike, unlike = encoder.similarity(["cat", "cat"], ["dog", "tax"])
    assert alike > unlike + 0.3


@pytest.mark.parametrize("fit", [False, True])
@pytest.mark.parametrize("whiten", [False, True])
def test_two_sentences_under_sif_get_a_sensible_cosine(sample, fit, whiten, caplog):
    pair, encoder = (
        ["a man plays the guitar", "a boy plays the piano"],
        SentenceEncoder(sample, "sif", components=1, whiten=whiten),
    )
    assert 0.3 < (encoder.fit(pair) if fit else encoder).similarity(*pair)[0] < 0.95
    assert ("too few" in caplog.text) == fit
