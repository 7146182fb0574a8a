import inspect

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.manifold import TSNE
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from vecsearch import VecsearchError, adapters
from vecsearch.adapters import KNeighborsTransformer, NearestNeighbors, distances

RADII = {"minkowski": 2.5, "euclidean": 2.5, "l2": 2.5, "sqeuclidean": 6.0, "cosine": 0.3}
POINTS, QUERIES = np.split(np.random.default_rng(0).normal(size=(140, 8)), [120])
BLOBS, CLASSES = make_blobs(150, 6, centers=3, cluster_std=2.5, random_state=0)


def both(name, **params):
    return getattr(adapters, name)(**params), getattr(neighbors, name)(**params)


def close(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)


def same_graph(ours, theirs):
    assert type(ours) is type(theirs)
    assert_array_equal(ours.indptr, theirs.indptr)
    close(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize("metric", ["minkowski", "cosine"])
@pytest.mark.parametrize("name", ["NearestNeighbors", "KNeighborsTransformer"])
def test_scikit_learns_checks_pass(name, metric):
    ours, theirs = both(name, metric=metric)
    assert inspect.signature(type(ours)) == inspect.signature(type(theirs))
    assert sum(check["status"] == "passed" for check in check_estimator(ours, on_skip=None)) > 30


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("metric", RADII)
def test_results_are_scikit_learns(metric, dtype):
    pair = both("NearestNeighbors", metric=metric, radius=RADII[metric], n_neighbors=4, algorithm="brute")
    ours, theirs = (one.fit(POINTS.astype(dtype)) for one in pair)
    for name in "effective_metric_", "effective_metric_params_", "n_features_in_", "n_samples_fit_":
        assert getattr(ours, name) == getattr(theirs, name)
    for queries in None, QUERIES.astype(dtype), QUERIES.tolist():
        for mine, expected in zip(ours.kneighbors(queries), theirs.kneighbors(queries), strict=True):
            close(mine, expected)
        close(ours.kneighbors(queries, 7, False), theirs.kneighbors(queries, 7, False))
        within = (one.radius_neighbors(queries, sort_results=True) for one in pair)
        for mine, expected in zip(*within, strict=True):
            assert mine.dtype == object and list(map(len, mine)) == list(map(len, expected))
            close(np.concatenate(mine), np.concatenate(expected))
        for mode in "distance", "connectivity":
            same_graph(*(one.kneighbors_graph(queries, mode=mode) for one in pair))
            same_graph(*(one.radius_neighbors_graph(queries, mode=mode) for one in pair))


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_transformer_gives_scikit_learns_graph(mode):
    pair = both("KNeighborsTransformer", mode=mode, n_neighbors=3)
    same_graph(*(one.fit_transform(POINTS) for one in pair))
    same_graph(*(one.transform(QUERIES) for one in pair))
    assert_array_equal(*(one.get_feature_names_out() for one in pair))


@pytest.mark.parametrize("radius", [0, 0.4, 1, 1.2, np.inf])
@pytest.mark.parametrize("zero_points", [0, 3])
def test_a_zero_vector_is_at_cosine_distance_1_from_everything(zero_points, radius):
    points, queries = POINTS[:12].copy(), QUERIES[:4].copy()
    points[2 : 2 + zero_points] = queries[1] = 0
    pair = [
        one.fit(points) for one in both("NearestNeighbors", metric="cosine", n_neighbors=11, radius=radius)
    ]
    for asked in None, queries, queries[1:2]:
        close(*(one.kneighbors(asked)[0] for one in pair))
        same_graph(*(one.radius_neighbors_graph(asked, mode="distance") for one in pair))
    same_graph(*(one.kneighbors_graph(mode="distance") for one in pair))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_copies_are_at_distance_0_and_no_point_is_its_own_neighbour(metric):
    estimator = NearestNeighbors(metric=metric, n_neighbors=2).fit(np.tile(POINTS[:2], (3, 1)))
    others = [[2, 4], [3, 5], [0, 4], [1, 5], [0, 2], [1, 3]]
    found, rows = estimator.kneighbors()
    assert rows.tolist() == others and not found.any()
    assert [row.tolist() for row in estimator.radius_neighbors(radius=0, return_distance=False)] == others


def test_float64_far_from_the_origin_keeps_its_digits():
    points, queries = POINTS + 1e9, QUERIES + 1e9
    found, rows = NearestNeighbors().fit(points).kneighbors(queries)
    assert_array_equal(rows, cdist(queries, points).argsort()[:, :5])
    close(found, np.sort(cdist(queries, points))[:, :5])


@pytest.mark.parametrize("radius", [1, 2**0.5, 3**0.5, 5])
def test_whole_numbers_on_the_edge_of_a_radius_are_inside(radius):
    grid = np.random.default_rng(0).integers(0, 6, (90, 3)) + 10**12
    graph, true = NearestNeighbors(radius=radius).fit(grid).radius_neighbors_graph, cdist(grid, grid)
    assert_array_equal(graph(grid).toarray(), true <= radius)
    assert_array_equal(graph(grid, mode="distance").toarray(), true * (true <= radius))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_a_returned_distance_as_the_radius_finds_its_point(metric):
    estimator = NearestNeighbors(metric=metric).fit(POINTS)
    for query, found, rows in zip(QUERIES, *estimator.kneighbors(QUERIES), strict=True):
        (within,), (inside,) = estimator.radius_neighbors(query[None], found[-1])
        assert inside.tolist() == rows.tolist() and within.max() <= found[-1]


@pytest.mark.parametrize(("metric", "eps"), [("euclidean", 5), ("cosine", 0.08)])
def test_dbscan_finds_the_same_clusters(metric, eps):
    graph = NearestNeighbors(radius=eps, metric=metric).fit(BLOBS).radius_neighbors_graph(mode="distance")
    expected = DBSCAN(eps, metric=metric).fit_predict(BLOBS)
    assert {-1, 0, 1} <= set(expected)
    assert_array_equal(DBSCAN(eps, metric="precomputed").fit_predict(graph), expected)


def test_tsne_draws_the_same_map():
    """Its descent magnifies the last bit of a distance, so the points are whole numbers, with exact distances."""
    points = np.round(BLOBS[:60] * 50)
    tsne = TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, method="barnes_hut")
    graphs = (one.fit_transform(points) for one in both("KNeighborsTransformer", n_neighbors=16))
    assert_array_equal(*(tsne.set_params(random_state=0).fit_transform(graph) for graph in graphs))


