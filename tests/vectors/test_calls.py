"""What a `VectorIndex` takes and gives: input, metrics, filters and whole-index jobs."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from vecsearch import InputError, UnknownIdError, VecsearchError, VectorIndex
from vecsearch.index import found
from vecsearch.search.engines import ENGINES
from vecsearch.search.job import Job
from vecsearch.store.ids import Numbers

METRICS = ("cosine", "dot", "l2")
SMALL = np.array([[1, 0, 1], [0, 1, 1], [1, 1, 1], [0, 0, 1]])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


class OnlyArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        if self.array is None:
            raise TypeError("it is on another device")
        return self.array


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def arrow(fixed=False, chunked=False):
    pa = pytest.importorskip("pyarrow")
    column = pa.array(SMALL.tolist(), pa.list_(pa.float32(), 3 if fixed else -1))
    return pa.chunked_array([column[:1], column[1:]]) if chunked else column


FORMS = {
    **{
        kind: lambda kind=kind: SMALL.astype(kind)
        for kind in ["?", "i1", "u1", "u8", "i8", "f2", "f4", ">f4", "f8", "g", "O"]
    },
    "columns first": lambda: np.asfortranarray(SMALL, np.float32),
    "strided": lambda: SMALL.astype(np.float32).repeat(2, axis=1)[:, ::2],
    "lists": SMALL.tolist,
    "tuple of arrays": lambda: tuple(SMALL),
    "pandas column": lambda: pd.Series(list(SMALL), index=[9, 8, 7, 6]),
    "pandas table": lambda: pd.DataFrame(SMALL).convert_dtypes(),
    "pandas Arrow column": lambda: pd.Series(pd.arrays.ArrowExtensionArray(arrow())),
    "Arrow lists": arrow,
    "Arrow fixed lists in chunks": lambda: arrow(fixed=True, chunked=True),
    "__array__": lambda: OnlyArray(SMALL),
    "DLPack": lambda: OnlyDLPack(SMALL.astype(np.float32)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_matrix_serves_as_vectors_and_as_queries(form):
    for metric in METRICS:
        index = VectorIndex(FORMS[form](), metric)
        assert index.add(FORMS[form]()).tolist() == [4, 5, 6, 7]
        clean = VectorIndex(np.vstack((SMALL, SMALL)).astype(np.float32), metric)
        assert index.search(FORMS[form]()).to_dict() == clean.search(SMALL.astype(np.float32)).to_dict()
        np.testing.assert_allclose(index.vector(range(4)), SMALL, rtol=1e-6)


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([[1, 2], [3]], "Row 1 of the vectors has 1 numbers, not 2"),
        (pd.Series([[1, 2], None]), "Row 1 of the vectors has 0 numbers"),
        ([[1, None]], "NaN"),
        ([[1, 10**400]], "matrix of numbers"),
        ([[1j, 2]], "real numbers"),
        ([["1", "2"]], "real numbers"),
        (np.ones((2, 2, 2)), r"\(2, 2, 2\)"),
        (np.ones((2, 0)), "0 dimensions"),
        (None, "matrix"),
        (OnlyArray(None), "another device"),
        (OnlyDLPack(np.ones((2, 2), ">f4")), "cannot be read"),
    ],
)
def test_what_is_no_matrix_of_real_numbers_is_refused(vectors, message):
    with pytest.raises(InputError, match=message):
        VectorIndex(vectors)


@pytest.mark.parametrize(
    ("ids", "odd"),
    [([1, "2"], "'2'"), (["1", 2], "2"), ([1, 2**63], str(2**63)), ([1, True], "True"), ([1.0, 2], "1.0")],
)
def test_a_refusal_of_ids_names_the_odd_one(ids, odd):
    with pytest.raises(InputError, match=f"there is {odd} among"):
        VectorIndex(SMALL[:2], ids=ids)


@pytest.mark.parametrize("ids", [[3, 2, 1, 0], ["3", "2", "1", "0"]], ids=["integers", "strings"])
@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Index, pd.Categorical, iter])
def test_ids_come_back_as_given_and_are_never_rows(ids, form):
    index = VectorIndex(SMALL, "l2", form(ids))
    assert index.search(SMALL, 1).to_dict()["ids"] == [[one] for one in ids]
    assert index.vector(ids[0]).tolist() == SMALL[0].tolist()
    assert [one in index for one in (3, "3", 3.0, True, 2**70, None)] == [3 in ids, "3" in ids] + [False] * 4


def test_the_index_keeps_its_own_copy():
    vectors, ids = SMALL.astype(np.float32), np.arange(4)
    index = VectorIndex(metric="dot")
    returned = index.add(vectors, ids)
    vectors[:] = ids[:] = returned[:] = index.vector(0)[:] = 9
    assert index.ids.tolist() == [0, 1, 2, 3] and (index.vector(index.ids) == SMALL).all()


def test_a_matrix_with_no_rows_sets_the_width():
    index = VectorIndex(np.empty((0, 5)))
    assert index.dimensions == 5 and index.vector([]).shape == (0, 5)
    assert index.search(np.ones((2, 5))).ids.shape == (2, 0)
    for call in index.add, index.search:
        with pytest.raises(InputError, match="3 numbers, but the index has 5"):
            call(SMALL)


def test_a_zero_vector_is_ordinary_except_under_the_cosine():
    vectors = [[-1, 0], [0, 0], [3, 4]]
    assert VectorIndex(vectors, "l2").search([0, 0]).to_dict() == {"ids": [[1, 0, 2]], "scores": [[0, 1, 5]]}
    assert VectorIndex(vectors, "dot").search([1, 0]).to_dict() == {
        "ids": [[2, 1, 0]],
        "scores": [[3, 0, -1]],
    }
    assert VectorIndex(vectors).nearest([0, 1]).to_dict()["ids"] == [[2], []]
    with pytest.raises(InputError, match="all zeros"):
        VectorIndex(vectors).search([0, 0])


def test_cosines_that_round_to_the_threshold_tie():
    result = VectorIndex([[-2e-7, 1], [-1e-7, 1], [0, 1], [1, 0]]).search([1, 0], threshold=0)
    assert result.to_dict() == {"ids": [[3, 0, 1, 2]], "scores": [[1, 0, 0, 0]]}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("offset", [0, 1000])
def test_distances_are_right_anywhere_and_0_for_identical_vectors(engine, offset):
    vectors = normal(3000, 48) + offset
    queries = np.vstack((vectors[:20], normal(20, 48, seed=1) + offset))
    index = VectorIndex(vectors[:2900], "l2")
    index.add(vectors[2900:])
    truth = np.linalg.norm(queries[:, None].astype(np.float64) - vectors, axis=2)
    result = index.search(queries, engine=engine)
    assert (result.ids == truth.argsort(axis=1)[:, :10]).all() and not result.scores[:20, 0].any()
    np.testing.assert_allclose(result.scores, np.sort(truth)[:, :10], rtol=1e-6)
    assert index.search(queries[:20], threshold=0, engine=engine).ids.tolist() == [[n] for n in range(20)]


def test_far_from_the_origin_the_screen_still_rules_out_nearly_every_row(monkeypatch):
    scored, score = [], Job.score
    monkeypatch.setattr(Job, "score", lambda job, q, rows: scored.append(len(rows)) or score(job, q, rows))
    VectorIndex(normal(20_000, 64) + 1000, "l2").search(normal(64, 64, seed=1) + 1000, engine="screen")
    assert 64 * 10 <= sum(scored) < 64 * 20_000 / 100


def test_hard_negatives_are_one_call():
    vectors, queries = normal(500, 8), normal(30, 8, seed=1)
    order = (-queries.astype(np.float64) @ vectors.T).argsort(axis=1) + 1000
    index = VectorIndex(vectors, "dot", range(1000, 1500))
    assert (index.search(queries, 5, exclude=order[:, :3]).ids == order[:, 3:8]).all()
    assert (index.search(queries, 5, candidates=order[:, ::-2]).ids == order[:, 1:11:2]).all()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"candidates": [9]}, UnknownIdError),
        ({"candidates": [[0], [9]]}, UnknownIdError),
        ({"exclude": ["0"]}, UnknownIdError),
        ({"candidates": [True, False]}, InputError),
        ({"candidates": [[0], [1], [2]]}, InputError),
        ({"exclude": [[0], 1]}, InputError),
        ({"exclude": 0.5}, InputError),
        ({"metric": "dot"}, TypeError),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(options, error):
    with pytest.raises(error) as raised:
        VectorIndex(SMALL).search(SMALL[:2], **options)
    assert isinstance(raised.value, VecsearchError)


def test_a_subset_follows_its_ids_through_changes():
    index = VectorIndex(SMALL, "l2")
    subset = index.subset([True, True, False, True])
    index.remove([0, 1])
    index.add(SMALL[:2], [0, 7])
    assert index.search(SMALL[0], candidates=subset).ids.tolist() == [[0, 3]]
    index.remove(subset)
    assert index.ids.tolist() == [2, 7]


def test_after_a_small_change_a_subset_is_not_looked_up_again(monkeypatch):
    index = VectorIndex(normal(5000, 4))
    half, asked, rows = index.subset(range(0, 5000, 2)), [], Numbers.rows
    index.search(np.ones(4), candidates=half)
    monkeypatch.setattr(Numbers, "rows", lambda keys, ids: asked.append(len(ids)) or rows(keys, ids))
    index.remove(0)
    index.add(np.ones(4), 0)
    assert index.search(np.ones(4), 1, candidates=half).ids.tolist() == [[0]] and sum(asked) < 20


def test_whole_index_jobs_take_memory_that_follows_the_result():
    vectors = normal(12_000, 24)
    vectors[-50:] = vectors[:50]
    index = VectorIndex(vectors, threads=1)
    index.knn_graph(5), index.duplicates(0.99)  # Kernels and codes are made once.
    tracemalloc.start()
    graph, pairs = index.knn_graph(5), index.duplicates(0.99)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert graph.nnz == 60_000 and np.array(pairs.groups).tolist() == [[n, 11_950 + n] for n in range(50)]
    assert peak < 12_000**2 * 4 / 20


def test_too_many_pairs_are_refused_and_k_keeps_the_groups(monkeypatch):
    monkeypatch.setattr(found, "MAX_PAIRS", 1000)
    index = VectorIndex(np.ones((300, 3)), "l2")
    with pytest.raises(InputError, match="k=1"):
        index.duplicates(0)
    with pytest.raises(InputError, match="needs a threshold"):
        index.duplicates()
    assert index.duplicates(0, k=1).to_dict()["groups"] == [list(range(300))]


def test_a_querys_own_candidates_may_be_late_copies():
    index = VectorIndex(np.ones((5, 3)), "l2")
    index.duplicates(0, k=1)
    assert index.search(np.ones((2, 3)), 1, candidates=[[3], [4]]).ids.tolist() == [[3], [4]]


@pytest.mark.parametrize(("metric", "score"), [("l2", 1.8e18), ("dot", -8.1e35)])
def test_a_vector_that_no_search_could_score_is_refused_when_it_is_added(metric, score):
    index = VectorIndex([[9e17, 0]], metric)
    with pytest.raises(InputError, match=r"2 \(row 1\) is too large"):
        index.add([[1, 1], [1e20, 0]])
    assert len(index) == 1
    assert index.search([[-9e17, 0]], 1).scores[0, 0] == pytest.approx(score)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_unpacking_a_result_as_faiss_users_do_names_the_adapter(count):
    result = VectorIndex(SMALL).search(SMALL[:count], 2)
    with pytest.raises(TypeError, match=r"adapters\.IndexFlatIP") as raised:
        _, _ = result
    assert isinstance(raised.value, VecsearchError)
    with pytest.raises(TypeError, match=r"adapters\.IndexFlatIP"):
        result[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.search(SMALL[:2], exclude={0: [2], 1: [3]}), "cannot be a dict"),
        (lambda index: index.search(SMALL[:2], candidates={0: [2], 1: [3]}), "cannot be a dict"),
        (lambda index: index.search(SMALL[:2], exclude=[[1], None]), "None for query 1"),
        (lambda index: index.search(SMALL[:2], exclude=["0"]), "its ids are integers"),
        (lambda index: index.add(SMALL[:2], ids={10, 11}), "which a set does not keep"),
        (lambda index: index.search("red shoe"), "not text"),
    ],
)
def test_a_likely_mistake_is_named(call, message):
    with pytest.raises(VecsearchError, match=message):
        call(VectorIndex(SMALL))
