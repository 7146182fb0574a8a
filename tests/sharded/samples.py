"""Rows on which shards could go wrong, and comparisons to the bit."""

import dask.array as da
import numpy as np

SIZES = 0, 3, 61, 0, 55, 1


def hard_rows():
    """With copies in different shards, small whole numbers whose scores tie, and zero rows."""
    random = np.random.default_rng(0)
    rows = random.standard_normal((sum(SIZES), 8), np.float32)
    rows[::2] = rows[::2].round()
    rows[[20, 21, 90, 119]], rows[100], rows[[2, 40, 80]] = rows[1], 2 * rows[1], 0
    return rows


def queries_for(rows):
    return np.vstack((rows[[1, 4, 66]], np.random.default_rng(1).integers(1, 3, (27, 8)))).astype(np.float32)


def chunked(rows, sizes=SIZES):
    return da.from_array(rows, (sizes, -1))


def assert_same(found, expected):
    np.testing.assert_array_equal(found.offsets, expected.offsets)
    np.testing.assert_array_equal(found.flat_ids, expected.flat_ids, strict=True)
    assert found.flat_scores.tobytes() == expected.flat_scores.tobytes()


def assert_same_graph(graph, expected):
    assert graph.shape == expected.shape
    np.testing.assert_array_equal(graph.indptr, expected.indptr)
    np.testing.assert_array_equal(graph.indices, expected.indices)
    assert graph.data.tobytes() == expected.data.tobytes()
