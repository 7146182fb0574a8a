import copy
import pickle
import subprocess
import sys

import faiss
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from numpy.testing import assert_allclose, assert_array_equal

from vecsearch import VecsearchError, adapters

NAMES = ["IndexFlatIP", "IndexFlatL2"]
seeds = st.integers(0, 2**16)
labels = st.lists(st.integers(-2, 40), max_size=12).map(lambda some: np.array(some, np.int64))
selectors = st.one_of(
    labels.map(faiss.IDSelectorBatch),
    labels.map(lambda some: faiss.IDSelectorNot(faiss.IDSelectorBatch(some))),
    st.integers(0, 30).map(lambda stop: faiss.IDSelectorRange(0, stop)),
    st.binary(min_size=1, max_size=6).map(
        lambda bits: faiss.IDSelectorBitmap(np.array(list(bits), np.uint8))
    ),
)


def same(ours, theirs):
    assert_array_equal(ours, theirs, strict=True)


class BesideFaiss(RuleBasedStateMachine):
    """Small whole numbers, whose scores are exact and often tie."""

    @initialize(name=st.sampled_from(NAMES), d=st.integers(1, 5))
    def start(self, name, d):
        self.ours, self.theirs = getattr(adapters, name)(d), getattr(faiss, name)(d)

    def vectors(self, seed, count):
        return np.random.default_rng(seed).integers(-3, 4, (count, self.theirs.d)).astype(np.float32)

    @rule(seed=seeds, count=st.sampled_from([0, 1, 7, 30, 300]), dtype=st.sampled_from(["f4", "f8", "i1"]))
    def add(self, seed, count, dtype):
        for index in self.ours, self.theirs:
            assert index.train(self.vectors(seed, count)) is None
            assert index.add(self.vectors(seed, count).astype(dtype)) is None

    @rule(chosen=labels | selectors)
    def remove(self, chosen):
        assert self.ours.remove_ids(chosen) == self.theirs.remove_ids(chosen)

    @precondition(lambda self: self.theirs.ntotal > 300)
    @rule()
    def reset(self):
        self.ours.reset()
        self.theirs.reset()

    @rule(clone=st.sampled_from([copy.copy, copy.deepcopy, lambda index: pickle.loads(pickle.dumps(index))]))
    def go_on_with_a_copy(self, clone):
        old, self.ours = self.ours, clone(self.ours)
        old.add(self.vectors(0, 1))

    @rule(seed=seeds, count=st.integers(0, 4), k=st.sampled_from([1, 3, 50]), selector=st.none() | selectors)
    def search(self, seed, count, k, selector):
        queries, params = self.vectors(seed, count), selector and faiss.SearchParameters(sel=selector)
        scores, found = self.ours.search(queries, k, params=params)
        same(scores, self.theirs.search(queries, k, params=params)[0])
        every = self.theirs.search(queries, max(k, self.theirs.ntotal), params=params)
        sign = 1 if self.theirs.metric_type == faiss.METRIC_L2 else -1
        same(found, np.take_along_axis(every[1], np.lexsort((every[1], sign * every[0]))[:, :k], 1))
        same(self.ours.assign(queries, k), self.ours.search(queries, k)[1])

    @rule(
        seed=seeds,
        count=st.integers(1, 4),
        thresh=st.integers(-3, 12) | st.sampled_from([0.5, 1 + 1e-12, np.inf, -np.inf]),
        selector=st.none() | selectors,
    )
    def range_search(self, seed, count, thresh, selector):
        queries, params = self.vectors(seed, count), selector and faiss.SearchParameters(sel=selector)
        results = (index.range_search(queries, thresh, params=params) for index in (self.ours, self.theirs))
        for ours, theirs in zip(*results, strict=True):
            same(ours, theirs)

    @precondition(lambda self: self.theirs.ntotal)
    @rule(keys=labels, seed=seeds)
    def reconstruct(self, keys, seed):
        keys, key = keys % self.theirs.ntotal, seed % self.theirs.ntotal
        same(self.ours.reconstruct_batch(keys), self.theirs.reconstruct_batch(keys))
        same(self.ours.reconstruct(key), self.theirs.reconstruct(key))
        same(self.ours.reconstruct_n(key), self.theirs.reconstruct_n(key))
        same(self.ours.reconstruct_n(key // 2, key // 3), self.theirs.reconstruct_n(key // 2, key // 3))

    @invariant()
    def the_attributes_agree(self):
        for name in "ntotal", "d", "is_trained", "metric_type":
            assert getattr(self.ours, name) == getattr(self.theirs, name)

    def teardown(self):
        if hasattr(self, "ours"):
            same(self.ours.reconstruct_n(), self.theirs.reconstruct_n())


TestBesideFaiss = BesideFaiss.TestCase
TestBesideFaiss.settings = settings(max_examples=80, stateful_step_count=25)


@pytest.mark.parametrize("name", NAMES)
def test_real_numbers_give_faisss_neighbours(name):
    vectors, queries = np.split(np.random.default_rng(0).normal(size=(2040, 32)).astype(np.float32), [2000])
    ours, theirs = getattr(adapters, name)(32, threads=1), getattr(faiss, name)(32)
    for index in ours, theirs:
        index.add(vectors)
        index.remove_ids(faiss.IDSelectorRange(100, 300))
    (scores, found), expected = ours.search(queries, 5), theirs.search(queries, 5)
    same(found, expected[1])
    assert_allclose(scores, expected[0], rtol=1e-5)
    same(ours.reconstruct_n(), theirs.reconstruct_n())


def test_results_go_into_the_callers_arrays():
    index, vectors = adapters.IndexFlatL2(2), np.array([[0, 0], [3, 4]], np.float32)
    index.add(vectors)
    scores, found, out = np.empty((1, 3), np.float32), np.empty((1, 3), np.int64), np.empty_like(vectors)
    result = index.search(vectors[1:], 3, D=scores, I=found)
    assert result[0] is scores and scores.tolist() == [[0, 25, np.finfo(np.float32).max]]
    assert result[1] is found and found.tolist() == [[1, 0, -1]]
    assert index.assign(vectors[:1], 3, found) is found and found.tolist() == [[0, 1, -1]]
    assert index.reconstruct_n(0, 2, out) is out and out.tolist() == [[0, 0], [3, 4]]
    index.reconstruct(1, out[0])
    assert out.tolist() == [[3, 4], [3, 4]]


def test_a_range_past_the_end_selects_nothing():
    index = adapters.IndexFlatIP(1)
    index.add(np.ones((3, 1)))
    params = faiss.SearchParameters(sel=faiss.IDSelectorRange(10, 20))
    assert index.search(np.ones((1, 1)), 2, params=params)[1].tolist() == [[-1, -1]]


ROWS = np.ones((4, 2), np.float32)
MISTAKES = {
    "add a wrong width": (lambda index: index.add(ROWS.T), AssertionError),
    "train on a wrong width": (lambda index: index.train(ROWS.T), AssertionError),
    "search a wrong width": (lambda index: index.search(ROWS.T, 1), AssertionError),
    "range of a wrong width": (lambda index: index.range_search(ROWS.T, 1), AssertionError),
    "no matrix": (lambda index: index.search(ROWS[0], 1), ValueError),
    "k of 0": (lambda index: index.search(ROWS, 0), AssertionError),
    "a wrong D": (lambda index: index.search(ROWS, 1, D=ROWS.copy()), AssertionError),
    "a label past the end": (lambda index: index.reconstruct(4), RuntimeError),
    "the padding label": (lambda index: index.reconstruct(-1), RuntimeError),
    "a run past the end": (lambda index: index.reconstruct_n(3, 2), RuntimeError),
    "a start past the end": (lambda index: index.reconstruct_n(5), ValueError),
    "a batch past the end": (lambda index: index.reconstruct_batch([0, 9]), RuntimeError),
    "ids of one's own": (lambda index: index.add_with_ids(ROWS, np.arange(4)), RuntimeError),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_errors_are_ours_and_faisss(mistake):
    call, kind = MISTAKES[mistake]
    for index in faiss.IndexFlatL2(2), adapters.IndexFlatL2(2):
        index.add(ROWS)
        with pytest.raises(kind) as caught:
            call(index)
    assert isinstance(caught.value, VecsearchError) and index.ntotal == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.add(ROWS * np.nan), "NaN"),
        (lambda index: index.search(ROWS * np.nan, 1), "NaN"),
        (lambda index: index.search(ROWS, None), "k must"),
        (lambda index: index.search(ROWS, 1, params=faiss.IDSelectorAll()), "SearchParameters"),
        (lambda index: index.range_search(ROWS, np.nan), "thresh must"),
        (lambda index: index.remove_ids(["a"]), "integers"),
        (lambda index: index.remove_ids(np.ones(4, np.bool_)), "integers"),
        (lambda index: index.reconstruct_n(0, 10**15), "label 4"),
    ],
)
def test_other_mistakes_are_named(call, message):
    index = adapters.IndexFlatIP(2)
    index.add(ROWS)
    with pytest.raises(VecsearchError, match=message):
        call(index)


def test_scikit_learn_is_not_imported():
    code = "import sys; from vecsearch.adapters import IndexFlatIP, IndexFlatL2; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
