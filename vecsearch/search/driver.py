"""Runs a plan: spreads a search over chunks of queries, segments of rows, and threads."""

import threading
from collections.abc import Callable
from operator import length_hint
from typing import NamedTuple

from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.parallel import Progress, run_tasks, spans
from vecsearch.search.engines.engine import Engine
from vecsearch.search.job import Job
from vecsearch.search.ranking import Finalists, best_of
from vecsearch.search.request import Hits, Queries, Selection
from vecsearch.search.screen.codes import BLOCK
from vecsearch.store.segment import Store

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


class _Chunk:
    """One job, and the segments of rows that no thread has taken yet."""

    def __init__(self, job: Job, plan: Plan, segments: list[tuple[int, int]]) -> None:
        self.job, self.waiting = job, iter(segments)
        self.make_engine = plan.prepare(job)
        self.found: list[Finalists] = []
        self.helped = threading.Lock()

    def work(self, cancel: threading.Event, advance: Callable[[int], None]) -> None:
        finalists = Finalists(self.job)
        engine = self.make_engine(self.job, finalists)
        self.found.append(finalists)
        for first, last in self.waiting:
            if cancel.is_set():
                return
            engine.scan(first, last)
            advance(len(self.job) * (last - first))
        engine.finish()


def execute(
    plan: Plan, store: Store, queries: Queries, selection: Selection, progress: Progress | None
) -> Hits:
    """Given enough queries, threads take a chunk each, which keeps floors tight. Otherwise they share rows."""
    count, stop = len(queries), selection.stop or 0
    abreast = max(
        n for n in range(1, plan.threads + 1) if plan.threads % n == 0 and (n == 1 or count >= n * plan.least)
    )
    parts = spans(count, _even(count, plan.chunk, abreast, 8))
    sharers = plan.threads // abreast
    segments = spans(stop, _even(stop, max(plan.segment, 1), sharers, BLOCK))
    sharers = min(sharers, len(segments))
    cancel, counting, done = threading.Event(), threading.Lock(), 0
    running: set[_Chunk] = set()

    def advance(pairs: int) -> None:
        nonlocal done
        if progress is not None:
            with counting:
                done += pairs
                progress(done // stop, count)

    def run(part: tuple[int, int] | None) -> Hits | None:
        if part is None:  # No chunk is left to start, so help with those that are behind.
            for chunk in running.copy():
                if length_hint(chunk.waiting) and chunk.helped.acquire(blocking=False):
                    try:
                        chunk.work(cancel, advance)
                    finally:
                        chunk.helped.release()
            return None
        job = Job(
            store, queries.part(*part), selection if len(parts) == 1 else selection.part(*part), sharers
        )
        chunk = _Chunk(job, plan, segments)
        running.add(chunk)
        run_tasks(lambda _: chunk.work(cancel, advance), range(sharers), sharers, cancel)
        running.remove(chunk)
        with chunk.helped:
            return best_of(chunk.found)

    spread = single_threaded_blas(run_tasks) if count > 2 else run_tasks
    results = spread(run, [*parts, *[None] * (abreast - 1)], abreast, cancel)
    return Hits.join([hits for hits in results if hits is not None])
