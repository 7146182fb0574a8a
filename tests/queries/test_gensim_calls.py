"""Each of gensim's calls, against gensim itself."""

import gc
import pickle

import numpy as np
import pytest

from vecsearch import Index, VecsearchError

models = pytest.importorskip("gensim.models")

pytestmark = pytest.mark.filterwarnings("ignore:Call to deprecated")

RANDOM = np.random.default_rng(0)
WORDS = ["king", "King", "man", "woman", *(f"w{number}" for number in range(600))]
VECTORS = (RANDOM.standard_normal((len(WORDS), 24)) * RANDOM.uniform(0.2, 5, (len(WORDS), 1))).astype("f4")
VECTORS[1] = VECTORS[0] + 0.01
LOOSE = RANDOM.standard_normal((2, 24)).astype("f4")


@pytest.fixture(scope="module")
def theirs():
    vectors = models.KeyedVectors(24)
    vectors.add_vectors(WORDS, VECTORS)
    return vectors


@pytest.fixture(scope="module")
def ours(theirs):
    return Index.from_gensim(theirs)


def assert_same_pairs(found, expected):
    assert [word for word, _ in found] == [word for word, _ in expected]
    assert [score for _, score in found] == pytest.approx([score for _, score in expected], abs=1e-5)
    assert all(type(word) is str and type(score) is float for word, score in found)


@pytest.mark.parametrize(
    ("call", "arguments", "keywords"),
    [
        ("most_similar", ["king"], {}),
        ("most_similar", [["king", "woman"], ["man"], 3], {}),
        ("most_similar", [["king", "king"]], {}),
        ("most_similar", [], {"negative": "man"}),
        ("most_similar", [[("king", 0.3), ("woman", 2)], [("man", 0.5)]], {}),
        ("most_similar", [[("king", -1.0)]], {}),
        ("most_similar", [LOOSE[0]], {}),
        ("most_similar", [LOOSE], {}),
        ("most_similar", [[LOOSE[0] * 3, "man", (LOOSE[1], np.float32(0.5))]], {}),
        ("most_similar", [2], {}),
        ("most_similar", [[np.int64(2), "w7"]], {}),
        ("most_similar", ["w500"], {"restrict_vocab": 40}),
        ("most_similar", ["w500"], {"restrict_vocab": 10**6}),
        ("most_similar", ["w120"], {"clip_start": 100, "clip_end": 200}),
        ("most_similar", ["w120"], {"clip_start": 300, "restrict_vocab": 50}),
        ("most_similar", ["king"], {"topn": 10**4}),
        ("most_similar", ["king"], {"topn": 0}),
        ("most_similar_cosmul", [["king", "woman"], ["man"]], {}),
        ("most_similar_cosmul", [["king", "woman", "w1"], ["man", "w2"]], {"topn": 4}),
        ("most_similar_cosmul", ["king"], {}),
        ("most_similar_cosmul", [[LOOSE[0] / np.linalg.norm(LOOSE[0]), "w3"], "man"], {}),
        ("similar_by_word", ["man", 5, 100], {}),
        ("similar_by_key", ["man", 5, 100], {}),
        ("similar_by_key", ["man"], {"topn": 2}),
        ("similar_by_vector", [VECTORS[2]], {"restrict_vocab": 300}),
    ],
)
def test_neighbours_are_gensims(ours, theirs, call, arguments, keywords):
    assert_same_pairs(*(getattr(side, call)(*arguments, **keywords) for side in (ours, theirs)))


@pytest.mark.parametrize(
    "call",
    [
        lambda side: side.most_similar("king", topn=None),
        lambda side: side.most_similar(["king"], ["man"], topn=None, clip_start=5, clip_end=50),
        lambda side: side.most_similar_cosmul(["king", "woman"], ["man"], topn=None),
        lambda side: side.similar_by_vector(LOOSE[0], topn=None, restrict_vocab=9),
        lambda side: side.similarity("king", "man"),
        lambda side: side.distance("king", 3),
        lambda side: side.n_similarity(["king", "man", "unheard"], ["woman", "w1", LOOSE[0]]),
        lambda side: side.n_similarity(["unheard"], ["woman"]),
        lambda side: side["King"],
        lambda side: side[3],
        lambda side: side[["man", "king"]],
        lambda side: side.get_vector("man", norm=True),
    ],
)
def test_numbers_are_gensims(ours, theirs, call):
    found, expected = call(ours), call(theirs)
    assert np.shape(found) == np.shape(expected)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_the_odd_word_is_gensims(ours, theirs):
    for words in np.random.default_rng(1).choice(WORDS, (100, 5)).tolist():
        assert ours.doesnt_match([*words, "unheard"]) == theirs.doesnt_match([*words, "unheard"])


