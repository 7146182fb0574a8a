"""`ShardedIndex` with no client, against one `VectorIndex` over all the rows."""

import pickle
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sharded.samples import SIZES, assert_same, assert_same_graph, chunked, hard_rows, queries_for

from vecsearch import InputError, MissingFileError, ShardedIndex, UnknownIdError, VectorIndex
from vecsearch.index.sharded import index as layout
from vecsearch.index.sharded import shard
from vecsearch.index.sharded.cluster import Cluster
from vecsearch.runtime.arrays import Ragged
from vecsearch.search.result import Hits
from vecsearch.search.screen import codes

ROWS = hard_rows()
QUERIES = queries_for(ROWS)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Several batches, levels of merging and buckets of ids, and shards in turn on three supposed workers."""
    monkeypatch.setattr(Cluster, "homes", lambda self, shards: ["abc"[n % 3] for n in range(len(shards))])
    monkeypatch.setattr(layout, "_FLOATS_A_BATCH", 24 * ROWS.shape[1])
    monkeypatch.setattr(layout, "_PARTS_A_MERGE", 2)
    monkeypatch.setattr(layout, "_IDS_A_BUCKET", 50)


def saved(folder, *indexes):
    paths = [folder / f"{number}.vecsearch" for number in range(len(indexes))]
    for index, path in zip(indexes, paths, strict=True):
        index.save(path)
    return paths


@pytest.mark.parametrize(
    ("metric", "shift", "threshold"), [("cosine", 0, 0.4), ("dot", 0, 4), ("l2", 0, 3), ("l2", 1e4, 3)]
)
def test_results_are_one_indexs(metric, shift, threshold):
    rows, queries = ROWS + np.float32(shift), QUERIES + np.float32(shift)
    one, shards = VectorIndex(rows, metric), ShardedIndex(chunked(rows), metric)
    assert (len(shards), shards.dimensions, shards.metric) == (len(rows), rows.shape[1], metric)
    for options in {}, {"k": 2}, {"k": 1000}, {"threshold": threshold}, {"threshold": threshold, "k": 3}:
        assert_same(shards.search(queries, **options), one.search(queries, **options))
    for options in {"k": 4}, {"threshold": threshold}:
        assert_same_graph(shards.knn_graph(**options), one.knn_graph(**options))
    for some in queries[0].tolist(), queries[:0]:
        assert_same(shards.search(some), one.search(some))


def test_cosines_that_miss_the_threshold_by_rounding_are_chosen_as_in_one_index():
    angles = np.random.default_rng(0).uniform(1.40e-3, 1.75e-3, len(ROWS))
    rows, options = np.stack((np.cos(angles), np.sin(angles)), axis=1), {"k": 30, "threshold": 1 - 1e-6}
    expected = VectorIndex(rows).search([1, 0], **options)
    assert (expected.scores == np.float32(1 - 1e-6)).sum() > 5
    assert_same(ShardedIndex(chunked(rows)).search([1, 0], **options), expected)


@pytest.mark.parametrize("has_ids", [False, True])
def test_every_form_of_exclude(has_ids):
    ids = [f"item {row}" for row in range(len(ROWS))] if has_ids else None
    one, shards = VectorIndex(ROWS, ids=ids), ShardedIndex(chunked(ROWS), ids=ids)
    best, masks = (
        one.search(QUERIES, k=3).ids,
        np.random.default_rng(0).random((len(QUERIES), len(ROWS))) < 0.5,
    )
    mixed = [[[], one.subset(masks[0]), masks[n], best[n].tolist()][n % 4] for n in range(len(QUERIES))]
    unknown = "nobody" if has_ids else 10**12
    for exclude in [*best[:, 0], unknown], best[0, 0], masks[0], one.subset(masks[1]), best, masks, mixed:
        assert_same(shards.search(QUERIES, exclude=exclude), one.search(QUERIES, exclude=exclude))
    each = one.nearest(one.ids, k=2, exclude=masks[0]).ids
    assert_same_graph(shards.knn_graph(3, exclude=each), one.knn_graph(3, exclude=each))
    with pytest.raises(UnknownIdError, match="its ids are"):
        shards.search(QUERIES, exclude=[17 if has_ids else "17"])


def test_chunks_of_unknown_size_and_split_columns():
    keep, ids = np.arange(len(ROWS)) % 3 > 0, -np.arange(len(ROWS))
    lazy_keep = da.from_array(keep, (SIZES,))
    rows, lazy_ids = da.from_array(ROWS, (SIZES, 5))[lazy_keep], da.from_array(ids, (SIZES,))[lazy_keep]
    assert np.isnan(rows.shape[0])
    assert_same(ShardedIndex(rows).search(QUERIES), VectorIndex(ROWS[keep]).search(QUERIES))
    one, shards = VectorIndex(ROWS[keep], "l2", ids[keep]), ShardedIndex(rows, "l2", lazy_ids)
    assert (shards.search(rows).ids.compute() == one.search(ROWS[keep]).ids).all()
    exclude = ids[keep, None]
    assert_same(shards.search(rows, exclude=exclude).compute(), one.search(ROWS[keep], exclude=exclude))


@pytest.mark.parametrize(
    ("options", "is_matrix"),
    [
        ({}, True),
        ({"k": 1000}, True),
        ({"exclude": [3, 4]}, True),
        ({"k": 1000, "exclude": [3, 4]}, False),
        ({"threshold": 0.5}, False),
    ],
)
def test_a_dask_array_of_queries_gives_dask_arrays(options, is_matrix):
    expected = VectorIndex(ROWS).search(QUERIES, **options)
    found = ShardedIndex(chunked(ROWS)).search(chunked(QUERIES, (1, 0, len(QUERIES) - 1)), **options)
    assert_same(found.compute(), expected)
    for lazy, wanted in (found.ids, expected.ids), (found.scores, expected.scores):
        assert lazy.chunks[0] == (1, 0, len(QUERIES) - 1) and lazy.ndim == 1 + is_matrix
        assert (values := lazy.compute()).shape == lazy.shape and values.dtype == lazy.dtype
        assert [line.tolist() for line in values] == [line.tolist() for line in wanted]


def test_an_index_with_no_rows():
    one, shards = VectorIndex(ROWS[:0]), ShardedIndex(chunked(ROWS[:0], (0, 0)))
    assert_same(shards.search(QUERIES), one.search(QUERIES))
    assert shards.search(da.from_array(QUERIES)).ids.compute().shape == (len(QUERIES), 0)
    assert shards.knn_graph().shape == (0, 0)


def test_files_that_count_from_zero_count_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("first.npy", ROWS[:30].astype(np.float64))
    np.save("none.npy", ROWS[:0])
    (emptied := VectorIndex(ROWS[:1], ids="gone")).remove("gone")
    paths = ["first.npy", "none.npy", *saved(tmp_path, VectorIndex(), emptied, VectorIndex(ROWS[30:]))]
    assert_same(ShardedIndex(paths).search(QUERIES), VectorIndex(ROWS).search(QUERIES))
    assert_same(
        ShardedIndex("first.npy", "dot").search(QUERIES), VectorIndex(ROWS[:30], "dot").search(QUERIES)
    )


@pytest.mark.parametrize("kind", [int, str])
def test_saved_indexes_keep_their_ids_and_metric(tmp_path, kind):
    ids = [kind(7 * row % len(ROWS) - 5) for row in range(len(ROWS))]
    one, parts = VectorIndex(ROWS, "l2", ids), [VectorIndex(ROWS[:40], "l2", ids[:40]), VectorIndex((), "l2")]
    parts.append(VectorIndex(ROWS[40:], "l2", ids[40:]))
    for index in one, parts[2]:
        index.remove(ids[50:60])
    shards = ShardedIndex(saved(tmp_path, *parts))
    assert_same(shards.search(QUERIES), one.search(QUERIES))
    assert_same_graph(shards.knn_graph(3), one.knn_graph(3))


def test_ids_from_a_column(tmp_path):
    ids, paths = np.arange(len(ROWS))[::-1], [tmp_path / "a.npz", tmp_path / "b.npz"]
    for path, some in zip(paths, (slice(20), slice(20, None)), strict=True):
        np.savez(path, vectors=ROWS[some], keys=ids[some])
    assert_same(ShardedIndex(paths, ids="keys").search(QUERIES), VectorIndex(ROWS, ids=ids).search(QUERIES))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (range(60), range(59, 119), r"id 59 is in both \S+0.vecsearch and \S+1.vecsearch"),
        (map(str, range(60)), map(str, range(59, 119)), "id '59' is in both"),
        (
            range(60),
            map(str, range(60)),
            r"1.vecsearch are strings, but those of \S+0.vecsearch are integers",
        ),
    ],
)
def test_ids_that_clash_are_refused_or_renumbered(tmp_path, first, second, message):
    paths = saved(tmp_path, VectorIndex(ROWS[:60], ids=first), VectorIndex(ROWS[60:120], ids=second))
    with pytest.raises(InputError, match=message):
        ShardedIndex(paths)
    assert_same(ShardedIndex(paths, renumber=True).search(QUERIES), VectorIndex(ROWS[:120]).search(QUERIES))


def test_metrics_and_widths_that_clash(tmp_path):
    *paths, narrow = saved(
        tmp_path, VectorIndex(ROWS[:9], "dot"), VectorIndex(ROWS[9:], "l2"), VectorIndex(ROWS[:, :3], "dot")
    )
    with pytest.raises(
        InputError, match=r"0.vecsearch is dot, but that of \S+1.vecsearch is l2. Pass metric="
    ):
        ShardedIndex(paths)
    assert_same(ShardedIndex(paths, "cosine").search(QUERIES), VectorIndex(ROWS).search(QUERIES))
    with pytest.raises(InputError, match=r"2.vecsearch is 3"):
        ShardedIndex([paths[0], narrow])


def test_bad_input_is_named(tmp_path):
    shards, faulty = ShardedIndex(chunked(ROWS)), ROWS.copy()
    faulty[~faulty.any(axis=1)], faulty[70] = 1, np.nan
    np.save(tmp_path / "faulty.npy", faulty)
    for message, call in {
        "takes a Dask array or a list of files, not ndarray": lambda: ShardedIndex(ROWS),
        "not list of ndarray": lambda: ShardedIndex([ROWS]),
        "not NoneType": lambda: ShardedIndex(None),
        "list of files is empty": lambda: ShardedIndex([]),
        "need an order": lambda: ShardedIndex({"a.npy", "b.npy"}),
        "a set does not keep": lambda: ShardedIndex(chunked(ROWS), ids=set(range(len(ROWS)))),
        "name of a column": lambda: ShardedIndex(["a.npy"], ids=[1]),
        "metric must be one of": lambda: ShardedIndex(chunked(ROWS), "l1"),
        "must be a matrix": lambda: ShardedIndex(da.ones(5)),
        "There are 2 ids": lambda: ShardedIndex(chunked(ROWS), ids=[1, 2]),
        r"In chunk 4 of the vectors: .*\(row 6\) holds NaN": lambda: ShardedIndex(chunked(faulty)),
        r"faulty.npy: .*\(row 70\) holds NaN": lambda: ShardedIndex([tmp_path / "faulty.npy"]),
        "query in row 70 holds NaN": lambda: shards.search(faulty),
        "In chunk 4 of the queries: The query in row 6": lambda: shards.search(chunked(faulty)).compute(),
        "has 3 numbers": lambda: shards.search(QUERIES[:, :3]),
        "k must be": lambda: shards.knn_graph(0),
        "engine must be": lambda: shards.search(QUERIES, engine="best"),
        "Unknown option 'top'": lambda: shards.search(QUERIES, top=1),
        "A mask needs one value": lambda: shards.search(QUERIES, exclude=[True, False]),
        "a list for each of the": lambda: shards.search(QUERIES, exclude=[[1], [2]]),
        "dashboard": lambda: shards.search(chunked(ROWS), progress=print),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(MissingFileError, match=r"absent\.npy"):
        ShardedIndex([tmp_path / "absent.npy"])


def test_progress_counts_queries():
    calls = []
    ShardedIndex(chunked(ROWS)).search(QUERIES, progress=lambda *both: calls.append(both))
    assert calls == [(24, len(QUERIES)), (len(QUERIES), len(QUERIES))]


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_shards_that_are_pickled_between_tasks_are_prepared_once(metric, tmp_path, monkeypatch):
    monkeypatch.setattr("vecsearch.index.rows.MOST_FLOATS", 0)
    rows = np.random.default_rng(0).standard_normal((2000, ROWS.shape[1]), np.float32).round(1)
    expected = VectorIndex(rows, metric).search(QUERIES)
    np.save(tmp_path / "first.npy", rows[:1000])
    shards = ShardedIndex(
        [tmp_path / "first.npy", *saved(tmp_path, VectorIndex(rows[1000:], metric))], metric
    )
    in_memory, mapped = (pickle.dumps(one.compute()) for one in shards._shards)
    assert len(mapped) < 1000
    monkeypatch.delattr(codes, "encoded")
    shards._shards = [dask.delayed(pickle.loads)(one) for one in (in_memory, mapped)]
    assert_same(shards.search(QUERIES, engine="screen"), expected)


def test_a_workers_later_shards_start_from_the_scores_so_far(monkeypatch):
    counts, search = [], shard.search

    def counted(*arguments):
        counts.append(len((hits := search(*arguments)).scores))
        return hits

    monkeypatch.setattr(shard, "search", counted)
    monkeypatch.setattr(Cluster, "homes", lambda self, shards: [None] * len(shards))
    found = ShardedIndex(chunked(np.arange(9.0)[:, None], (3, 3, 3)), "l2").search([0], k=2)
    assert found.ids.tolist() == [[0, 1]] and counts == [2, 0, 0]


def test_a_file_that_changed_before_it_was_read_again(tmp_path):
    shards = ShardedIndex(saved(tmp_path, VectorIndex(ROWS)))
    pickled = pickle.dumps(shards._shards.pop().compute())
    saved(tmp_path, VectorIndex(ROWS[:5]))
    shards._shards.append(dask.delayed(pickle.loads)(pickled))
    with pytest.raises(InputError, match="120 rows was read again, and now has 5"):
        shards.search(QUERIES)


def test_dask_is_needed_only_to_make_one():
    code = """
