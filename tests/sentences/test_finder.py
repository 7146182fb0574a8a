import numpy as np
import pytest

from vecsearch import SentenceEncoder, SentenceIndex, VecsearchError
from vecsearch.sentences import finder


@pytest.fixture(scope="module")
def sentences(corpus):
    return ["", *corpus, "zzzq", *corpus[:5], *(sentence + " the" for sentence in corpus[:50])]


@pytest.fixture(scope="module")
def index(sample, sentences):
    return SentenceIndex(SentenceEncoder(sample), sentences)


@pytest.fixture(scope="module")
def cosines(sample, sentences):
    vectors = SentenceEncoder(sample).encode(sentences).astype(np.float64)
    with np.errstate(invalid="ignore"):
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.nan_to_num(vectors @ vectors.T, nan=-9)


@pytest.mark.parametrize("engine", ["auto", "screen", "faiss"])
def test_nearest_agrees_with_brute_force(index, sentences, cosines, engine):
    found = index.nearest(sentences[1:41], k=7, engine=engine)
    np.testing.assert_allclose(found.scores, -np.sort(-cosines[1:41])[:, :7], atol=1e-5)
    np.testing.assert_allclose(found.scores, np.take_along_axis(cosines[1:41], found.ids, 1), atol=1e-5)
    assert found.words[3] == [sentences[row] for row in found.ids[3]]


def test_threshold_large_k_and_unknown_queries(index, sentences, cosines):
    found = index.nearest(["zzzq", sentences[9].split(), ""], threshold=0.3)
    assert found.skipped == (0, 2)
    assert [set(ids) for ids in found.ids] == [set(), set(np.flatnonzero(cosines[9] >= 0.3)), set()]
    assert found.queries[1] == sentences[9]
    assert index.nearest("cat", k=10**6).ids.shape == (1, len(sentences) - 2)
    assert len(index.nearest([])) == 0


@pytest.mark.parametrize("threshold", [0.7, 0.95])
def test_duplicates_agree_with_brute_force(index, sentences, cosines, threshold, monkeypatch):
    monkeypatch.setattr(finder, "_QUERIES_AT_ONCE", 100)
    pairs = index.duplicates(threshold)
    assert sorted(zip(pairs.first, pairs.second, strict=True)) == list(
        map(tuple, np.argwhere(np.triu(cosines, 1) >= threshold))
    )
    np.testing.assert_allclose(pairs.scores, cosines[pairs.first, pairs.second], atol=1e-5)
    assert (np.diff(pairs.scores) <= 0).all()
    assert pairs.to_dict()["sentences"][-1] == [sentences[pairs.first[-1]], sentences[pairs.second[-1]]]


def test_copies_reach_a_threshold_of_one(sample, corpus):
    distinct = [sentence for sentence in dict.fromkeys(corpus) if len(sentence.split()) > 5]
    pairs = SentenceIndex(SentenceEncoder(sample), distinct * 2).duplicates(1)
    assert (pairs.second - pairs.first).tolist() == [len(distinct)] * len(distinct)


def test_k_bounds_the_pairs_of_many_copies(sample, monkeypatch):
    monkeypatch.setattr(finder, "MAX_PAIRS", 1000)
    monkeypatch.setattr(finder, "_QUERIES_AT_ONCE", 64)
    index = SentenceIndex(SentenceEncoder(sample), ["a cat", "the tax"] * 100)
    with pytest.raises(VecsearchError, match="More than 1,000 pairs"):
        index.duplicates()
    pairs = index.duplicates(k=1)
    assert sorted(zip(pairs.second, pairs.first, strict=True)) == [(row, row % 2) for row in range(2, 200)]


def test_later_changes_to_the_encoder_do_not_reach_the_index(sample, corpus):
    encoder = SentenceEncoder(sample, "sif", components=1)
    index = SentenceIndex(encoder, corpus)
    before = index.nearest(corpus[:5]).scores
    encoder.fit(corpus).set_params(pooling="mean+max")
    assert (index.nearest(corpus[:5]).scores == before).all()


def test_bad_arguments(sample, index):
    for call, message in (
        (lambda: SentenceIndex(sample, ["cat"]), "must be a SentenceEncoder"),
        (lambda: SentenceIndex(index.encoder, []), "no sentences"),
        (lambda: index.nearest("cat", k=0), "k must be"),
        (lambda: index.nearest("cat", engine="fast"), "engine must be"),
        (lambda: index.duplicates(95), "at most 1"),
        (lambda: index.duplicates(np.nan), "finite"),
    ):
        with pytest.raises(VecsearchError, match=message):
            call()