def test_only_exact_spellings_match(ours, theirs):
    for key in "king", "King", "KING", "", 0, len(WORDS), -1, None:
        assert (key in ours) == (key in theirs)
    assert ours.most_similar("king")[0][0] == "King"
    for call in ours.most_similar, ours.__getitem__, lambda word: ours.similarity(word, "man"):
        with pytest.raises(KeyError, match="'MAN'"):
            call("MAN")


def test_attributes(ours, theirs):
    assert list(ours.index_to_key) == list(ours) == theirs.index_to_key
    assert ours.key_to_index == theirs.key_to_index
    assert ours.vector_size == 24
    assert pickle.loads(pickle.dumps(ours)).key_to_index["man"] == 2


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda index: index.most_similar(), ValueError, "at least one"),
        (lambda index: index.most_similar("man", "man"), ValueError, "cancel"),
        (lambda index: index.most_similar(np.zeros(24)), ValueError, "zeros"),
        (lambda index: index.most_similar(np.full(24, np.nan)), ValueError, "NaN"),
        (lambda index: index.most_similar(np.ones(5)), ValueError, "24 dimensions"),
        (lambda index: index.most_similar([("man", "king")]), ValueError, "Each term"),
        (lambda index: index.most_similar("man", topn=2.5), ValueError, "topn"),
        (lambda index: index.most_similar("man", restrict_vocab=-1), ValueError, "restrict_vocab"),
        (lambda index: index.most_similar("man", indexer="annoy"), ValueError, "engine"),
        (lambda index: index.most_similar("man", indexer=3), ValueError, "indexer"),
        (lambda index: index.most_similar(10**6), KeyError, "row"),
        (lambda index: index.most_similar_cosmul(negative=["man"]), ValueError, "positive"),
        (lambda index: index.most_similar_cosmul([("man", 2.0)]), ValueError, "Each term"),
        (lambda index: index.similar_by_vector(LOOSE), ValueError, "one vector"),
        (lambda index: index.n_similarity([], ["man"]), ZeroDivisionError, "each list"),
        (lambda index: index.n_similarity([np.full(24, np.inf)], ["man"]), ValueError, "infinity"),
        (lambda index: index.doesnt_match(["unheard"]), ValueError, "unheard"),
    ],
)
def test_bad_input(ours, call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call(ours)
    assert isinstance(caught.value, VecsearchError)


def test_cosmul_honours_restrict_vocab(ours, theirs):
    everything = theirs.most_similar_cosmul(["king", "woman"], ["man"], topn=len(WORDS))
    expected = [pair for pair in everything if WORDS.index(pair[0]) < 50][:10]
    assert_same_pairs(ours.most_similar_cosmul(["king", "woman"], ["man"], restrict_vocab=50), expected)


def test_a_zero_vector_is_nobodys_neighbour_and_gives_no_nan():
    index = Index(["a", "zero", "b"], [[1, 0], [0, 0], [-1, 1]])
    assert [word for word, _ in index.most_similar("a")] == ["b"]
    assert index.most_similar("a", topn=None)[1] == index.similarity("a", "zero") == 0
    with pytest.raises(ValueError, match="zeros"):
        index.most_similar("zero")


def test_a_foreign_indexer_gets_the_unit_query(ours, theirs):
    class Echo:
        def most_similar(self, vector, count):
            return vector * count

    found, expected = (side.most_similar(["king"], ["man"], 3, indexer=Echo()) for side in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_fasttext_composes_unknown_words():
    text = [["walking", "walked", "talking", "talked", "jumping"]] * 20
    theirs = models.FastText(text, vector_size=12, min_count=1, bucket=500, workers=1, epochs=2).wv
    ours = Index.from_gensim(theirs)
    assert "jumped" in ours
    np.testing.assert_allclose(ours["jumped"], theirs["jumped"], atol=1e-6)
    assert_same_pairs(ours.most_similar("jumped"), theirs.most_similar("jumped"))


def test_to_gensim_is_a_working_copy_with_counts(tmp_path):
    model = models.Word2Vec([list("aaaaaaabbc")], vector_size=8, min_count=1, workers=1)
    index = Index.from_gensim(model)
    back = index.to_gensim()
    back.save_word2vec_format(str(tmp_path / "back.txt"))
    assert_same_pairs(back.most_similar("a"), model.wv.most_similar("a"))
    assert [back.get_vecattr(word, "count") for word in "abc"] == [7, 2, 1]
    back.vectors[:] = 0
    np.testing.assert_allclose(index["a"], model.wv["a"], rtol=1e-6)


def test_to_faiss_outlives_the_index_and_can_grow():
    index = Index(WORDS, VECTORS)
    flat, expected = index.to_faiss(), index.search(LOOSE, 5).ids
    flat.add(np.zeros((1, 24), "f4"))
    assert len(index) == flat.ntotal - 1
    del index
    gc.collect()
    np.testing.assert_array_equal(flat.search(LOOSE, 5)[1], expected)
