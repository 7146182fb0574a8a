"""Shards on Dask"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster
from parts import main, part
from stand_ins import stand_in

from vecsearch import ShardedIndex, VectorIndex
from vecsearch.benchmark.timing import MemoryGrowth, Timing, once, settle
from vecsearch.benchmark.units import duration, megabytes, number, percent

ROWS, QUERIES, K = 1_000_000, 16_384, 10
ROUNDS, MOST_RATIO = 3, 1.2


def held_out() -> tuple[np.ndarray, np.ndarray]:
    rows = stand_in(ROWS + QUERIES)._embeddings.store.unit
    asking = np.random.default_rng(0).choice(len(rows), QUERIES, replace=False)
    return np.delete(rows, asking, axis=0), rows[asking]


@contextmanager
def two_workers() -> Iterator[None]:
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        yield


def files(rows: np.ndarray, count: int, folder: str) -> list[Path]:
    paths = [Path(folder, f"{place}-of-{count}.npy") for place in range(count)]
    for path, some in zip(paths, np.array_split(rows, count), strict=True):
        np.save(path, some)
    return paths


@part("Two workers with one thread each")
def workers() -> Iterator[dict[str, str]]:
    """16,384 held-out queries ask for their 10 nearest among 1,000,000 x 300 rows (`lg.bin` with noise).
    The contestants take turns.
    """
    rows, queries = held_out()
    with tempfile.TemporaryDirectory() as folder, two_workers():
        one, shards = VectorIndex(rows, threads=2), ShardedIndex(files(rows, 2, folder))
        for index in one, shards:
            index.search(queries[: QUERIES // 4], K)
        settle()
        turns = [[once(partial(index.search, queries, K)) for index in (one, shards)] for _ in range(ROUNDS)]
    alone, shared = (Timing(tuple(run for run, _ in runs), runs[0][1]) for runs in zip(*turns, strict=True))
    same = (alone.answer.ids == shared.answer.ids) & (alone.answer.scores == shared.answer.scores)
    ratio = shared.seconds / alone.seconds
    yield {
        "Two shards": duration(shared.seconds),
        "One process, two threads": duration(alone.seconds),
        "Ratio": f"**{number(ratio)}×**",
        "Target": f"{MOST_RATIO}×" + ", missed" * (ratio > MOST_RATIO),
        "Same ids and scores": percent(same.mean()),
    }


@part("The client's memory")
def memory() -> Iterator[dict[str, str]]:
    """How far the process with the client and the scheduler grows, from opening two files to answering 16,384
    queries.
    """
    rows, queries = held_out()
    with tempfile.TemporaryDirectory() as folder, two_workers():
        ShardedIndex(files(rows[:1000], 2, folder)).search(queries, K)
        for count in ROWS // 100, ROWS // 10, ROWS:
            paths = files(rows[:count], 2, folder)
            with MemoryGrowth() as growth:
                ShardedIndex(paths).search(queries, K)
            yield {
                "Rows": f"{count:,}",
                "Vectors": megabytes(rows[:count].nbytes),
                "Client": megabytes(growth.size),
            }


if __name__ == "__main__":
    main()