import sys
from vecsearch import ShardedIndex
assert not {"dask", "distributed"} & sys.modules.keys()
sys.modules["dask"] = None
ShardedIndex(["a.npy"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingPackageError: ShardedIndex needs the extra vecsearch[dask]" in done.stderr


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.sampled_from([-2.5, -0.0, 0.0, 1.0, 3e38]))),
    st.sampled_from([None, 1, 3, 2**70]),
)
def test_merging_keeps_the_best_and_gives_ties_to_the_earlier_row(found, k):
    def matches(parts, k):
        """What these parts found, sorted by Python. The rows need more than 32 bits."""
        pairs = [
            (query, -score, 2**40 + row) for row, (part, query, score) in enumerate(found) if part in parts
        ]
        each = [sorted(pair for pair in pairs if pair[0] == query)[:k] for query in range(3)]
        rows = np.array([row for some in each for _, _, row in some], np.int64)
        scores = np.array([-score for some in each for _, score, _ in some], np.float32)
        return shard.Matches(Hits(Ragged.from_lengths(np.array([*map(len, each)]), rows), scores), -rows)

    merged, expected = shard.merged(k, *(matches([part], k) for part in range(3))), matches(range(3), k)
    assert_same(merged.found(), expected.found())
    assert np.array_equal(merged.hits.rows.values, expected.hits.rows.values)
