"""The contract of every exact engine. test_instruction_paths.py runs this file again on each path."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from search.reference import KINDS, assert_exact, assert_same, make_vectors

from vecsearch.runtime.arrays import Ragged
from vecsearch.search.driver import Plan, execute
from vecsearch.search.engines.tiles import Exhaustive, Tiles
from vecsearch.search.job import all_products
from vecsearch.search.planner import ENGINES, search
from vecsearch.search.request import Formula, Queries, Selection
from vecsearch.search.rounding import ULP, scorer_error
from vecsearch.search.screen import instructions
from vecsearch.search.screen import passes as screen
from vecsearch.search.screen.codes import COARSE, FINE
from vecsearch.search.shortcuts import related_together
from vecsearch.store.segment import Store


def make_store(kind, rows, width, seed=0):
    rng = np.random.default_rng(seed)
    return Store.from_vectors(make_vectors(kind, rows, width, rng)), rng


def own_neighbours(store, rng, count):
    rows = rng.choice(np.flatnonzero(store.norms), count)
    return Queries(store.unit[rows]), Ragged.from_matrix(rows[:, None])


def analogies(store, rng, count, formula=Formula.SUM, words=12):
    rows = rng.choice(rng.choice(np.flatnonzero(store.norms), words), (count, 3))
    excluded = Ragged.from_matrix(rows)
    if formula in (Formula.SUM, Formula.PRODUCT):
        return Queries.of_rows(store.unit, rows, np.float32([-1, 1, 1]), formula), excluded
    spread = 0.3 if formula is Formula.DIRECTION else 5
    return Queries.of_rows(
        store.unit, rows[:, :2], spread * (rng.random((count, 2)) - (0, 0.5)), formula
    ), excluded


def forced(prepare, store, queries, selection, chunk=512, segment=1024, threads=2):
    return execute(
        Plan(prepare, chunk, chunk, segment, threads), store, queries, selection.for_store(store), None
    )


def every_way(store, queries, selection):
    """The result, after checking that every engine gives it to the bit."""
    linear = queries.formula is Formula.SUM
    hits = forced(lambda job: Exhaustive, store, queries, selection, threads=1)
    for engine in ENGINES if linear else ("auto", "screen"):
        assert_same(search(store, queries, selection, engine, threads=2), hits)
    if linear:
        assert_same(forced(lambda job: Tiles, store, queries, selection), hits)
        for bits in FINE, COARSE:
            assert_same(
                forced(lambda job, b=bits: screen.Screen(job, False, b), store, queries, selection), hits
            )
    if queries.fit_table:
        assert_same(
            forced(lambda job: screen.Screen(job, True), store, queries, selection, chunk=24, threads=3), hits
        )
    return hits


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "width"), [(3000, 25), (1500, 301), (7, 300), (257, 4)])
def test_neighbours_and_analogies_match_float64(kind, rows, width):
    store, rng = make_store(kind, rows, width)
    for make, k in (own_neighbours, 10), (analogies, 1):
        queries, excluded = make(store, rng, 37)
        selection = Selection(k, excluded=excluded)
        assert_exact(every_way(store, queries, selection), store, queries, selection)


@pytest.mark.parametrize("formula", [Formula.PRODUCT, Formula.DIRECTION, Formula.LOGISTIC])
@pytest.mark.parametrize("kind", KINDS)
def test_other_formulas_match_float64(formula, kind):
    store, rng = make_store(kind, 2000, 50)
    queries, excluded = analogies(store, rng, 60, formula)
    selection = Selection(3, excluded=excluded)
    hits = every_way(store, queries, selection)
    if kind in ("random", "clustered", "signs", "zeros"):  # Elsewhere the formulas divide by rounding errors.
        assert_exact(hits, store, queries, selection, tolerance=2e-5)


@settings(max_examples=120)
@given(
    kind=st.sampled_from(KINDS),
    rows=st.integers(1, 1200),
    width=st.integers(1, 70),
    count=st.integers(1, 20),
    k=st.none() | st.integers(1, 12) | st.integers(1, 1500),
    floor=st.none() | st.floats(-1, 1, width=32),
    stop=st.none() | st.integers(1, 1300),
    share_banned=st.sampled_from([None, 0.1, 0.99]),
    by_dot=st.booleans(),
    make=st.sampled_from([own_neighbours, analogies]),
)
def test_any_selection(kind, rows, width, count, k, floor, stop, share_banned, by_dot, make):
    store, rng = make_store(kind, rows, width, seed=rows)
    queries, excluded = make(store, rng, count)
    banned = None if share_banned is None else rng.random(rows) < share_banned
    selection = Selection(k, floor, stop, banned, excluded, by_dot)
    assert_exact(every_way(store, queries, selection), store, queries, selection, tolerance=2e-5)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("bits", [FINE, COARSE])
@pytest.mark.parametrize("width", [1, 9, 12, 25, 100, 301, 1024, 13000])
def test_estimates_lie_within_their_margins(width, bits, paired, monkeypatch):
    monkeypatch.setattr(instructions, "has_spare_adders", lambda: paired)
    rng = np.random.default_rng(width)
    store = Store.from_vectors(np.vstack([make_vectors(kind, 32, width, rng) for kind in KINDS[:8]]))
    queries, passes = Queries(store.unit[::16].copy()), []

    def prepare(job):
        return lambda job, finalists: (
            passes.append(screen.Screen(job, False, bits)(job, finalists)) or passes[0]
        )

    forced(prepare, store, queries, Selection(1), threads=1)
    work, errors = passes[0].work, passes[0].screen.asked.codes.errors
    margins = work.block[1] + work.block[2] * errors[:, None]
    truth = queries.basis.astype(np.float64) @ store.unit.T.astype(np.float64)
    assert (np.abs(work.table[:16, :256] - truth) <= margins).all()
    assert np.median(margins) < (0.05 if bits == FINE else 0.2)


@pytest.mark.parametrize("kind", ["duplicates", "near_ties", "rising"])
def test_full_survivor_arrays_and_a_defeated_screen_lose_nothing(kind):
    store, rng = make_store(kind, 20_000, 16)
    if kind == "duplicates":
        store = store.take(np.arange(20_000) % 3)
    for make in own_neighbours, analogies:
        queries, excluded = make(store, rng, 150)
        selection = Selection(5, excluded=excluded)
        hits = forced(
            lambda job, m=make: screen.Screen(job, m is analogies), store, queries, selection, segment=8192
        )
        assert_exact(hits, store, queries, selection)
        assert_same(hits, search(store, queries, selection, "faiss", threads=2))


def test_the_screen_rules_out_nearly_every_row(monkeypatch):
    store, rng = make_store("random", 30_000, 64)
    queries, excluded = own_neighbours(store, rng, 50)
    scored, score = [], screen.Job.score
    monkeypatch.setattr(
        screen.Job, "score", lambda job, q, rows: scored.append(len(rows)) or score(job, q, rows)
    )
    search(store, queries, Selection(10, excluded=excluded), "screen")
    assert 10 * 50 <= sum(scored) < 60 * 50


def test_ties_go_to_the_earlier_row():
    store = Store.from_vectors(np.tile([[1.0, 2, 3], [3, -2, 1]], (900, 1)))
    hits = every_way(store, Queries(store.unit[:2].copy()), Selection(4))
    assert hits.rows.values.tolist() == [0, 2, 4, 6, 1, 3, 5, 7]


def test_a_query_alone_has_the_bits_that_it_has_in_a_batch():
    store, rng = make_store("clustered", 4000, 77)
    queries, _ = analogies(store, rng, 700)
    batch = search(store, queries, Selection(5), "screen", threads=2)
    for query in range(0, 700, 53):
        alone = search(store, queries.part(query, query + 1), Selection(5))
        np.testing.assert_array_equal(alone.rows.values, batch.rows.values.reshape(-1, 5)[query])
        np.testing.assert_array_equal(alone.scores, batch.scores.reshape(-1, 5)[query])


def test_a_sum_that_cancels_has_no_neighbours():
    store, _ = make_store("random", 600, 8)
    queries = Queries.of_rows(store.unit, np.array([[0, 0], [0, 1]] * 4), np.float32([1, -1]))
    assert every_way(store, queries, Selection(2)).rows.lengths.tolist() == [0, 2] * 4


def test_surplus_copies_are_banned_without_changing_any_result():
    store, rng = make_store("random", 3, 40)
    store = store.take(rng.integers(3, size=9000))
    queries, excluded = own_neighbours(store, rng, 64)
    selection = Selection(7, excluded=excluded)
    before = forced(lambda job: Exhaustive, store, queries, selection)
    assert_same(forced(lambda job: Tiles, store, queries, selection, segment=9000), before)
    assert "earlier_copies" in vars(store)
    assert_same(every_way(store, queries, selection), before)
    late = Selection(7, banned=np.arange(9000) < 5000, excluded=excluded)
    assert_exact(every_way(store, queries, late), store, queries, late)


@pytest.mark.parametrize("noise", [1e-1, 2e-2, 3e-3, 1e-4])
def test_one_tight_cluster(noise):
    rng = np.random.default_rng(1)
    store = Store.from_vectors(rng.standard_normal(300) + noise * rng.standard_normal((14_000, 300)))
    queries, excluded = own_neighbours(store, rng, 64)
    selection = Selection(5, excluded=excluded)
    hits = forced(lambda job: Tiles, store, queries, selection, segment=14_000, threads=1)
    assert_same(hits, every_way(store, queries, selection))
    assert_exact(hits, store, queries, selection)


@pytest.mark.parametrize("width", [1, 3, 17, 100, 300, 1000, 4099])
def test_the_scorer_stays_within_its_stated_error(width):
    rng = np.random.default_rng(width)
    # One large term among many that each round the same way is the worst case for a running sum.
    worst = np.where(np.eye(width)[:64] > 0, 1, np.sqrt(0.99 * ULP))
    unit = Store.from_vectors(np.vstack([worst, np.ones((1, width)), rng.random((64, width))])).unit
    error = np.abs(all_products(unit, unit) - unit.astype(np.float64) @ unit.astype(np.float64).T).max()
    assert error <= scorer_error(width)


@pytest.mark.parametrize("kind", ["clustered", "duplicates", "zeros", "misleading"])
@pytest.mark.parametrize("make", [own_neighbours, analogies])
def test_a_large_k_is_exact_whatever_the_sample_suggests(kind, make):
    store, rng = make_store(kind, 8000, 12)
    if kind == "misleading":  # Half the queries have their best rows exactly where the sample looks.
        vectors = store.unit.copy()
        vectors[:1280:32] = vectors[0] + 0.01 * rng.standard_normal((40, 12))
        store = Store.from_vectors(vectors)
    queries, excluded = make(store, rng, 30)
    if kind == "misleading":
        queries.basis[::2] = store.unit[0]
    for banned in None, rng.random(8000) < 0.2:
        selection = Selection(100, stop=7990, banned=banned, excluded=excluded)
        assert_exact(every_way(store, queries, selection), store, queries, selection)


def test_shuffled_sections_are_regrouped_and_answered_in_their_own_order():
    store, rng = make_store("clustered", 700, 12)
    sections = rng.integers(6, size=5000)
    rows = 100 * sections[:, None] + rng.integers(30, size=(5000, 3))
    queries = Queries.of_rows(store.unit, rows, np.float32([-1, 1, 1]))
    assert np.count_nonzero(np.diff(sections[related_together(queries)])) == 5
    selection = Selection(2, excluded=Ragged.from_matrix(rows))
    hits = search(store, queries, selection, "screen", threads=2)
    assert_same(hits, search(store, queries, selection, "faiss"))
    assert_exact(hits, store, queries, selection)


def test_an_idle_thread_takes_rows_from_a_chunk_that_is_behind():
    store, rng = make_store("clustered", 6000, 20)
    queries, excluded = own_neighbours(store, rng, 24)
    selection, stalled, helped = Selection(6, excluded=excluded), threading.Event(), threading.Event()

    def prepare(job):
        make, passes = screen.Screen(job, False), []

        def start(job, finalists):
            if len(job) == 16:  # The first of the two chunks waits for help, and the other for that.
                passes.append(finalists)
                (stalled if len(passes) == 1 else helped).set()
            assert (helped if len(job) == 16 else stalled).wait(30)
            return make(job, finalists)

        return start

    hits = execute(Plan(prepare, 16, 8, 256, 2), store, queries, selection.for_store(store), None)
    assert_same(hits, search(store, queries, selection, "faiss"))
