import numpy as np
import pytest

from vecsearch import SentenceEncoder, SentenceIndex, VecsearchError
from vecsearch.index import found, rows
from vecsearch.sentences.choices import WEIGHTINGS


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
    bags = np.array([" ".join(sorted(sentence.split())) for sentence in sentences])
    twins = (bags == bags[:, None]) & (bags != "")
    return np.where(twins, 1, np.nan_to_num(vectors @ vectors.T, nan=-9).clip(max=0.998))


@pytest.mark.parametrize("engine", ["auto", "screen", "faiss"])
def test_nearest_agrees_with_brute_force(index, sentences, cosines, engine):
    found = index.nearest(sentences[1:41], k=7, engine=engine)
    np.testing.assert_allclose(found.scores, -np.sort(-cosines[1:41])[:, :7], atol=1e-5)
    np.testing.assert_allclose(found.scores, np.take_along_axis(cosines[1:41], found.ids, 1), atol=1e-5)
    assert found.words[3] == [sentences[row] for row in found.ids[3]]


def test_threshold_large_k_and_unknown_queries(index, sentences, cosines):
    found = index.nearest(["zzzx", sentences[9].split(), ""], threshold=0.3)
    assert found.skipped == (0, 2)
    assert [set(ids) for ids in found.ids] == [set(), set(np.flatnonzero(cosines[9] >= 0.3)), set()]
    assert found.queries[1] == sentences[9]
    assert index.nearest("cat", k=10**6).ids.shape == (1, len(sentences) - 2)
    assert len(index.nearest([])) == 0


@pytest.mark.parametrize("threshold", [0.7, 0.95])
def test_duplicates_agree_with_brute_force(index, sentences, cosines, threshold, monkeypatch):
    monkeypatch.setattr(rows, "_PAIRS_BATCH", 100)
    pairs = index.duplicates(threshold)
    assert sorted(zip(pairs.first, pairs.second, strict=True)) == list(
        map(tuple, np.argwhere(np.triu(cosines, 1) >= threshold))
    )
    np.testing.assert_allclose(pairs.scores, cosines[pairs.first, pairs.second], atol=1e-5)
    assert (np.diff(pairs.scores) <= 0).all()
    assert pairs.to_dict()["sentences"][-1] == [sentences[pairs.first[-1]], sentences[pairs.second[-1]]]


@pytest.mark.parametrize("k", [1, 3])
def test_each_sentences_best_pairs_agree_with_brute_force(index, cosines, k, monkeypatch):
    monkeypatch.setattr(rows, "_PAIRS_BATCH", 100)
    pairs = index.duplicates(0.5, k)
    np.testing.assert_allclose(pairs.scores, cosines[pairs.first, pairs.second], atol=1e-5)
    for row, scores in enumerate(cosines):
        best = np.sort(scores[:row])[::-1][:k]
        np.testing.assert_allclose(pairs.scores[pairs.second == row], best[best >= 0.5], atol=1e-5)


LOOKALIKES = [
    *("It is -7 outside", "It is 7 outside", "The price is €15.", "The price is 15%."),
    *("Ask Brellin now", "Ask Tazmok now", "It takes 5 mW", "It takes 5 MW", "up .5", "up 5"),
    *("the cat " * 200 + "Paris", "the cat " * 200 + "London", "", "", " ", " "),
    *("Καλημέρα", "Καλημέρα", "771203", "771203", "The dog bit the man.", "The man\u00a0bit the  dog!"),
]


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("words", [None, "it is outside the price ask now takes up cat dog bit man"])
def test_only_the_same_words_and_signs_score_1(sample, index_of, weighting, words):
    index = SentenceIndex(SentenceEncoder(index_of(words, 3) if words else sample, weighting), LOOKALIKES)
    for threshold in (0.5, 0.999, 1):
        pairs = index.duplicates(threshold).to_dict()
        listed = zip(pairs["first"], pairs["second"], pairs["scores"], pairs["identical"], strict=True)
        assert [pair for pair in listed if pair[2] >= 0.999 or pair[3]] == [
            (16, 17, 1, True),
            (18, 19, 1, True),
            (20, 21, 1, False),
        ]
    found = index.nearest([*LOOKALIKES[:12], "Καλημέρα", "", "Ask Wuldro now"], k=1)
    assert [ids.tolist() for ids in found.ids[:14]] == [*([row] for row in range(12)), [16], []]
    assert found.skipped == (13,)
    assert found.scores[14][0] < 0.999


def test_an_order_that_makes_a_phrase_keeps_its_cosine(index_of):
    encoder = SentenceEncoder(index_of("hot dog hot_dog"), "mean")
    pairs = SentenceIndex(encoder, ["hot dog", "dog hot"]).duplicates(-1)
    np.testing.assert_allclose(pairs.scores, encoder.similarity("hot dog", "dog hot"), atol=1e-6)


@pytest.mark.parametrize("line", ["the cat", "the cat {}"])
def test_copies_of_a_vector_are_not_all_compared(sample, monkeypatch, line):
    products, search = [], rows.search

    def counting(store, request, how):
        stop, banned = request.filter[:2]
        products.append(len(request.queries) * (stop - (0 if banned is None else banned[:stop].sum())))
        return search(store, request, how)

    monkeypatch.setattr(rows, "search", counting)
    lines = [line.format(f"zq{number}") for number in range(3000)]
    pairs = SentenceIndex(SentenceEncoder(sample, "mean"), lines).duplicates(k=1)
    assert (pairs.first.tolist(), pairs.second.tolist()) == ([0] * 2999, list(range(1, 3000)))
    assert sum(products) <= 2 * 3000


def test_copies_reach_a_threshold_of_one(sample, corpus):
    distinct = [sentence for sentence in dict.fromkeys(corpus) if len(sentence.split()) > 5]
    pairs = SentenceIndex(SentenceEncoder(sample), distinct * 2).duplicates(1)
    assert (pairs.second - pairs.first).tolist() == [len(distinct)] * len(distinct)


def test_k_bounds_the_pairs_of_many_copies(sample, monkeypatch):
    monkeypatch.setattr(found, "MAX_PAIRS", 1000)
    monkeypatch.setattr(rows, "_PAIRS_BATCH", 64)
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