def test_spectral_clustering_finds_the_same_clusters():
    spectral = SpectralClustering(3, affinity="precomputed_nearest_neighbors", n_neighbors=60, random_state=0)
    pair = both("KNeighborsTransformer", n_neighbors=60)
    assert_array_equal(*(make_pipeline(one, spectral).fit_predict(BLOBS) for one in pair))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_classifier_gives_the_same_probabilities(metric):
    classifier = neighbors.KNeighborsClassifier(15, weights="distance", metric="precomputed")
    ours = make_pipeline(KNeighborsTransformer(n_neighbors=15, metric=metric), classifier)
    theirs = sklearn.clone(classifier).set_params(metric=metric)
    close(*(one.fit(BLOBS[:100], CLASSES[:100]).predict_proba(BLOBS[100:]) for one in (ours, theirs)))


def test_column_names_are_checked():
    table = pytest.importorskip("pandas").DataFrame(POINTS, columns=list("abcdefgh"))
    estimator = NearestNeighbors().fit(table)
    assert estimator.feature_names_in_.tolist() == list("abcdefgh")
    with pytest.raises(VecsearchError, match="same order"):
        estimator.kneighbors(table[table.columns[::-1]])
    with pytest.warns(UserWarning, match="feature names"):
        estimator.kneighbors(QUERIES)


@pytest.mark.parametrize(("n_jobs", "threads"), [(None, None), (3, 3), (-1, 8), (-2, 7), (-20, 1)])
def test_n_jobs_sets_the_threads(n_jobs, threads, monkeypatch):
    asked, ask = [], distances._ask
    monkeypatch.setattr("vecsearch.adapters.estimators.thread_count", lambda _: 8)
    monkeypatch.setattr(distances, "_ask", lambda *args: asked.append(args[-1]) or ask(*args))
    NearestNeighbors().fit(POINTS).set_params(n_jobs=n_jobs).kneighbors(QUERIES)
    assert asked == [threads]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"metric": "manhattan"}, "one of euclidean"),
        ({"metric": "precomputed"}, "one of euclidean"),
        ({"metric": cdist}, "one of euclidean"),
        ({"p": 1}, "p=2"),
        ({"metric_params": {"p": 3}}, "p=2"),
        ({"metric_params": {"w": np.ones(8)}}, "'w'"),
        ({"n_neighbors": 0}, "n_neighbors"),
    ],
)
def test_other_parameters_are_refused(params, message):
    with pytest.raises(VecsearchError, match=message):
        NearestNeighbors(**params).fit(POINTS)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda fitted: NearestNeighbors().kneighbors(), NotFittedError, "not fitted"),
        (lambda fitted: NearestNeighbors().radius_neighbors_graph(), NotFittedError, "not fitted"),
        (lambda fitted: KNeighborsTransformer().transform(POINTS), NotFittedError, "not fitted"),
        (lambda fitted: fitted.fit(sparse.csr_array(POINTS)), TypeError, "toarray"),
        (lambda fitted: fitted.fit(POINTS * 1e300), ValueError, "float32"),
        (lambda fitted: fitted.kneighbors(QUERIES[:, 1:]), ValueError, "7 features"),
        (lambda fitted: fitted.kneighbors(QUERIES * np.nan), ValueError, "NaN"),
        (lambda fitted: fitted.kneighbors(QUERIES, 121), ValueError, "too many"),
        (lambda fitted: fitted.kneighbors(None, 120), ValueError, "its own neighbour"),
        (lambda fitted: fitted.kneighbors(QUERIES, 2.5), TypeError, "whole number"),
        (lambda fitted: fitted.kneighbors_graph(mode="other"), ValueError, "mode"),
        (lambda fitted: fitted.radius_neighbors(radius=-1), ValueError, "radius"),
    ],
)
def test_errors_are_ours_and_scikit_learns(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call(NearestNeighbors().fit(POINTS))
    assert isinstance(caught.value, VecsearchError)


@pytest.mark.parametrize("metric", ["minkowski", "cosine"])
@pytest.mark.parametrize("include_self", [False, True])
def test_scikit_learns_graph_function_takes_a_fitted_adapter(metric, include_self):
    points = np.random.default_rng(0).normal(3, 1, (60, 5))
    ours, theirs = (
        neighbors.kneighbors_graph(
            kind(metric=metric).fit(points), 3, metric=metric, include_self=include_self
        )
        for kind in (NearestNeighbors, neighbors.NearestNeighbors)
    )
    assert (ours != theirs).nnz == 0
