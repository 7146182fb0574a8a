"""What a search is asked: the queries, how each scores a row, and which rows may answer."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, Mask, Ragged, distinct_rows
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.parallel import Progress
from vecsearch.search.metrics import COSINE, Metric
from vecsearch.store.segment import Segment, by_blocks, normalize

CANCELLED = 1e-6
"""A sum this much shorter than its terms together is only their rounding error, and has no direction."""
COSMUL_EPSILON = 1e-6
SAME_DIRECTION = 1e-3
"""Pair direction counts a row that is closer to c than this as this far away, to avoid dividing by zero."""


class Formula(IntEnum):
    """How a query turns a row's cosines with its terms, `t0, t1, ...`, and its `weights` into a score."""

    SUM = 0
    """The cosine with the weighted sum of the terms."""
    PRODUCT = 1
    """3CosMul: the product of (1 + t) / 2 over terms of weight 1, over the same for terms of weight -1."""
    DIRECTION = 2
    """The cosine between (row - c) and an offset. Terms: the unit offset and c. Weight 0: their cosine."""
    LOGISTIC = 3
    """LRCos: sigmoid(weight 0 x t0 + weight 1) x t1. Terms: the classifier's unit normal, and c."""


@dataclass(eq=False)
class Queries:
    """A batch of queries over shared unit vectors: query `i` combines `basis[terms[i]]` by `formula`.

    Without `terms`, the queries are the rows of `basis` themselves, of any length unless the metric is the cosine.
    """

    basis: Floats
    terms: Ints | None = None
    weights: Floats | None = None
    formula: Formula = Formula.SUM

    @classmethod
    def of_rows(
        cls, unit: Callable[[Ints], Floats], rows: Ints, weights: Floats, formula: Formula = Formula.SUM
    ) -> "Queries":
        """Queries whose terms are `rows` (queries x terms), which `unit` looks up. `weights` is broadcast to those."""
        distinct, terms = distinct_rows(rows, int(rows.max(initial=0)) + 1)
        spread = np.broadcast_to(weights, rows.shape).astype(np.float32, order="C")
        return cls(unit(distinct), terms, spread, formula)

    def __len__(self) -> int:
        return len(self.basis if self.terms is None else self.terms)

    @cached_property
    def fit_table(self) -> bool:
        """Whether the scan can combine these queries from a table: sums and products must be analogies."""
        weights = self.weights
        if weights is None:
            return False
        if self.formula in (Formula.SUM, Formula.PRODUCT):
            return weights.shape[1] == 3 and bool(
                (np.abs(weights) == 1).all() and (weights @ np.ones(3, np.float32) == 1).all()
            )
        return self.formula is Formula.DIRECTION or bool((weights[:, 0] >= 0).all())

    def analogy_terms(self) -> tuple[Ints, Ints, Ints]:
        """The lines of b, a and c, for sums and products that `fit_table`."""
        assert self.terms is not None and self.weights is not None
        b, c = self.terms[self.weights > 0].reshape(-1, 2).T
        return b, self.terms[self.weights < 0], c

    def take(self, places: Ints | slice) -> "Queries":
        if self.terms is None or self.weights is None:
            return Queries(self.basis[places])
        return self.of_rows(self.basis.__getitem__, self.terms[places], self.weights[places], self.formula)

    def summed(self, threads: int = 1) -> tuple[Floats, Floats]:
        """For `Formula.SUM`, each query as one unit vector, and the length of its sum: 0 if that cancels."""
        if self.terms is None or self.weights is None:
            return self.basis, np.ones(len(self), np.float32)
        terms, weights = self.terms, self.weights
        vectors = np.empty((len(self), self.basis.shape[1]), np.float32)
        lengths = np.empty(len(self), np.float32)

        def fill(part: slice) -> None:
            np.einsum("qt,qtd->qd", weights[part], self.basis.take(terms[part], axis=0), out=vectors[part])
            lengths[part] = normalize(vectors[part], vectors[part])

        by_blocks(fill, len(self), terms.shape[1] * vectors.shape[1] // 2 + 1, threads)
        lengths[lengths <= CANCELLED * np.abs(weights).dot(np.ones(terms.shape[1], np.float32))] = 0
        return vectors, lengths


def combine(formula: Formula, cosines: Floats, weights: Floats) -> Floats:
    """The scores of a formula other than SUM. The first axis of `cosines` and `weights` is the term."""
    if formula is Formula.PRODUCT:
        shifted = np.maximum(1 + cosines, 0) / 2
        above = np.where(weights > 0, shifted, 1).prod(axis=0)
        below = np.where(weights < 0, shifted, 1).prod(axis=0)
        scores = above / (below + COSMUL_EPSILON * (weights < 0).any(axis=0).astype(np.float32))
    elif formula is Formula.DIRECTION:
        scores = (cosines[0] - weights[0]) / np.sqrt(np.maximum(2 - 2 * cosines[1], SAME_DIRECTION**2))
    else:
        with np.errstate(over="ignore"):
            scores = cosines[1] / (1 + np.exp(-weights[0] * cosines[0] - weights[1]))
    return np.asarray(scores, np.float32)


class Filter(NamedTuple):
    """Which rows may answer."""

    stop: int | None = None
    """Only the rows before this one."""
    banned: Mask | None = None
    """Rows that no query may return."""
    excluded: Ragged | None = None
    """For each query, the rows that it may not return."""
    before: Ints | None = None
    """For each query, a `stop` of its own."""
    listed: Ragged | None = None
    """For each query, the only rows that it may return."""

    def take(self, queries: Ints | slice) -> "Filter":
        """The filter of some of the queries."""
        stop, banned, excluded, before, listed = self
        before = None if before is None else before[queries]
        return Filter(
            stop, banned, excluded and excluded.take(queries), before, listed and listed.take(queries)
        )

    def allowed_rows(self) -> int:
        """How many rows before `stop` are not banned."""
        stop = self.stop or 0
        return stop if self.banned is None else stop - int(np.count_nonzero(self.banned[:stop]))

    def banning(self, rows: Mask | None) -> "Filter":
        if rows is None or rows is self.banned:
            return self
        return self._replace(banned=rows if self.banned is None else rows | self.banned)

    def leaving_out(self, rows: Ragged | None) -> "Filter":
        """The same with more rows excluded for each query."""
        excluded = self.excluded.beside(rows) if self.excluded and rows else self.excluded or rows
        return Filter(self.stop, self.banned, excluded, self.before, self.listed)

    def between(self, first: int, last: int) -> "Filter":
        """The same for rows `first` to `last`, counted from 0."""
        stop, banned, excluded, before, listed = self
        excluded, listed = (lists and lists.between(first, last) for lists in (excluded, listed))
        banned = banned[first:last] if banned is not None and banned[first:last].any() else None
        before = None if before is None else before - first
        return Filter(stop and max(stop - first, 0), banned, excluded, before, listed)

    def among(self, rows: Ints) -> "Filter":
        """The same for a view of these rows, which are in order, and neither banned nor past `stop`."""
        excluded = self.excluded
        if excluded is not None:
            places = rows.searchsorted(excluded.values)
            inside = rows.take(places, mode="clip") == excluded.values
            excluded = Ragged(excluded.offsets, places).only(inside)
        return Filter(None, None, excluded, None if self.before is None else rows.searchsorted(self.before))


EVERY_ROW = Filter()


class Request(NamedTuple):
    """For each query, the best `k` of the rows that pass `filter` and score at least `floor`."""

    queries: Queries
    k: int | None = 10
    filter: Filter = EVERY_ROW
    metric: Metric = COSINE
    """Queries with `terms` take only the cosine."""
    floor: float | Floats | None = None

    def take(self, places: Ints | slice) -> "Request":
        floor = self.floor[places] if isinstance(self.floor, np.ndarray) else self.floor
        return Request(self.queries.take(places), self.k, self.filter.take(places), self.metric, floor)

    def for_segment(self, segment: Segment) -> "Request":
        """The same with `stop` and `k` within the segment's size, and its zero rows banned."""
        queries, k, (stop, banned, excluded, before, listed), metric, floor = self
        stop = len(segment) if stop is None else min(stop, len(segment))
        allowed = Filter(stop, banned, excluded, before, listed).banning(segment.zero_rows)
        return Request(queries, k and min(k, stop), allowed, metric, floor)


class How(NamedTuple):
    """The choices that never change an exact result."""

    engine: str = "auto"
    threads: int = 1
    progress: Progress | None = None
