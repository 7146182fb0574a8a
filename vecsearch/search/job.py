"""One chunk of a search, and the one way in which its pairs are scored."""

from functools import cached_property

import faiss
import numpy as np

from vecsearch.arrays import Floats, Ints, Mask, Ragged
from vecsearch.search.queries import Formula, Queries, Selection, combine
from vecsearch.store import Store

LOWEST = np.finfo(np.float32).min
"""The floor of a query that takes any row. Rows that may not answer score -inf, which is lower still."""


def pair_products(left: Floats, left_rows: Ints, right: Floats, right_rows: Ints) -> Floats:
    """`left[left_rows[i]] . right[right_rows[i]]`, by FAISS. The rows must exist: FAISS does not check."""
    products = np.empty(len(left_rows), np.float32)
    if len(products):
        arrays = [np.ascontiguousarray(a) for a in (left, left_rows, right, right_rows)]
        pointers = map(faiss.swig_ptr, (*arrays, products))
        faiss.pairwise_indexed_inner_product(left.shape[1], len(products), *pointers)
    return products


def all_products(left: Floats, right: Floats) -> Floats:
    """`left @ right.T`, with the same bits as `pair_products`, which BLAS would not give."""
    products = np.empty((len(left), len(right)), np.float32)
    rows = np.empty(products.shape, np.int64)
    rows[:] = np.arange(len(right))
    pointers = map(faiss.swig_ptr, (products, left, right, rows))
    faiss.fvec_inner_products_by_idx(*pointers, left.shape[1], *products.shape)
    return products


class Job:
    """Queries and a selection, checked against a store, in the form that every engine reads.

    `floor[i]` is a score below which no row can be in query i's result. Engines raise it as they learn.
    Threads share it without a lock: any value that one of them writes is a true bound.
    """

    def __init__(self, store: Store, queries: Queries, selection: Selection, threads: int = 1) -> None:
        """`selection` comes from `Selection.for_store`, and describes just these queries."""
        self.store, self.queries = store, queries
        self.k, self.stop = selection.k, selection.stop or 0
        self.banned, self.excluded, self.by_dot = selection.banned, selection.excluded, selection.by_dot
        self.linear = queries.formula is Formula.SUM
        self.floor: Floats = np.empty(len(queries), np.float32)
        self.floor[:] = LOWEST if selection.floor is None else np.maximum(selection.floor, LOWEST)
        self.vectors, self.lengths = queries.basis, None
        if self.linear and queries.terms is not None:
            self.vectors, self.lengths = queries.summed(threads)
            if not self.lengths.all():
                self.floor[self.lengths == 0] = np.inf

    def __len__(self) -> int:
        return len(self.floor)

    @property
    def rounding(self) -> float:
        """How far two float32 evaluations of one cosine can differ, whatever their order of summing."""
        return (self.store.dimensions + 16) * 2.0**-23

    def slack(self, start: int, stop: int) -> np.float32:
        """`rounding`, in the units of the scores of these rows."""
        return np.float32(self.rounding * (self.store.norms[start:stop].max() if self.by_dot else 1))

    def score(self, queries: Ints, rows: Ints) -> Floats:
        """The final score of each (query, row) pair."""
        unit, terms, weights = self.store.unit, self.queries.terms, self.queries.weights
        if self.linear or terms is None or weights is None:
            scores = pair_products(self.vectors, queries, unit, rows)
            return scores * self.store.norms[rows] if self.by_dot else scores
        cosines = np.stack([pair_products(self.vectors, term, unit, rows) for term in terms[queries].T])
        return combine(self.queries.formula, cosines, weights[queries].T)

    def score_all(self, start: int, stop: int) -> Floats:
        """The final scores of all queries (lines) with rows `start` to `stop` (columns), masked."""
        scores = all_products(self.vectors, self.store.unit[start:stop])
        terms, weights = self.queries.terms, self.queries.weights
        if not (self.linear or terms is None or weights is None):
            scores = combine(self.queries.formula, scores[terms.T], weights.T[:, :, None])
        return self.masked(scores, start)

    def masked(self, scores: Floats, start: int) -> Floats:
        """Cosines with the rows from `start` on, turned in place into scores. Rows that may not answer get -inf."""
        stop = start + scores.shape[1]
        if self.by_dot:
            scores *= self.store.norms[start:stop]
        if self.banned is not None:
            scores[:, self.banned[start:stop]] = -np.inf
        if self.excluded is not None:
            if len(self) == 1 and start == 0 and stop == len(self.store):
                scores[0, self.excluded.values] = -np.inf
            else:
                rows, queries = self._excluded_by_row
                inside = slice(*rows.searchsorted((start, stop)))
                scores[queries[inside], rows[inside] - start] = -np.inf
        return scores

    def allowed(self, queries: Ints, rows: Ints) -> Mask:
        """Which (query, row) pairs may be in the result. A row of -1 may not."""
        allowed: Mask = (rows >= 0) & (rows < self.stop)
        if self.banned is not None:
            allowed &= ~self.banned[rows]
        if self.excluded is not None and len(self.excluded.values):
            pairs, taboo = rows * len(self) + queries, self._excluded_pairs
            allowed &= taboo.take(taboo.searchsorted(pairs), mode="clip") != pairs
        return allowed

    @cached_property
    def exclusions(self) -> Ragged:
        """`excluded`, as empty lists if there is none."""
        return self.excluded or Ragged(np.zeros(len(self) + 1, np.int64), np.empty(0, np.int64))

    @cached_property
    def _excluded_pairs(self) -> Ints:
        return np.sort(self.exclusions.values * len(self) + self.exclusions.owners)

    @cached_property
    def _excluded_by_row(self) -> tuple[Ints, Ints]:
        return np.divmod(self._excluded_pairs, len(self))
