"""The inverted lists' parts against plain NumPy. test_instruction_paths.py runs this file again on each path."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from search.test_engines import needs_codes

from vecsearch.runtime.arrays import Ragged
from vecsearch.search.approximate import clusters, lists
from vecsearch.search.approximate.breadths import Look, setting_for
from vecsearch.search.approximate.tuning import Sample
from vecsearch.search.job import Job
from vecsearch.search.metrics import METRICS
from vecsearch.search.ranking import rank
from vecsearch.search.request import Filter, Queries, Request
from vecsearch.store.segment import Segment


def scores_of(metric, queries, rows):
    queries, rows = np.float64(queries), np.float64(rows)
    squares = (queries**2).sum(axis=1)[:, None] + (rows**2).sum(axis=1)
    return 2 * queries @ rows.T - squares if metric == "l2" else queries @ rows.T


@needs_codes
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    metric=st.sampled_from(list(METRICS)),
    rows=st.integers(300, 2500),
    width=st.integers(3, 90),
    count=st.integers(1, 70),
    clusters_=st.integers(1, 300),
    k=st.integers(1, 20),
    breadth=st.integers(1, 40),
    coarse=st.booleans(),
    threads=st.integers(1, 3),
)
@example(metric="l2", rows=5000, width=8, count=150, clusters_=2, k=3, breadth=2, coarse=False, threads=2)
def test_a_visit_finds_the_best_rows_of_the_nearest_lists(
    metric, rows, width, count, clusters_, k, breadth, coarse, threads
):
    from vecsearch.search.approximate import visits

    random, is_unit = np.random.default_rng(rows), metric == "cosine"
    vectors = random.standard_normal((rows + count, width)) * random.uniform(0.5, 2, (rows + count, 1))
    vectors[5:9], vectors[20] = vectors[4], 0
    segment, asking = (Segment.from_vectors(part, is_unit=is_unit) for part in np.split(vectors, [rows]))
    means = segment.rows(np.arange(-clusters_, 0) + rows) * np.float32(0.5)
    index = lists.Lists(
        segment, METRICS[metric], lists._image(means, clusters.homes_of(segment, means, 1), rows)
    )
    banned, excluded = random.random(rows) < 0.2, random.integers(rows, size=(count, 30))
    allowed = Filter(rows - 7, banned, Ragged.from_matrix(excluded))
    job = Job(
        segment, Request(Queries(asking.floats), k, allowed, METRICS[metric]).for_segment(segment), threads
    )
    rule = visits.Rule(1.0, 1.0, 1e6, 1e6, -1e30, np.log(breadth + 0.5), 0.0, 0.0, 0.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(visits, "_DEVIATIONS", 100)  # The margins are then true bounds.
        visitor = visits.Visitor(job, index.layout(segment, 1), coarse, rule)
    pairs = visitor.survivors(job, threads)
    assert len(set(zip(*pairs, strict=True))) == len(pairs[0])
    hits = rank([(*pairs, job.score(*pairs))], count, k)

    scores, closeness = (
        scores_of(metric, asking.floats, segment.floats),
        scores_of(metric, asking.floats, means),
    )
    for query in np.flatnonzero(job.floor < np.inf):
        visited = visitor.rating.distances[query, :clusters_] < visitor.probes.reached[query, 0]
        assert visited.sum() >= min(breadth, clusters_)
        doubt = 0.3 * asking.norms[query] ** (not is_unit) * np.linalg.norm(means, axis=1).max()
        assert closeness[query, visited].min() > closeness[query, ~visited].max(initial=-np.inf) - 2 * doubt
        eligible = np.append(visited, False)[index.homes].any(axis=1) & ~banned
        eligible[excluded[query]] = eligible[-7:] = False
        found = hits.rows.take(slice(query, query + 1)).values
        assert eligible[found].all()
        np.testing.assert_allclose(scores[query, found], -np.sort(-scores[query, eligible])[:k], 1e-4, 1e-4)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 400), st.integers(1, 9), st.integers(0, 99))
def test_lists_are_whole_tiles_of_their_own_rows(rows, count, seed):
    homes = np.random.default_rng(seed).integers(-1, count, (rows, 2)).astype(np.int32)
    starts, order = clusters.by_list(homes, count)
    assert not (starts % 32).any() and starts[-1] == len(order)
    for number, own in enumerate(np.split(order, starts[1:-1])):
        assert set(own) == set(np.flatnonzero((homes == number).any(axis=1)))
        assert len(own) - (homes == number).sum() < 32


def test_every_row_lives_with_its_nearest_mean_and_tiles_are_seldom_padded():
    segment = Segment.from_vectors(np.random.default_rng(0).standard_normal((6000, 16)), is_unit=False)
    means = clusters.trained(segment, np.arange(6000), 1, lambda *_: None)
    homes = clusters.homes_of(segment, means, 2)
    squares = -scores_of("l2", segment.floats, means)
    np.testing.assert_allclose(squares[np.arange(6000), homes[:, 0]], squares.min(axis=1), 1e-5)
    assert (
        squares.min(axis=1).mean()
        < 0.8 * -scores_of("l2", segment.floats, segment.floats[: len(means)]).max(1).mean()
    )
    assert (homes[:, 0] != homes[:, 1]).all() and (homes[:, 1] >= 0).mean() > 0.6
    assert (homes >= 0).sum() > 0.97 * clusters.by_list(homes, len(means))[0][-1]


@pytest.mark.parametrize("sign", [0, 1])
def test_the_breadth_follows_the_sign_that_tells_hard_queries_from_easy_ones(sign):
    random, count = np.random.default_rng(0), 4000
    segment = Segment.from_vectors(random.standard_normal((20, 4)))
    sample = Sample(segment, Request(Queries(segment.rows(np.arange(count) % 20)), 10), 1)
    signs = random.random((count, 2), np.float32)
    needs = np.ceil(random.random((count, 10)) * np.exp(6 - 4 * signs[:, sign, None])).astype(int)
    setting = setting_for([Look(sample, signs, needs.ravel())], 0.9, 2, 1000)
    heights, slopes = np.array(setting.curves).T
    breadths = np.minimum(np.exp(heights - slopes * signs).max(axis=1), setting.widest)
    assert slopes[sign] == pytest.approx(4, abs=0.8)
    assert 0.9 < (needs <= breadths[:, None]).mean() < 0.96
    assert (needs <= breadths[:, None])[signs[:, 0] < 0.5].mean() > 0.895
    assert (
        breadths.mean() == pytest.approx(setting.usual, abs=1)
        and setting.usual < 1.1 * needs.max(axis=1).mean()
    )
