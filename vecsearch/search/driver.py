"""Runs a plan: spreads a search over chunks of queries, segments of rows, and threads."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from vecsearch.parallel import Progress, run_tasks, spans
from vecsearch.search.blas import single_threaded_blas
from vecsearch.search.codes import BLOCK
from vecsearch.search.engine import Engine
from vecsearch.search.finalists import Finalists, best_of
from vecsearch.search.job import Job
from vecsearch.search.openmp import faiss_threads
from vecsearch.search.queries import Hits, Queries, Selection
from vecsearch.store import Store

EngineMaker = Callable[[Job, Finalists], Engine]


class Plan(NamedTuple):
    prepare: Callable[[Job], EngineMaker]
    """Called once for each chunk. What it returns is called once for each thread on that chunk."""
    chunk: int
    """The most queries in one job."""
    least: int
    """The fewest queries that are worth a pass of their own over the rows."""
    segment: int
    """The most rows between two looks at progress, Ctrl-C and other threads' floors."""
    threads: int


def _even(total: int, most: int, ways: int, multiple: int) -> int:
    """A piece size of about `most` or less that cuts `total` into a multiple of `ways` pieces."""
    pieces = -(-total // (most * ways)) * ways
    return -(-total // (pieces * multiple)) * multiple


def execute(
    plan: Plan, store: Store, queries: Queries, selection: Selection, progress: Progress | None
) -> Hits:
    """Given enough queries, threads take a chunk each, which keeps floors tight. Otherwise they share rows."""
    count, stop = len(queries), selection.stop or 0
    abreast = max(
        n for n in range(1, plan.threads + 1) if plan.threads % n == 0 and (n == 1 or count >= n * plan.least)
    )
    chunks = spans(count, _even(count, plan.chunk, abreast, 8))
    sharers = plan.threads // abreast
    segments = spans(stop, _even(stop, max(plan.segment, 1), sharers, BLOCK))
    cancel, counting, done = threading.Event(), threading.Lock(), 0

    def run_chunk(span: tuple[int, int]) -> Hits:
        whole = len(chunks) == 1
        job = Job(store, queries.part(*span), selection if whole else selection.part(*span), sharers)
        with faiss_threads(1):
            make_engine = plan.prepare(job)
        waiting = iter(segments)

        def run_segments(_: int) -> Finalists:
            nonlocal done
            finalists = Finalists(job)
            with faiss_threads(1):
                engine = make_engine(job, finalists)
                for first, last in waiting:
                    if cancel.is_set():
                        return finalists
                    engine.scan(first, last)
                    if progress is not None:
                        with counting:
                            done += len(job) * (last - first)
                            progress(done // stop, count)
                engine.finish()
            return finalists

        return best_of(run_tasks(run_segments, range(min(sharers, len(segments))), sharers, cancel))

    with single_threaded_blas() if count > 2 else nullcontext():
        return Hits.join(run_tasks(run_chunk, chunks, abreast, cancel))
