import bz2
import copy
import json
import lzma
import pickle
import random
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_matrix

import vecsearch
from vecsearch import Index, VecsearchError

WORDS = [f"w{i}" for i in range(600)]
VECTORS = np.random.default_rng(0).standard_normal((600, 20)) * np.linspace(0.2, 5, 600)[:, None]
UNIT = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def index():
    return Index(WORDS, VECTORS)


@pytest.fixture(scope="module")
def cased():
    vectors = [[1, 0, 0], [1, 0.1, 0], [1, 0, 0.2], [0, 0, 0], [0, 1, 0], [0.8, 0.6, 0], [0, 0, 1]]
    return Index(["King", "KING", "king", "void", "caf\u00e9", "queen", "man"], vectors)


def best(scores, k, without=()):
    return [row for row in np.argsort(-scores, kind="stable").tolist() if row not in without][:k]


def test_nearest_leaves_the_word_out(index):
    found = index.nearest(["w3", "w599"], k=5)
    assert found.ids.tolist() == [best(UNIT @ UNIT[row], 5, [row]) for row in (3, 599)]
    assert found.words[1] == [WORDS[row] for row in found.ids[1]]
    np.testing.assert_allclose(found.scores[0], UNIT[found.ids[0]] @ UNIT[3], atol=1e-6)
    assert found[0] == list(zip(found.words[0], found.scores[0].tolist(), strict=True))
    assert index.nearest("w3").ids.shape == (1, 10)


@pytest.mark.parametrize("engine", ["auto", "screen", "faiss"])
def test_dot_products_use_the_original_lengths(index, engine):
    found = index.nearest(WORDS[:4], metric="dot", engine=engine)
    assert found.ids.tolist() == [best(VECTORS @ VECTORS[row], 10, [row]) for row in range(4)]
    np.testing.assert_allclose(found.scores[2], VECTORS[found.ids[2]] @ VECTORS[2], rtol=1e-5)
    offset = VECTORS[500] - VECTORS[300] + VECTORS[9]
    for found in (
        index.analogy([("w300", "w500", "w9")], k=5, metric="dot", engine=engine),
        index.combine([["w500", "w9"]], [["w300"]], k=5, metric="dot", engine=engine),
    ):
        assert found.ids[0].tolist() == best(VECTORS @ offset, 5, [300, 500, 9])
        np.testing.assert_allclose(found.scores[0], VECTORS[found.ids[0]] @ offset, rtol=1e-5)


@pytest.mark.parametrize(("metric", "matrix", "threshold"), [("cosine", UNIT, 0.4), ("dot", VECTORS, 6)])
def test_a_threshold_returns_everything_above_it(index, metric, matrix, threshold):
    found = index.search(VECTORS[:30], threshold=threshold, metric=metric)
    scores = matrix[:30] @ matrix.T
    assert [ids.tolist() for ids in found.ids] == [best(line, (line >= threshold).sum()) for line in scores]
    assert max(map(len, found.words)) > 10
    assert max(map(len, index.search(VECTORS[:30], 3, threshold=threshold, metric=metric).words)) == 3


def test_analogy_is_b_minus_a_plus_c(index):
    assert index.analogy([("w1", "w2", "w3")], k=4).ids.tolist() == [
        best(UNIT @ (UNIT[2] - UNIT[1] + UNIT[3]), 4, [1, 2, 3])
    ]
    a, b, c = (1 + UNIT[1:4] @ UNIT.T) / 2
    assert index.analogy([["w1", "w2", "w3"]], 4, method="3cosmul").ids.tolist() == [
        best(b * c / (a + 1e-6), 4, [1, 2, 3])
    ]


def test_combine_weighs_its_words(index):
    found = index.combine([[("w1", 3), "w2"], {"w7": 0.5}], [[("w3", 0.5)], ["w8", "w9"]], k=6)
    assert found.ids[0].tolist() == best(UNIT @ (3 * UNIT[1] + UNIT[2] - 0.5 * UNIT[3]), 6, [1, 2, 3])
    assert found.ids[1].tolist() == best(UNIT @ (0.5 * UNIT[7] - UNIT[8] - UNIT[9]), 6, [7, 8, 9])
    assert found.queries == [("w1", "w2", "w3"), ("w7", "w8", "w9")]


@pytest.mark.parametrize("batch", [1, 40])
def test_candidates_can_be_limited(index, batch):
    scores, words = UNIT @ UNIT[0], ["w0"] * batch
    assert index.nearest(words, restrict_vocab=50).ids[-1].tolist() == best(scores[:50], 10, [0])
    assert index.nearest(words, candidates=["w0", "w77", "w500"]).ids[-1].tolist() == sorted(
        [77, 500], key=lambda r: -scores[r]
    )
    top = best(scores, 13, [0])
    assert (
        index.nearest(words, exclude=[WORDS[row] for row in top[:3]] + ["nowhere"]).ids[-1].tolist()
        == top[3:]
    )
    assert index.nearest(words, candidates=["w77", "nowhere"], unknown="skip").words[-1] == ["w77"]
    assert index.nearest(words, candidates=[]).ids.shape == (batch, 0)


