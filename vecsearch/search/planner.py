"""Picks the engine for a search, and how to cut it up, from rough costs in nanoseconds of one core."""

from collections.abc import Callable
from functools import partial
from math import log

import numpy as np

from vecsearch.errors import InputError
from vecsearch.parallel import Progress, thread_count
from vecsearch.search import history, shortcuts
from vecsearch.search.codes import COARSE, FINE, row_codes
from vecsearch.search.driver import EngineMaker, Plan, execute
from vecsearch.search.flat import Flat, warn_of_misjudged_blas
from vecsearch.search.instructions import instruction_path
from vecsearch.search.job import Job
from vecsearch.search.openmp import faiss_threads
from vecsearch.search.queries import Formula, Hits, Queries, Selection
from vecsearch.search.tiles import Exhaustive, Tiles, search_one
from vecsearch.store import Store

ENGINES = ("auto", "screen", "faiss")

_SMALL_STORE = 2**22
"""Numbers. Up to here one query is over before anything could be prepared for it."""
_SEGMENT = 1.5e10
"""Multiply-adds between two looks at Ctrl-C: a fifth of a second in float32."""
_THREAD_COST = 250e3
_SCAN_START = 150e3
_PROCESSORS = thread_count(None)
_MOST_HELD = 2**21
_MOST_LINES = 8192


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
    if engine == "faiss" and queries.formula is not Formula.SUM:
        raise InputError(
            "The faiss engine ranks by one inner product, and this method does not. Use the auto engine."
        )
    if not count or not stop:
        return Hits.none(count)
    if engine == "auto" and count == 1 and stop * store.dimensions <= _SMALL_STORE and progress is None:
        with faiss_threads(1):
            return search_one(Job(store, queries, selection), threads >= _PROCESSORS)
    banned, k = selection.banned, selection.k or 0
    if banned is not None and stop - np.count_nonzero(banned[:stop]) < stop // (4 if count > 32 else 32):
        again = partial(search, engine=engine, threads=threads, progress=progress)
        return shortcuts.among_few(again, store, queries, selection, banned)
    run = partial(_run, engine=engine, threads=threads)
    if engine != "faiss" and selection.floor is None and 48 <= k <= stop // 64 and count * k >= 400:
        return shortcuts.from_guessed_floors(partial(run, progress=progress), run, store, queries, selection)
    return run(store, queries, selection, progress=progress)


def _run(
    store: Store,
    queries: Queries,
    selection: Selection,
    engine: str,
    threads: int,
    progress: Progress | None = None,
) -> Hits:
    selection = selection.for_store(store)
    return execute(_plan(store, queries, selection, engine, threads), store, queries, selection, progress)


def fill_caches(store: Store, threads: int) -> None:
    """Build what a saved index should carry so that its first large search starts at once."""
    if len(store) * store.dimensions > _SMALL_STORE:
        row_codes(store, FINE, threads)


def _plan(store: Store, queries: Queries, selection: Selection, engine: str, threads: int) -> Plan:
    count, rows, width = len(queries), selection.stop or 0, store.dimensions
    linear, k = queries.formula is Formula.SUM, selection.k or 0

    def sized(
        prepare: Callable[[Job], EngineMaker],
        chunk: int,
        cost: float,
        lines: int | None = None,
        least: int = 64,
    ) -> Plan:
        chunk = max(min(chunk, _MOST_HELD // max(k, 1)), 1)
        segment = int(_SEGMENT / ((width + 32) * (lines or min(chunk, count))))
        return Plan(
            prepare, chunk, min(least, chunk), segment, max(1, min(threads, int(cost / _THREAD_COST)))
        )

    reading = rows * width / 3
    if linear and (count > 2 or engine == "faiss"):
        plain_cost = reading + count * rows * (width / 90 + 0.5)
        if engine == "faiss":
            warn_of_misjudged_blas()
            return sized(lambda job: Flat, 2048, plain_cost)
        plain = sized(lambda job: Tiles, 512, plain_cost)
    else:
        terms = 1 if linear or queries.terms is None else queries.terms.shape[1]
        plain_cost = reading + count * rows * terms * width / 25
        plain = sized(lambda job: Exhaustive, 64, plain_cost, 4 * terms * min(count, 64))
    if not (linear or queries.fit_table) or (engine == "auto" and k > rows // 32):
        return plain

    chunk, lines = _sharing(queries)
    shared = not linear or lines < 0.7 * count
    if not shared:
        chunk, lines = 512, count
    scan_cost = (
        reading / 4
        + lines * rows * (width / 500 + 0.1)
        + count * (rows / 50 + 60 * k * log(2 + rows / (k + 1)))
    )
    # A query or two cost the memory that they read, which four bits halve.
    coarse = linear and count <= 2 and 0 < k <= 32 and rows * width >= 2**23
    bits = COARSE if coarse and history.recurs(store) and history.holds_up(store, COARSE) else FINE
    scan_cost -= reading / 8 * (bits == COARSE)
    saving = plain_cost - scan_cost - _SCAN_START
    if engine == "auto" and not (
        history.pays(store, saving, bits, threads) and history.holds_up(store, bits)
    ):
        return plain
    if instruction_path() == "blas" and engine == "auto" and not shared:
        return plain
    from vecsearch.search.screen import Screen

    prepare = partial(Screen, shared=shared, bits=bits, threads=threads)
    at_once = min(chunk, count)
    if not shared:
        return sized(prepare, chunk, scan_cost)
    return sized(
        prepare, chunk, scan_cost, 1 + lines * at_once // count + at_once // 16, least=chunk * 3 // 4
    )


def _sharing(queries: Queries) -> tuple[int, int]:
    """The chunk size at which queries best share their terms, and the lines of all those chunks' tables.

    Small chunks keep a table in cache, so a larger one has to save a good part of the products.
    """
    terms = queries.terms
    if terms is None or not queries.fit_table:
        return 512, len(queries)
    best = 0, 0
    for chunk in 2560, 10240, 40960, 65536:
        pieces = -(-len(terms) // chunk)
        sizes = [np.count_nonzero(np.bincount(part.ravel())) for part in np.array_split(terms, pieces)]
        if not best[0] or (max(sizes) <= _MOST_LINES and sum(sizes) < 0.88 * best[1]):
            best = chunk, int(sum(sizes))
        if pieces == 1:
            break
    return best
