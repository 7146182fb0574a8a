"""What a search is asked: the queries, how each scores a row, and which rows may answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, Mask, Ragged, distinct_rows
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.parallel import run_tasks, spans
from vecsearch.store.segment import Store, normalize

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


@dataclass(frozen=True, eq=False)
class Queries:
    """A batch of queries over shared unit vectors: query `i` combines `basis[terms[i]]` by `formula`.

    Without `terms`, the queries are the rows of `basis` themselves, and may be shorter than 1.
    """

    basis: Floats
    terms: Ints | None = None
    weights: Floats | None = None
    formula: Formula = Formula.SUM

    @classmethod
    def of_rows(cls, unit: Floats, rows: Ints, weights: Floats, formula: Formula = Formula.SUM) -> "Queries":
        """Queries whose terms are `rows` (queries x terms) of `unit`. `weights` is broadcast to that shape."""
        distinct, terms = distinct_rows(rows, len(unit))
        spread = np.broadcast_to(weights, rows.shape).astype(np.float32, order="C")
        return cls(unit[distinct], terms, spread, formula)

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

    def part(self, start: int, stop: int) -> "Queries":
        """Queries `start` to `stop`, with only the basis vectors that they use."""
        if start == 0 and stop >= len(self):
            return self
        return self.take(slice(start, stop))

    def take(self, places: Ints | slice) -> "Queries":
        if self.terms is None or self.weights is None:
            return replace(self, basis=self.basis[places])
        return self.of_rows(self.basis, self.terms[places], self.weights[places], self.formula)

    def summed(self, threads: int = 1) -> tuple[Floats, Floats]:
        """For `Formula.SUM`, each query as one unit vector, and the length of its sum: 0 if that cancels."""
        if self.terms is None or self.weights is None:
            return self.basis, np.ones(len(self), np.float32)
        terms, weights = self.terms, self.weights
        vectors = np.empty((len(self), self.basis.shape[1]), np.float32)
        lengths = np.empty(len(self), np.float32)

        def fill(span: tuple[int, int]) -> None:
            part = slice(*span)
            np.einsum("qt,qtd->qd", weights[part], self.basis.take(terms[part], axis=0), out=vectors[part])
            lengths[part] = normalize(vectors[part], vectors[part])

        run_tasks(fill, spans(len(self), max(1, 2**19 // (terms.shape[1] * vectors.shape[1]))), threads)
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


@dataclass(frozen=True, eq=False)
class Selection:
    """Which rows to return for each query: the best `k` of those that score at least `floor`."""

    k: int | None = 10
    floor: float | Floats | None = None
    stop: int | None = None
    """Only rows before this one are candidates."""
    banned: Mask | None = None
    """Rows that no query may return. Zero rows need not be named."""
    excluded: Ragged | None = None
    """For each query, the rows that it may not return."""
    by_dot: bool = False
    """Multiply each score by the row's original length. For `Formula.SUM` only."""

    def for_store(self, store: Store) -> "Selection":
        """The same with `stop` and `k` within the store's size, and its zero rows banned."""
        stop = len(store) if self.stop is None else min(self.stop, len(store))
        banned = self.banned
        if store.zero_rows is not None and banned is not store.zero_rows:
            banned = store.zero_rows if banned is None else banned | store.zero_rows
        k = None if self.k is None else min(self.k, stop)
        return Selection(k, self.floor, stop, banned, self.excluded, self.by_dot)

    def take(self, places: Ints) -> "Selection":
        """The selection of the queries at these places."""
        floor = self.floor[places] if isinstance(self.floor, np.ndarray) else self.floor
        return replace(self, floor=floor, excluded=self.excluded and self.excluded.take(places))

    def part(self, start: int, stop: int) -> "Selection":
        """The selection of queries `start` to `stop`."""
        floor = self.floor[start:stop] if isinstance(self.floor, np.ndarray) else self.floor
        excluded = self.excluded and self.excluded.part(start, stop)
        return Selection(self.k, floor, self.stop, self.banned, excluded, self.by_dot)


class Hits(NamedTuple):
    """Each query's rows, best first, with ties in row order. `scores` lies beside `rows.values`."""

    rows: Ragged
    scores: Floats

    @classmethod
    def none(cls, queries: int) -> "Hits":
        return cls(Ragged(np.zeros(queries + 1, np.int64), np.empty(0, np.int64)), np.empty(0, np.float32))

    @classmethod
    def join(cls, parts: Sequence["Hits"]) -> "Hits":
        """The hits of several batches, one after another."""
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([part.rows.lengths for part in parts])
        rows = Ragged.from_lengths(lengths, np.concatenate([part.rows.values for part in parts]))
        return cls(rows, np.concatenate([part.scores for part in parts]))

    def replacing(self, places: Ints, others: "Hits") -> "Hits":
        """These hits, with those of the queries at `places` taken from `others`."""
        order = np.arange(len(self.rows.lengths))
        order[places] = len(order) + np.arange(len(places))
        return Hits.join([self, others]).take(order)

    def spread(self, asked: Mask) -> "Hits":
        """These hits in the places where `asked` is true, with none for the queries between."""
        lengths = np.zeros(len(asked), np.int64)
        lengths[asked] = self.rows.lengths
        return Hits(Ragged.from_lengths(lengths, self.rows.values), self.scores)

    def take(self, queries: Ints) -> "Hits":
        moved = Ragged(self.rows.offsets, np.arange(len(self.scores))).take(queries)
        return Hits(Ragged(moved.offsets, self.rows.values[moved.values]), self.scores[moved.values])

    def only(self, keep: Mask) -> "Hits":
        """The hits for which `keep` is true."""
        return Hits(self.rows.only(keep), self.scores[keep])