def test_the_graph_holds_each_word_s_neighbours(index):
    steps = []
    graph = index.knn_graph(3, restrict_vocab=400, progress=lambda *step: steps.append(step))
    assert graph.shape == (400, 400) and steps[-1] == (400, 400)
    assert graph.indices.reshape(400, 3).tolist() == [
        best(UNIT[:400] @ UNIT[row], 3, [row]) for row in range(400)
    ]
    np.testing.assert_allclose(graph[7].data, UNIT[graph[7].indices] @ UNIT[7], atol=1e-6)


def test_lookup_takes_the_exact_spelling_else_the_earliest_variant(cased):
    assert cased.nearest(["king", "kING", "CAFE\u0301"]).queries == ["king", "King", "caf\u00e9"]


def test_no_spelling_of_an_analogy_s_words_answers_it(cased):
    assert cased.analogy([("man", "king", "caf\u00e9")], k=9).words == [["queen"]]


def test_a_zero_vector_is_nobody_s_neighbour_and_cannot_ask(cased):
    assert sorted(cased.nearest("man", k=10**12).ids[0]) == [0, 1, 2, 4, 5]
    assert cased.knn_graph(9).getnnz(axis=1).tolist() == [5, 5, 5, 0, 5, 5, 5]
    assert not cased.vector("void").any()
    with pytest.raises(VecsearchError, match="'void' is all zeros"):
        cased.nearest("void")


def test_an_unknown_word_is_named_with_near_spellings(cased):
    with pytest.raises(KeyError, match=r"'quen'.*'queen'") as error:
        cased.nearest(["man", "quen"])
    assert isinstance(error.value, VecsearchError)


def test_skipped_queries_keep_their_places(index):
    found = index.nearest(["w1", "nowhere", "w2"], unknown="skip")
    assert found.skipped == (1,) and found.words[1] == [] and found.queries == ["w1", None, "w2"]
    assert found.words[2] == index.nearest("w2").words[0]
    assert index.analogy([("w1", "x", "w2"), ("w1", "w3", "w2")], unknown="skip").skipped == (0,)
    assert index.combine([["w1"], ["w2", "x"]], unknown="skip").skipped == (1,)
    assert json.loads(json.dumps(found.to_dict()))["ids"][1] == []


def test_empty_batches_give_empty_results(index):
    for found in index.nearest([]), index.search([]), index.analogy([]), index.combine([]):
        assert found.words == [] and len(found.ids) == 0


def test_any_array_will_do_and_is_left_unchanged(index):
    expected = index.search(VECTORS[:6].astype(np.float32)).ids.tolist()
    frozen = VECTORS[:6].astype(np.float32)
    frozen.flags.writeable = False
    for queries in (
        VECTORS[:6],
        VECTORS[:6].tolist(),
        np.asfortranarray(frozen),
        frozen,
        frozen.repeat(2, 1)[:, ::2],
        frozen * 1e30,
        frozen * 1e-30,
    ):
        before = np.array(queries)
        assert index.search(queries).ids.tolist() == expected
        np.testing.assert_array_equal(queries, before)
    np.testing.assert_allclose(index.vector("w9"), VECTORS[9], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.search([[1] * 20, [np.nan] * 20]), "row 1 holds NaN"),
        (lambda index: index.search([[1] * 20, [0] * 20]), "row 1 is all zeros"),
        (lambda index: index.search([[1] * 20, [1] * 19]), "Row 1 .* 19 numbers"),
        (lambda index: index.search(np.ones((2, 21))), "21 numbers.*20 dimensions"),
        (lambda index: index.search(csr_matrix(VECTORS[:2])), "sparse"),
        (lambda index: index.search("w1"), "real numbers"),
        (lambda index: index.nearest([1]), "item 0"),
        (lambda index: index.nearest("w1", k=0), "k must"),
        (lambda index: index.nearest("w1", k=2.5), "k must"),
        (lambda index: index.nearest("w1", threads=0), "threads must"),
        (lambda index: index.nearest("w1", threshold=np.nan), "threshold must"),
        (lambda index: index.nearest("w1", engine="quick"), "engine must"),
        (lambda index: index.combine([["w1", "w2", "w3"]], [["w1", "w2", "w3"]]), "cancel"),
        (lambda index: index.most_similar([("w1", 0.1), ("w1", 0.2), ("w1", -0.3)]), "cancel"),
        (lambda index: index.search(np.full(20, 5e37), metric="dot"), "too large"),
        (
            lambda _: Index(list("abcd"), [[1, 0], [2, 0], [-1, 0], [0, 1]]).analogy(
                list("abc"), metric="dot"
            ),
            "cancel",
        ),
        (
            lambda _: Index(list("abcd"), [[1, 0], [1, 3**0.5], [1, -(3**0.5)], [0, 1]]).analogy(list("abc")),
            "cancel",
        ),
        (lambda index: index.analogy([("w1", "w2")]), r"list of \(a, b, c\)"),
        (lambda index: index.analogy([("w1", "w2", "w3")], method="3cosmul", metric="dot"), "cosines"),
        (lambda index: index.combine(["w1", "w2"]), "list of words"),
        (lambda index: index.combine([["w1"]], [["w1"]]), "cancel"),
        (lambda index: Index(["a", "b"], np.ones((3, 2))), "2 words but 3"),
        (lambda index: Index(["a", "a"], np.ones((2, 2))), "'a' occurs 2"),
        (lambda index: Index(["a", "b"], [[1, 1], [1, np.inf]]), "'b'"),
    ],
)
def test_bad_input_is_refused_with_its_place(index, call, message):
    with pytest.raises(ValueError, match=message) as error:
        call(index)
    assert isinstance(error.value, VecsearchError)


