"""One chunk of a search, and the one way in which its pairs are scored."""

from typing import Any

import faiss
import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, Mask, Ragged
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.openmp import on_this_thread
from vecsearch.search.request import Formula, Queries, Selection, combine
from vecsearch.search.rounding import blas_error, nearly_one
from vecsearch.store.segment import Store

LOWEST = float(np.finfo(np.float32).min)
"""The floor of a query that takes any row. Rows that may not answer score -inf, which is lower still."""


def pair_products(
    left: Floats,
    left_rows: Ints,
    right: Floats,
    right_rows: Ints,
    measure: Any = faiss.pairwise_indexed_inner_product,
) -> Floats:
    """`left[left_rows[i]] . right[right_rows[i]]`, by FAISS. The rows must exist: FAISS does not check."""
    products = np.empty(len(left_rows), np.float32)
    if len(products):
        arrays = (*map(np.ascontiguousarray, (left, left_rows, right, right_rows)), products)
        pointers = map(faiss.swig_ptr, arrays)
        on_this_thread(measure, left.shape[1], len(products), *pointers)
    return products


def all_products(left: Floats, right: Floats) -> Floats:
    """`left @ right.T`, with the same bits as `pair_products`, which BLAS would not give."""
    products = np.empty((len(left), len(right)), np.float32)
    rows = np.empty(products.shape, np.int64)
    rows[:] = np.arange(len(right))
    pointers = map(faiss.swig_ptr, (products, left, right, rows))
    on_this_thread(faiss.fvec_inner_products_by_idx, *pointers, left.shape[1], *products.shape)
    return products


def pair_cosines(left: Floats, left_rows: Ints, right: Floats, right_rows: Ints) -> Floats:
    """`pair_products` of unit vectors as cosines: never outside -1 to 1, and exactly 1 for a vector and its copy.

    Near 1 a product is blurred by the rounding of the lengths, so there the cosine comes from the distance.
    """
    cosines = np.maximum(pair_products(left, left_rows, right, right_rows), -1)
    if len(near := (cosines > nearly_one(left.shape[1])).nonzero()[0]):
        squares = pair_products(left, left_rows[near], right, right_rows[near], faiss.pairwise_indexed_L2sqr)
        cosines[near] = 1 - squares / 2
    return cosines


class Job:
    """Queries and a selection, checked against a store, in the form that every engine reads.

    `floor[i]` is a score below which no row can be in query i's result. Engines raise it as they learn.
    Threads share it without a lock: any value that one of them writes is a true bound.
    """

    def __init__(self, store: Store, queries: Queries, selection: Selection, threads: int = 1) -> None:
        """`selection` comes from `Selection.for_store`, and describes just these queries."""
        self.store, self.queries, self.threads = store, queries, threads
        self.k, self.stop = selection.k, selection.stop or 0
        self.banned, self.excluded, self.by_dot = selection.banned, selection.excluded, selection.by_dot
        self.linear = queries.formula is Formula.SUM
        self.floor: Floats = np.empty(len(queries), np.float32)
        self.floor[:] = LOWEST if selection.floor is None else np.clip(selection.floor, LOWEST, -LOWEST)
        self.vectors, self.lengths = queries.basis, None
        if self.linear and queries.terms is not None:
            self.vectors, self.lengths = queries.summed(threads)
            if not self.lengths.all():
                self.floor[self.lengths == 0] = np.inf
        if "earlier_copies" in vars(store):
            self.ban_copies()

    def __len__(self) -> int:
        return len(self.floor)

    def largest_norm(self, start: int, stop: int) -> float:
        """The most by which the cosines of these rows are multiplied."""
        return float(self.store.norms[start:stop].max()) if self.by_dot else 1.0

    def slack(self, start: int, stop: int) -> float:
        """How far any float32 evaluation of these rows' scores can lie from the final one."""
        return 2 * blas_error(self.store.dimensions) * self.largest_norm(start, stop)

    def ban_copies(self) -> None:
        """Ban the rows that have enough identical earlier ones to fill any result, since ties go to those."""
        if self.k is not None and self.banned is self.store.zero_rows:
            surplus = self.store.earlier_copies >= self.k + self.exclusions.lengths.max()
            if surplus.any():
                self.banned = surplus if self.banned is None else surplus | self.banned

    def score(self, queries: Ints, rows: Ints) -> Floats:
        """The final score of each (query, row) pair."""
        self.store.guard.check(rows)
        unit, terms, weights = self.store.unchecked, self.queries.terms, self.queries.weights
        if self.by_dot:
            return pair_products(self.vectors, queries, unit, rows) * self.store.norms[rows]
        if self.linear or terms is None or weights is None:
            return pair_cosines(self.vectors, queries, unit, rows)
        cosines = np.stack([pair_products(self.vectors, term, unit, rows) for term in terms[queries].T])
        return combine(self.queries.formula, cosines, weights[queries].T)

    def score_all(self, start: int, stop: int) -> Floats:
        """The final scores of rows `start` to `stop` x queries, masked."""
        rows = self.store.rows(slice(start, stop))
        scores = (
            all_products(self.vectors, rows).T if len(self.vectors) == 1 else all_products(rows, self.vectors)
        )
        terms, weights = self.queries.terms, self.queries.weights
        if not (self.linear or terms is None or weights is None):
            scores = combine(self.queries.formula, scores[:, terms.T].swapaxes(0, 1), weights.T[:, None])
        elif not self.by_dot:
            scores = self.masked(np.maximum(scores, -1, out=scores), start)
            if scores.max(initial=0) > nearly_one(rows.shape[1]):
                lines, queries = (scores > nearly_one(rows.shape[1])).nonzero()
                scores[lines, queries] = self.score(queries, lines + start)
            return scores
        return self.masked(scores, start)

    def masked(self, scores: Floats, start: int) -> Floats:
        """Turn rows x queries of cosines, from row `start` on, into scores. Rows that may not answer get -inf."""
        stop = start + len(scores)
        if self.by_dot:
            scores *= self.store.norms[start:stop, None]
        if self.banned is not None:
            scores[self.banned[start:stop]] = -np.inf
        if self.excluded is not None:
            if scores.shape == (len(self.store.norms), 1):
                scores.put(self.excluded.values, -np.inf)
            elif len(scores) == len(self.store.norms):
                scores[self.excluded.values, self.excluded.owners] = -np.inf
            else:
                pairs, first = self._excluded_pairs, start * len(self)
                inside = pairs[slice(*pairs.searchsorted((first, stop * len(self))))]
                scores[np.divmod(inside - first, len(self))] = -np.inf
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
