"""`ShardedIndex` on two workers, each a process with one thread."""

import gc
import os
import threading
import time
import tracemalloc
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, futures_of
from sharded.samples import assert_same, assert_same_graph, chunked, hard_rows, queries_for

from vecsearch import InputError, ShardedIndex, VectorIndex
from vecsearch.index.sharded import index as layout
from vecsearch.index.sharded.cluster import own_threads
from vecsearch.index.sharded.shard import Shard

ROWS = hard_rows()
QUERIES = queries_for(ROWS)

in_full = pytest.mark.skipif(
    not os.environ.get("VECSEARCH_TEST_PATHS_IN_FULL"), reason="VECSEARCH_TEST_PATHS_IN_FULL is not set"
)


@contextmanager
def two_workers():
    settings = {
        "distributed.scheduler.work-stealing-interval": "10ms",
        "distributed.nanny.pre-spawn-environ": dict.fromkeys(
            dask.config.get("distributed.nanny.pre-spawn-environ")
        ),  # Dask would set these in this process too, for the tests that follow.
    }
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with dask.config.set(settings), LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def cluster():
    with two_workers() as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def holders(client, shards):
    held = client.who_has(futures_of(shards._shards))
    return [list(held[one.key]) for one in shards._shards]


def shards_sent(client, shards):
    logs = client.run(
        lambda dask_worker: [list(entry["keys"]) for entry in dask_worker.transfer_incoming_log]
    )
    return {key for log in logs.values() for keys in log for key in keys} & {
        one.key for one in shards._shards
    }


def before_searches(client, worker, count, action):
    """Make a worker call `action` with the number of each of its next `count` searches of a shard."""

    def patch():
        search, numbers = Shard.search, list(range(count, 0, -1))

        def patched(*arguments, **keywords):
            action(numbers.pop())
            Shard.search = patched if numbers else search
            return search(*arguments, **keywords)

        Shard.search = patched

    client.run(patch, workers=[worker])


@pytest.mark.parametrize("metric", ["cosine", *(pytest.param(name, marks=in_full) for name in ("dot", "l2"))])
def test_results_are_one_indexs(client, metric):
    one, shards = VectorIndex(ROWS, metric), ShardedIndex(chunked(ROWS), metric)
    assert len({worker for (worker,) in holders(client, shards)}) == 2
    for options in {"k": 70}, {"threshold": 0.5, "exclude": [1, 90]}:
        assert_same(shards.search(QUERIES, **options), one.search(QUERIES, **options))
    assert_same_graph(shards.knn_graph(4), one.knn_graph(4))
    assert not shards_sent(client, shards)


def test_results_of_a_dask_array_stay_on_the_workers(client):
    expected = VectorIndex(ROWS).search(QUERIES)
    found = ShardedIndex(chunked(ROWS)).search(da.from_array(QUERIES, (10, -1)))
    assert len(futures_of(found.ids)) == 3
    np.testing.assert_array_equal(found.ids.compute(), expected.ids)
    assert_same(found.compute(), expected)


def test_a_workers_error_arrives_as_it_was_raised(client, tmp_path):
    VectorIndex(ROWS[:2], ids=["a", "b"]).save(path := tmp_path / "twice.vecsearch")
    with pytest.raises(InputError, match="is in both"):
        ShardedIndex([path, path])


@in_full
def test_large_shards_use_one_thread_each_and_never_reach_the_client(client, tmp_path):
    """The scheduler is in this process too."""
    lazy = da.random.default_rng(0).standard_normal((80_000, 128), chunks=(20_000, -1), dtype=np.float32)
    rows, paths = lazy.compute(), [tmp_path / "first.npy", tmp_path / "second.vecsearch"]
    np.save(paths[0], rows[:30_000])
    VectorIndex(rows[30_000:]).save(paths[1])
    expected = VectorIndex(rows).search(queries := rows[::400])
    for source in lazy, paths:
        tracemalloc.start()
        try:
            found, peak = ShardedIndex(source).search(queries), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert_same(found, expected)
        assert peak < rows.nbytes / 8
    for names in client.run(lambda: [thread.name for thread in threading.enumerate()]).values():
        assert not [name for name in names if name.startswith("vecsearch")]


def test_a_task_has_its_workers_threads(client):
    assert client.submit(lambda: (own_threads(), own_threads(1))).result() == (1, 1)


@in_full
def test_an_idle_worker_is_not_given_a_busy_ones_shards(client, monkeypatch):
    monkeypatch.setattr(layout, "_FLOATS_A_BATCH", 8 * ROWS.shape[1])
    shards = ShardedIndex(chunked(ROWS, (len(ROWS),)))
    ((home,),) = holders(client, shards)
    before_searches(client, home, 8, lambda number: time.sleep(0.5))
    assert_same(shards.search(QUERIES), VectorIndex(ROWS).search(QUERIES))
    assert_same(shards.search(da.from_array(QUERIES, (8, -1))).compute(), VectorIndex(ROWS).search(QUERIES))
    assert not shards_sent(client, shards)


def test_shards_that_were_spilled_answer_from_their_own_workers(client):
    def spill(dask_worker):
        while dask_worker.data.fast:
            assert dask_worker.data.evict() >= 0
        return set(dask_worker.data.slow)

    shards = ShardedIndex(chunked(ROWS))
    assert {one.key for one in shards._shards} <= set().union(*client.run(spill).values())
    assert_same(shards.search(QUERIES), VectorIndex(ROWS).search(QUERIES))
    assert not shards_sent(client, shards)


def test_dropping_the_index_frees_the_workers(client):
    shards = ShardedIndex(chunked(ROWS))
    keys = {one.key for one in shards._shards}
    del shards
    gc.collect()
    until(lambda: not keys & client.who_has().keys())


@in_full
def test_a_worker_that_retires_hands_its_shards_over():
    with two_workers() as cluster, Client(cluster) as client:
        shards = ShardedIndex(chunked(ROWS))
        client.retire_workers(holders(client, shards)[0])
        assert_same(shards.search(QUERIES), VectorIndex(ROWS).search(QUERIES))
        assert shards_sent(client, shards)


def test_a_worker_that_is_killed_in_the_middle_of_a_search(client, monkeypatch):
    monkeypatch.setattr(layout, "_FLOATS_A_BATCH", 5 * ROWS.shape[1])
    shards = ShardedIndex(chunked(ROWS), "l2")
    (victim,), *_ = holders(client, shards)
    before_searches(client, victim, 3, lambda number: number == 3 and os._exit(1))
    assert_same(shards.search(QUERIES), VectorIndex(ROWS, "l2").search(QUERIES))
    assert victim not in client.nthreads()
    assert_same_graph(shards.knn_graph(3), VectorIndex(ROWS, "l2").knn_graph(3))
