"""Codes along the principal axes: when they are built, what they skip, and that nothing depends on their order."""

import gc
import time
import weakref

import numpy as np
import pytest
from search.reference import assert_exact, assert_same
from search.test_engines import analogies, every_way, forced, needs_codes, own_neighbours, search, staged

from vecsearch import VectorIndex
from vecsearch.search.engines.tiles import Tiles
from vecsearch.search.job import Job
from vecsearch.search.metrics import COSINE, METRICS
from vecsearch.search.request import Filter, Queries, Request
from vecsearch.search.screen import codes, order
from vecsearch.search.screen.arguments import CREDIT
from vecsearch.search.screen.direct_passes import DirectScreen
from vecsearch.search.screen.quantizing import LAST_REACH, reach_words
from vecsearch.store.segment import Segment

pytestmark = needs_codes


def embeddings(rows, width=384, seed=0):
    """Clusters in a space whose axes weaken quickly, turned at random."""
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((rows // 100, width), np.float32)[rng.integers(rows // 100, size=rows)]
    vectors += rng.standard_normal((rows, width), np.float32) * np.float32(0.6)
    turn = np.linalg.qr(rng.standard_normal((width, width)))[0] * np.exp(-np.arange(width) / 60)[:, None]
    return vectors @ turn.astype(np.float32)


VECTORS = embeddings(11_000)


def best_codes(segment, metric=COSINE):
    return codes.row_codes(segment, metric, True, 2)


@pytest.fixture(scope="module")
def turned():
    segment = Segment.from_vectors(VECTORS)
    best_codes(segment)
    return segment


def test_the_axes_are_orthogonal_and_the_first_stage_holds_most_of_a_row(turned):
    axes = best_codes(turned).axes
    assert len(axes.cuts) > 2 and axes.cuts[1] <= 144
    np.testing.assert_allclose(axes.mixer @ axes.mixer.T, np.eye(384), atol=1e-6)
    assert np.square(axes.turned(turned.floats)[:, : axes.cuts[1]]).sum(axis=1).mean() > 0.6


def test_rows_move_only_within_their_tier_and_lie_beside_their_like(turned):
    places = best_codes(turned).places[: len(turned)]
    for end in 4687, 9375, 11_000:
        assert end == min(order.tier_end(end), 11_000) and sorted(places[:end]) == list(range(end))
    rows = turned.floats
    assert np.vecdot(rows[places[1:]], rows[places[:-1]]).mean() > np.vecdot(rows[1:], rows[:-1]).mean() + 0.3


def test_most_rows_are_dropped_before_their_later_stages_are_read(turned):
    """Those stages are made to rule out nothing, so whatever survives was left by the first."""
    job = Job(turned, Request(Queries(turned.floats[:64]), None, floor=0.7).for_segment(turned))
    screen = DirectScreen(job)
    screen.lines[:, [LAST_REACH, *reach_words(screen.codes.axes.cuts)[1:]]] = 1e3
    one_pass, start, left = screen(job, None), 0, 0
    one_pass.found.counts[CREDIT] = 10**9
    while start < len(turned):
        start = one_pass.sift(start, len(turned), 0)[0]
        left += len(one_pass.take()[0])
    assert 64 * 16 < left < 64 * 11_000 / 8


def test_data_without_principal_axes_keeps_its_plain_codes():
    segment = Segment.from_vectors(np.random.default_rng(0).standard_normal((9000, 200)))
    plain = codes.row_codes(segment, COSINE, False, 2).words.tobytes()
    assert best_codes(segment).words.tobytes() == plain and list(segment.cache) == [codes.BEST]


@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_axes_that_a_faulty_library_gives_are_not_used(monkeypatch, factor):
    eigh, segment = np.linalg.eigh, Segment.from_vectors(VECTORS)
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: (None, eigh(matrix)[1] * factor))
    assert best_codes(segment).axes.cuts.tolist() == [0, 384]


def test_turned_codes_replace_plain_ones_once_the_searches_repay_them():
    segment, seen = Segment.from_vectors(VECTORS), []
    request = Request(Queries(segment.floats[:2000]))
    first = search(segment, request)
    plain = weakref.ref(segment.cache[codes.PLAIN])
    for _ in range(12):
        seen.append(list(segment.cache))
        assert_same(search(segment, request), first)
    assert seen[0] == [codes.PLAIN] and seen[-1] == [codes.BEST] and plain() is None
    assert segment.cache[codes.BEST].nbytes < 0.32 * segment.floats.nbytes


@pytest.mark.parametrize("stop", [1, 300, 4687, 4688, 9000, 10_999])
def test_a_stop_inside_a_tier(turned, stop):
    rng = np.random.default_rng(stop)
    for request in (
        own_neighbours(turned, rng, 40, 5),
        analogies(turned, rng, 40, 2),
        own_neighbours(turned, rng, 1, 5),
    ):
        before = rng.integers(11_000, size=len(request.queries)) if stop % 2 else None
        request = request._replace(
            filter=Filter(stop, rng.random(11_000) < 0.3, request.filter.excluded, before)
        )
        assert_same(search(turned, request, "screen"), forced(lambda job: Tiles, turned, request))


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_along_the_axes(metric):
    segment = Segment.from_vectors(VECTORS[:, :120] + 0.01, is_unit=metric == "cosine")
    request = own_neighbours(segment, np.random.default_rng(0), 9, 10)._replace(metric=METRICS[metric])
    assert_exact(every_way(segment, request), segment, request, 2e-5)


@pytest.mark.parametrize("count", [1, 2, 30, 700])
def test_any_number_of_threads_gives_the_same_bits(turned, count):
    request = own_neighbours(turned, np.random.default_rng(count), count, 10)
    expected = search(turned, request, "faiss")
    for threads in 1, 3, 16, 64:
        assert_same(search(turned, request, "screen", threads), expected)
        assert_same(forced(DirectScreen, turned, request, threads=threads, spreads=True), expected)


def test_a_saved_index_carries_the_axes_and_drops_codes_that_are_no_longer_read(tmp_path):
    index = VectorIndex(VECTORS)
    index._ledger.now().store.first.cache["codes7.1"] = np.zeros(64, np.uint8)
    index.save(tmp_path / "saved")
    loaded = VectorIndex.load(tmp_path / "saved")
    cache = loaded._ledger.now().store.first.cache
    assert list(cache) == [codes.BEST]
    saved = cache[codes.BEST]
    for queries in VECTORS[:1], VECTORS[:99]:
        found, expected = loaded.search(queries, engine="screen"), index.search(queries, engine="faiss")
        assert found.to_dict() == expected.to_dict()
    assert cache[codes.BEST] is saved


def test_rows_that_drift_are_found_like_any_other():
    index, drifted = VectorIndex(VECTORS), embeddings(1500, seed=1)
    best_codes(index._ledger.now().store.first)
    index.add(drifted)
    whole, queries = VectorIndex(np.vstack((VECTORS, drifted))), np.vstack((VECTORS[:20], drifted[:20]))
    for k in 1, 10, 150:
        assert index.search(queries, k).to_dict() == whole.search(queries, k, engine="faiss").to_dict()


def test_searching_leaves_nothing_that_keeps_an_index_alive():
    gc.disable()
    try:
        segment = staged(Segment.from_vectors(VECTORS[:, :64]))
        for count in 1, 1, 1, 2, 50, 50:
            for engine in "screen", "auto":
                search(segment, Request(Queries(segment.floats[:count].copy())), engine)
        alive, segment = weakref.ref(segment), None
        for _ in range(500):  # A thread of the pool may still be on its way out of a task.
            time.sleep(0.01 * (alive() is not None))
        assert alive() is None
    finally:
        gc.enable()
