"""Picks the engine for a search, and how to cut it up, from rough costs in nanoseconds of one core."""

from collections.abc import Callable
from functools import partial
from math import log

import numpy as np

from vecsearch.errors import InputError
from vecsearch.runtime.parallel import Progress, thread_count
from vecsearch.search import history, shortcuts
from vecsearch.search.driver import EngineMaker, Plan, execute
from vecsearch.search.engines.flat import Flat, warn_of_misjudged_blas
from vecsearch.search.engines.tiles import Exhaustive, Tiles, search_small
from vecsearch.search.job import Job
from vecsearch.search.request import Formula, Hits, Queries, Selection
from vecsearch.search.screen.arguments import LARGEST_K
from vecsearch.search.screen.codes import COARSE, FINE, row_codes
from vecsearch.search.screen.instructions import instruction_path
from vecsearch.store.segment import Store

ENGINES = ("auto", "screen", "faiss")

_SMALL_STORE = 2**22
_SEGMENT = 1.5e10
"""Multiply-adds between two looks at Ctrl-C: a fifth of a second in float32."""
_THREAD_COST = 250e3
_SCAN_START = 150e3
_PROCESSORS = thread_count(None)
_MOST_HELD = 2**21
_MOST_FAISS_FLOATS = 2**25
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
    if engine == "auto" and progress is None and _is_small(queries, stop, store.dimensions):
        return search_small(Job(store, queries, selection), threads >= _PROCESSORS)
    banned, k = selection.banned, selection.k or 0
    if banned is not None and stop - np.count_nonzero(banned[:stop]) < stop // (4 if count > 32 else 32):
        again = partial(search, engine=engine, threads=threads, progress=progress)
        return shortcuts.among_few(again, store, queries, selection, banned)
    run = partial(_run, engine=engine, threads=threads)
    if engine != "faiss" and selection.floor is None and 48 <= k <= stop // 64 and count * k >= 400:
        return shortcuts.from_guessed_floors(partial(run, progress=progress), run, store, queries, selection)
    return run(store, queries, selection, progress=progress)


def _is_small(queries: Queries, rows: int, width: int) -> bool:
    """Whether the job is over before a plan, threads or codes could be made ready for it."""
    count = len(queries)
    if count == 1:
        return rows * width <= _SMALL_STORE
    return (
        queries.formula is Formula.SUM
        and count * rows <= 2**18
        and rows * (width + 64) * (count + 64) <= 2**27 + 2**24
    )


def _run(
    store: Store,
    queries: Queries,
    selection: Selection,
    engine: str,
    threads: int,
    progress: Progress | None = None,
) -> Hits:
    selection = selection.for_store(store)
    order = None if engine == "faiss" else shortcuts.related_together(queries)
    if order is not None:
        queries, selection = queries.take(order), selection.take(order)
    plan = _choose(store, _Costs(store, queries, selection, threads), engine)
    hits = execute(plan, store, queries, selection, progress)
    if order is None:
        return hits
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return hits.take(places)


def fill_caches(store: Store, threads: int) -> None:
    """Build what a saved index should carry so that its first large search starts at once."""
    if len(store) * store.dimensions > _SMALL_STORE:
        row_codes(store, FINE, threads)


class _Costs:
    """A search's plans by each engine, with what they should take."""

    def __init__(self, store: Store, queries: Queries, selection: Selection, threads: int) -> None:
        self.queries, self.threads = queries, threads
        self.count, self.rows, self.width = len(queries), selection.stop or 0, store.dimensions
        self.k, self.linear = selection.k or 0, queries.formula is Formula.SUM
        self.chunk, self.lines = _sharing(queries)
        self.shared = not self.linear or self.lines < 0.7 * self.count
        self.reading = self.rows * self.width / 3

    def faiss(self) -> Plan:
        """FAISS spreads each call over the threads itself. It is fastest at 4,096 queries a call."""
        plan = self._plan(
            lambda job: partial(Flat, threads=self.threads), 4096, cost=0, work=1 / self.threads
        )
        return plan._replace(segment=min(plan.segment, _MOST_FAISS_FLOATS // self.width))

    def plain(self) -> tuple[Plan, float]:
        if self.linear and self.count > 2:
            lines = min(3 * self.lines, self.count)
            cost = self.reading + self.rows * (lines * self.width / 90 + self.count / 2 + 8)
            return self._plan(lambda job: Tiles, 1024 if self.shared else 512, cost), cost
        terms = 1 if self.linear or self.queries.terms is None else self.queries.terms.shape[1]
        cost = self.reading + self.count * self.rows * terms * self.width / 25
        return self._plan(lambda job: Exhaustive, 64, cost, work=4 * terms), cost

    def scan_cost(self, bits: int) -> float:
        products = (self.lines if self.shared else self.count) * self.rows * (self.width / 500 + 0.1)
        sifting = self.count * (self.rows / 50 + 60 * self.k * log(2 + self.rows / (self.k + 1)))
        return self.reading / (8 if bits == COARSE else 4) + products + sifting

    def scan(self, bits: int) -> Plan:
        from vecsearch.search.screen.passes import Screen

        prepare = partial(Screen, shared=self.shared, bits=bits, threads=self.threads)
        if not self.shared:
            return self._plan(prepare, 512, self.scan_cost(bits))
        work = 4 * self.lines / self.count + 1 / 4  # Short segments, so that two long chunks end together.
        return self._plan(prepare, self.chunk, self.scan_cost(bits), work, least=self.chunk * 3 // 4)

    def _plan(
        self, prepare: Callable[[Job], EngineMaker], chunk: int, cost: float, work: float = 1, least: int = 64
    ) -> Plan:
        """`work` is the number of products with a row that one query is worth."""
        chunk = max(min(chunk, _MOST_HELD // max(self.k, 1)), 1)
        segment = int(_SEGMENT / ((self.width + 32) * work * min(chunk, self.count)))
        threads = max(1, min(self.threads, int(cost / _THREAD_COST)))
        return Plan(prepare, chunk, min(least, chunk), segment, threads)


def _choose(store: Store, costs: _Costs, engine: str) -> Plan:
    if engine == "faiss":
        warn_of_misjudged_blas()
        return costs.faiss()
    plain, plain_cost = costs.plain()
    if not (costs.linear or costs.queries.fit_table):
        return plain
    # A query or two cost the memory that they read, which four bits halve.
    small = (
        costs.linear
        and costs.count <= 2
        and 0 < costs.k <= 128 // costs.count**2
        and costs.rows * costs.width >= 2**23
    )
    bits = COARSE if small and history.recurs(store) and history.holds_up(store, COARSE) else FINE
    saving = plain_cost - costs.scan_cost(bits) - _SCAN_START
    scan = engine == "screen" or (
        costs.k <= min(costs.rows // 32, LARGEST_K)
        and history.pays(store, saving, bits, costs.threads)
        and history.holds_up(store, bits)
        and (costs.shared or instruction_path() != "blas")
    )
    return costs.scan(bits) if scan else plain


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
