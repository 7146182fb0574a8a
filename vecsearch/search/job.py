"""One chunk of a search on one segment, in the form that every engine reads."""

import numpy as np

from vecsearch.runtime.arrays import LARGEST_FLOAT, Floats, Ints, Mask, Ragged
from vecsearch.runtime.caching import cached_property
from vecsearch.search.metrics import Frame, Probes, all_products, pair_products
from vecsearch.search.request import Formula, Request, combine
from vecsearch.search.rounding import UNDERFLOW, blas_error
from vecsearch.store.segment import Segment

LOWEST = -LARGEST_FLOAT
"""The floor of a query that takes any row. Rows that may not answer score -inf, which is lower still."""
_PLAIN, _NO_FLOOR = Frame(), np.float32(LOWEST)


def given_floor(floor: float | Floats | None) -> np.float32 | Floats:
    """A request's floor as finite float32."""
    return _NO_FLOOR if floor is None else np.float32(np.clip(floor, LOWEST, -LOWEST))


class Job:
    """Queries and their filter, over the places of a segment.

    `floor[i]` is a score below which no row can be in query i's result. Engines raise it as they learn.
    Threads share it without a lock: any value that one of them writes is a true bound, or at most one of `guesses`.
    """

    is_given_up = False
    """Whether an engine found that it could not rule out enough rows, and left the job to another."""

    def __init__(self, segment: Segment, request: Request, threads: int = 1) -> None:
        """`request` comes from `Request.for_segment`."""
        self.segment, self.threads = segment, threads
        self.queries, self.k, self.filter, self.metric, floor = request
        stop, self.banned, self.excluded, self.before, listed = self.filter
        self.stop, self.linear = stop or 0, self.queries.formula is Formula.SUM
        self.floor: Floats = np.empty(len(self.queries), np.float32)
        self.floor[:] = given_floor(floor)
        self.guesses: list[Floats] = []
        """For each pass that took floors on trust, the highest. The result is exact if k rows do reach them."""
        self.vectors, self.sum_lengths = self.queries.basis, None
        if self.linear and self.queries.terms is not None:
            self.vectors, self.sum_lengths = self.queries.summed(threads)
            self.floor[self.sum_lengths == 0] = np.inf
        if self.metric.takes_directions:  # Nothing to work out, and a small job saves a tenth of its time.
            self.frame, self.probes = _PLAIN, Probes(self.vectors)
        if listed is None and "earlier_copies" in vars(segment):
            self.ban_copies()

    def __len__(self) -> int:
        return len(self.floor)

    @cached_property
    def frame(self) -> Frame:
        return self.metric.frame(self.segment, self.threads)

    @cached_property
    def probes(self) -> Probes:
        return self.metric.probes(self.vectors, self.frame)

    def slack(self, places: slice, error: float | Floats | None = None) -> float | Floats:
        """For each query, how far a float32 estimate for these places can lie from the final score.

        `error` is that distance for unit vectors, if it is known to be other than two sums' worth.
        """
        error = 2 * blas_error(self.segment.dimensions) if error is None else error
        if self.metric.takes_directions:
            return error
        frame, probes = self.frame, self.probes
        assert frame.lengths is not None and probes.lengths is not None
        longest = frame.lengths[places].max()
        largest = probes.lengths * longest
        if frame.biases is not None and probes.offsets is not None:
            largest += np.abs(probes.offsets) + np.abs(frame.biases[places]).max()
        slack: Floats = error * largest + UNDERFLOW * (1 + probes.lengths + longest)
        return slack

    def estimates(self, products: Floats, places: slice) -> Floats:
        """Turn places x queries of products in the frame into masked estimates of the scores, in place."""
        if not self.metric.takes_directions:
            self.frame.finish(products, places)
            if self.probes.offsets is not None:
                products += self.probes.offsets
        return self._masked(products, places)

    def score(self, queries: Ints, places: Ints) -> Floats:
        """The final score of each (query, place) pair."""
        segment, terms, weights = self.segment, self.queries.terms, self.queries.weights
        segment.check(places)
        if self.linear or terms is None or weights is None:
            return self.metric.pairs(self.vectors, queries, segment, places)
        rows = segment.row_numbers(places)
        cosines = [pair_products(self.vectors, term, segment.floats, rows) for term in terms[queries].T]
        return combine(self.queries.formula, np.stack(cosines), weights[queries].T)

    def score_all(self, places: slice) -> Floats:
        """The final scores of places x queries, masked."""
        terms, weights = self.queries.terms, self.queries.weights
        if self.linear or terms is None or weights is None:
            return self._masked(self.metric.table(self.vectors, self.segment, places), places)
        cosines = all_products(self.segment.rows(places), self.vectors)[:, terms.T].swapaxes(0, 1)
        return self._masked(combine(self.queries.formula, cosines, weights.T[:, None]), places)

    def _masked(self, scores: Floats, places: slice) -> Floats:
        """Give -inf to the pairs that may not answer."""
        if self.banned is not None:
            scores[self.banned[places]] = -np.inf
        if self.before is not None and self.before.min() < places.stop:
            scores[np.arange(places.start, places.stop)[:, None] >= self.before] = -np.inf
        if self.excluded is not None:
            if scores.shape == (len(self.segment), 1):
                scores.put(self.excluded.values, -np.inf)
            else:
                pairs, first = self._excluded_pairs, places.start * len(self)
                inside = pairs[slice(*pairs.searchsorted((first, places.stop * len(self))))]
                scores[np.divmod(inside - first, len(self))] = -np.inf
        return scores

    def allowed(self, queries: Ints, places: Ints) -> Mask:
        """Which (query, place) pairs may be in the result. A place of -1 may not."""
        allowed: Mask = (places >= 0) & (places < self.stop)
        if self.banned is not None:
            allowed &= ~self.banned.take(places, mode="clip")
        if self.before is not None:
            allowed &= places < self.before[queries]
        if self.excluded is not None and len(self.excluded.values):
            pairs, taboo = places * len(self) + queries, self._excluded_pairs
            allowed &= taboo.take(taboo.searchsorted(pairs), mode="clip") != pairs
        return allowed

    def ban_copies(self) -> None:
        """Ban the rows that have enough identical earlier ones to fill any result, since ties go to those."""
        if self.k is not None and self.banned is self.segment.zero_rows and self.segment.is_ascending:
            surplus = self.segment.earlier_copies >= self.k + self.exclusions.longest
            if surplus.any():
                self.banned = surplus if self.banned is None else surplus | self.banned

    @cached_property
    def exclusions(self) -> Ragged:
        """`excluded`, as empty lists if there is none."""
        return self.excluded or Ragged(np.zeros(len(self) + 1, np.int64), np.empty(0, np.int64))

    @cached_property
    def _excluded_pairs(self) -> Ints:
        return np.sort(self.exclusions.values * len(self) + self.exclusions.owners)
