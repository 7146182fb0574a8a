"""Picks the engine for a search, and spreads the search over chunks of queries, rows and threads."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from vecsearch.arrays import Ragged
from vecsearch.errors import InputError
from vecsearch.parallel import Progress, run_tasks, spans
from vecsearch.search.blas import single_threaded_blas
from vecsearch.search.engine import Engine
from vecsearch.search.finalists import Finalists, best_of
from vecsearch.search.flat import Flat, warn_of_misjudged_blas
from vecsearch.search.job import Job
from vecsearch.search.openmp import faiss_threads
from vecsearch.search.queries import Formula, Hits, Queries, Selection
from vecsearch.search.tiles import Exhaustive, Tiles, search_one
from vecsearch.store import Store

ENGINES = ("auto", "screen", "faiss")


@dataclass(frozen=True)
class Plan:
    engine: Callable[[Job, Finalists], Engine]
    chunk: int
    rate: float


def search(
    store: Store,
    queries: Queries,
    selection: Selection,
    engine: str = "auto",
    threads: int = 1,
    progress: Progress | None = None,
) -> Hits:
    """The exact result of `selection` for each query. It does not depend on the engine, batch or threads."""
    selection = selection.for_store(store)
    count, stop = len(queries), selection.stop or 0
    if not count or not stop:
        return Hits.none(count)
    kind: type[Engine] = Tiles if queries.formula is Formula.SUM and count > 2 else Exhaustive
    if engine == "faiss":
        if queries.formula is not Formula.SUM:
            raise InputError("The faiss engine ranks by one inner product, which this method is not. Use auto.")
        warn_of_misjudged_blas()
        kind = Flat
    elif count == 1 and stop * store.dimensions < 2**21:
        return search_one(Job(store, queries, selection))
    chunks = spans(count, 512)

    def run_chunk(span: tuple[int, int]) -> Hits:
        job = Job(store, queries.part(*span), selection.part(*span))
        finalists = Finalists(job)
        with faiss_threads(1):
            for segment in spans(stop, 65536):
                kind(job, finalists).scan(*segment)
        return best_of([finalists])

    with single_threaded_blas():
        return Hits.join(run_tasks(run_chunk, chunks, threads))


def saved_caches(store: Store, threads: int) -> None:
    pass