def test_a_misspelled_option_is_not_ignored(index):
    with pytest.raises(TypeError, match="treshold") as error:
        index.nearest("w1", treshold=0.5)
    assert isinstance(error.value, VecsearchError)


def test_key_to_index_can_be_copied_and_pickled_but_not_changed(index):
    rows = index.key_to_index
    assert (
        pickle.loads(pickle.dumps(rows))
        == copy.deepcopy(rows)
        == {word: row for row, word in enumerate(WORDS)}
    )
    rows.copy()["new"] = copy.copy(rows)["new"] = 1
    with pytest.raises(TypeError, match="copy"):
        rows["new"] = 1


def test_results_pickle_without_the_vocabulary(index):
    found = index.nearest("w1", k=2)
    saved = pickle.dumps(found)
    assert pickle.loads(saved).to_dict() == found.to_dict() and len(saved) < 1000


def test_memory_follows_the_results_and_not_the_queries():
    index = Index(WORDS[:64], np.random.default_rng(0).standard_normal((64, 512)))
    queries = np.broadcast_to(np.ones(512, np.float32), (200_000, 512))
    tracemalloc.start()
    found = index.search(queries, k=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.ids.shape == (200_000, 1) and peak < queries.nbytes / 3


def test_engines_batches_and_threads_agree_on_a_vocabulary_full_of_ties(vectors_folder):
    index = vecsearch.load(vectors_folder / "lg-cased.bin")
    words = index._embeddings.names.take(np.arange(0, len(index), 7001))
    found = index.nearest(words, engine="screen")
    assert (np.diff(found.scores) == 0).mean() > 0.2
    np.testing.assert_array_equal(index.nearest(words, engine="faiss", threads=1).ids, found.ids)
    np.testing.assert_array_equal([index.nearest(word).ids[0] for word in words], found.ids)


def test_equal_dot_products_are_in_the_vocabulary_s_order():
    found = vecsearch.load().nearest(["i", "the", "dog"], k=13_000, metric="dot")
    tied = np.diff(found.scores) == 0
    assert tied.any() and (np.diff(found.ids)[tied] > 0).all()


def test_the_words_cannot_be_changed_but_their_copies_can(index):
    for change in random.shuffle, lambda words: words.sort(), lambda words: words.append("x"):
        with pytest.raises(TypeError, match="copy"):
            change(index.words)
        change(copy.copy(index.words))
    assert index.words == WORDS


def test_integer_keys_are_keys_and_not_rows_also_after_saving(tmp_path):
    theirs = pytest.importorskip("gensim.models").KeyedVectors(20)
    theirs.add_vectors([2, 0, 1], VECTORS[:3].astype(np.float32))
    Index.from_gensim(theirs).save(tmp_path / "nodes.vecsearch")
    for ours in Index.from_gensim(theirs), vecsearch.load(tmp_path / "nodes.vecsearch"):
        assert ours.similarity(0, 1) == pytest.approx(UNIT[1] @ UNIT[2], abs=1e-6)


@pytest.mark.parametrize(("suffix", "library"), [("bz2", bz2), ("xz", lzma)])
def test_an_export_is_compressed_as_its_name_says(index, tmp_path, suffix, library):
    index.export(tmp_path / f"out.txt.{suffix}")
    assert library.decompress((tmp_path / f"out.txt.{suffix}").read_bytes()).startswith(b"600 20\nw0 ")
