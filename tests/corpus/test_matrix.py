"""Weights, similarity and the SVD against dense float64 statements of each."""

import numpy as np
import pytest
from scipy.sparse import coo_array

from vecsearch import VecsearchError
from vecsearch.corpus import svd
from vecsearch.corpus.matrix import ContextMatrix

WORDS, CONTEXTS = [f"w{n}" for n in range(40)], [f"c{n}" for n in range(30)]
EMPTY = 7


@pytest.fixture(autouse=True)
def small_bands(monkeypatch):
    monkeypatch.setattr(svd, "_BAND_CELLS", 50)


@pytest.fixture
def table():
    generator = np.random.default_rng(0)
    table = generator.integers(1, 50, (40, 30)) * (generator.random((40, 30)) < 0.3)
    table[EMPTY] = table[-1] = table[:, 3] = 0
    table[21] = table[20]
    return table


@pytest.fixture
def counts(table):
    return ContextMatrix.from_counts(WORDS, CONTEXTS, coo_array(table))


def test_the_textbook_cosines():
    rows = [(442, 8, 2), (5, 1683, 1670), (5, 3982, 3325)]
    counts = ContextMatrix.from_counts(
        ["cherry", "digital", "information"], ["pie", "data", "computer"], rows
    )
    assert round(counts.similarity("cherry", "information"), 3) == 0.018
    assert round(counts.similarity("digital", "information"), 3) == 0.996
    assert counts.similarity("cherry", "Information", metric="dot") == 442 * 5 + 8 * 3982 + 2 * 3325
    assert counts.nearest("information").words == [["digital", "cherry"]]
    assert counts.count("cherry", "pie") == 442


@pytest.mark.parametrize("smoothing", [None, 0.75])
def test_ppmi(table, counts, smoothing):
    contexts = table.sum(axis=0) ** (smoothing or 1.0)
    with np.errstate(all="ignore"):
        pmi = np.log2(
            table / table.sum() / np.outer(table.sum(axis=1) / table.sum(), contexts / contexts.sum())
        )
    weights = counts.weighted("ppmi", smoothing=smoothing).matrix
    np.testing.assert_allclose(weights.toarray(), np.where(pmi > 0, pmi, 0), atol=1e-12)
    assert weights.nnz == (pmi > 0).sum() < counts.matrix.nnz
    assert (counts.weighted("raw").matrix.toarray() == table).all()


def test_tfidf(table, counts):
    expected = np.log10(table + 1) * np.log10(40 / np.maximum((table > 0).sum(axis=0), 1))
    np.testing.assert_allclose(counts.weighted("tfidf").matrix.toarray(), expected)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize("k", [1, 5, 100])
def test_nearest(table, counts, metric, k):
    rows, scores, norms = np.flatnonzero(table.any(axis=1)), table @ table.T, np.linalg.norm(table, axis=1)
    found = counts.nearest([WORDS[row] for row in rows], k, metric=metric)
    for query, row in enumerate(rows):
        expected = {
            o: scores[row, o] / (norms[row] * norms[o] if metric == "cosine" else 1) for o in rows if o != row
        }
        best = sorted(expected, key=lambda other: -expected[other])[:k]
        assert found.ids[query].tolist() == best
        np.testing.assert_allclose(found.scores[query], [expected[other] for other in best])
        assert counts.similarity(WORDS[row], WORDS[best[0]], metric=metric) == pytest.approx(
            expected[best[0]]
        )


def test_huge_counts_do_not_overflow():
    counts = ContextMatrix.from_counts(["a", "b"], ["x", "y"], [[3 * 10**10, 4 * 10**10], [10**10, 0]])
    assert counts.similarity("a", "b") == pytest.approx(0.6)
    assert counts.nearest("a")[0] == [("b", pytest.approx(0.6))]


def test_an_empty_row_is_like_nothing(counts):
    assert counts.similarity("w0", WORDS[EMPTY]) == 0
    assert counts.shared_contexts("w0", WORDS[EMPTY]) == []
    assert ContextMatrix.from_counts(["a", "b"], ["x"], [[1], [0]]).nearest("a").words == [[]]
    with pytest.raises(VecsearchError, match="all zeros"):
        counts.nearest(WORDS[EMPTY])


def test_shared_contexts():
    counts = ContextMatrix.from_counts(["a", "b"], list("wxyz"), [[1, 9, 2, 0], [2, 0, 3, 9]])
    assert counts.shared_contexts("a", "b") == [("y", 2, 3, 0.75), ("w", 1, 2, 0.25)]
    assert counts.shared_contexts("a", "b", k=1) == [("y", 2, 3, 0.75)]


@pytest.mark.parametrize("power", [0, 0.5, 1])
@pytest.mark.parametrize("wide", [False, True])
def test_the_svd_agrees_with_lapack(table, power, wide):
    words, contexts, table = (CONTEXTS, WORDS, table.T) if wide else (WORDS, CONTEXTS, table)
    calls = []
    counts = ContextMatrix.from_counts(words, contexts, table)
    index = counts.to_index(12, power=power, progress=lambda *call: calls.append(call))
    left, singular, _ = np.linalg.svd(table)
    expected = left[:, :12] * singular[:12] ** power
    vectors, products = (
        index._embeddings.store.unit * index._embeddings.store.norms[:, None],
        expected @ expected.T,
    )
    np.testing.assert_allclose(vectors @ vectors.T, products, atol=2e-3 * products.max())
    assert ((index._embeddings.store.norms > 0) == table.any(axis=1)).all()
    assert len(calls) == calls[-1][0] == calls[-1][1]


def test_the_svd_makes_no_direction_out_of_rounding_error():
    counts = ContextMatrix.from_counts(
        list("abcd"), list("wxyz"), [[9, 7, 0, 0], [9, 7, 0, 0], [0, 0, 2, 1], [0] * 4]
    )
    assert counts.to_index(1)._embeddings.store.norms.astype(bool).tolist() == [True, True, False, False]
    assert counts.to_index(4, power=0).nearest("a")[0] == [
        ("b", pytest.approx(1)),
        ("c", pytest.approx(0, abs=1e-5)),
    ]


def test_the_seed_decides_the_svd(counts):
    first, again, other = (counts.to_index(3, seed=seed)._embeddings.store.unit for seed in (0, 0, 2**40))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.weighted("bm25"), "weighting must be"),
        (lambda c: c.weighted("ppmi").weighted("tfidf"), "already"),
        (lambda c: c.weighted("tfidf", smoothing=0.75), "smoothing is for ppmi"),
        (lambda c: c.weighted("ppmi", smoothing=0), "smoothing"),
        (lambda c: c.nearest("w100"), "Did you mean 'w10'"),
        (lambda c: c.count("w1", "w2"), "'w2' is not in"),
        (lambda c: c.similarity("w1", "w2", metric="l2"), "metric"),
        (lambda c: c.to_index(31), "at most 30 dimensions"),
        (lambda c: c.to_index(3, power=2), "power"),
        (lambda c: c.from_counts(["a"], ["x"], [[1]]).weighted("ppmi").to_index(1), "all zeros"),
        (lambda c: c.from_counts(["a"], ["x"], [[1, 2]]), "1 words and 1 contexts"),
        (lambda c: c.from_counts(["a", "a"], ["x"], [[1], [2]]), "one row"),
        (lambda c: c.from_counts(["a"], ["x"], [[-1]]), "negative"),
        (lambda c: c.from_counts(["a"], ["x"], [[np.nan]]), "NaN"),
    ],
)
def test_bad_arguments(counts, call, message):
    with pytest.raises(VecsearchError, match=message):
        call(counts)
