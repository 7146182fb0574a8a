import logging
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from vecsearch import VecsearchError
from vecsearch.runtime import blas
from vecsearch.search import history
from vecsearch.search.engines import flat
from vecsearch.search.planner import search
from vecsearch.search.request import Formula, Queries, Selection
from vecsearch.search.screen.codes import COARSE, FINE, has_codes
from vecsearch.search.screen.instructions import instruction_path
from vecsearch.store.segment import Store


@pytest.fixture
def store():
    return Store.from_vectors(np.random.default_rng(0).standard_normal((60_000, 160), np.float32))


def test_small_jobs_never_import_numba():
    code = """
import sys, vecsearch
index = vecsearch.load()
assert index.nearest(["king", "paris", "dog"]).words[2][0] == "dogs"
assert index.analogy([("man", "king", "woman")], method="3cosmul").words == [["queen"]]
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_codes_are_built_for_a_second_query_and_not_for_the_first(store):
    if instruction_path() == "blas":
        pytest.skip("this processor uses no codes")
    query = Queries(store.unit[:1])
    first = search(store, query, Selection(), threads=2)
    assert not store.cache
    second = search(store, query, Selection(), threads=2)
    assert has_codes(store, COARSE) and not has_codes(store, FINE)
    np.testing.assert_array_equal(first.rows.values, second.rows.values)


def test_a_cache_of_the_wrong_size_is_rebuilt(store):
    queries = Queries(store.unit[:8])
    expected = search(store, queries, Selection(), "screen").rows.values
    for tag in store.cache:
        store.cache[tag] = np.zeros(1000, np.uint8)
    np.testing.assert_array_equal(search(store, queries, Selection(), "screen").rows.values, expected)


def test_defeated_codes_sit_out_and_are_then_tried_again(store):
    history.record_outcome(store, FINE, loss=6)
    verdicts = [history.holds_up(store, FINE) for _ in range(100)]
    assert not verdicts[0] and verdicts[-1] and history.holds_up(store, COARSE)


def test_progress_rises_to_the_number_of_queries(store):
    seen = []
    search(
        store, Queries(store.unit[:1500]), Selection(), threads=2, progress=lambda *step: seen.append(step)
    )
    assert len(seen) > 1 and seen == sorted(seen) and seen[-1] == (1500, 1500)


def test_a_search_leaves_the_thread_settings_as_it_found_them(store):
    before = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
    search(store, Queries(store.unit[:40]), Selection(), "faiss", threads=2)
    assert before.items() <= {(library["filepath"], library["num_threads"]) for library in threadpool_info()}


def test_faiss_refuses_a_formula_that_is_no_inner_product(store):
    queries = Queries.of_rows(store.unit, np.array([[0, 1, 2]]), np.float32([-1, 1, 1]), Formula.PRODUCT)
    with pytest.raises(VecsearchError, match="auto engine"):
        search(store, queries, Selection(), "faiss")


@pytest.mark.parametrize(("kernels", "warnings"), [("Prescott", 1), ("SkylakeX", 0)])
def test_a_misjudged_processor_is_reported_once_with_the_remedy(
    store, kernels, warnings, monkeypatch, caplog
):
    library = {
        "filepath": "faiss_cpu.libs/blas.so",
        "version": "0.3.15",
        "architecture": kernels,
    }
    monkeypatch.setattr(blas, "threadpool_info", lambda: [library])
    monkeypatch.setattr(blas, "CPU_FEATURES", {"AVX2": True, "AVX512_SKX": True})
    flat.warn_of_misjudged_blas.cache_clear()
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            search(store, Queries(store.unit[:30]), Selection(), "faiss")
    assert caplog.text.count("OPENBLAS_CORETYPE=SkylakeX") == warnings


def test_one_caller_s_filter_is_not_held_against_the_codes(store):
    late, queries = np.arange(len(store)) < 45_000, Queries(store.unit[:8])
    for selection in Selection(banned=late), Selection(None, -0.5):
        search(store, queries, selection, "screen")
        assert history.holds_up(store, FINE)
