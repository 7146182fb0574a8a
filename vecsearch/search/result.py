"""What a search finds, in terms of rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, Mask, Ragged

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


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

    def kth(self, k: int, otherwise: float) -> Floats:
        """Each query's k-th score, if it has that many."""
        scores, full = np.full(len(self.rows.lengths), otherwise, np.float32), self.rows.lengths >= k
        scores[full] = self.scores[self.rows.offsets[:-1][full] + k - 1]
        return scores

    def reaching(self, floor: float | Floats) -> "Hits":
        """The hits that score at least their query's floor, as float32."""
        with np.errstate(over="ignore"):
            floors = np.broadcast_to(np.float32(floor), len(self.rows.lengths))
        return self.only(self.scores >= floors[self.rows.owners])

    def graph(self, rows: Ints) -> "csr_matrix":
        """These hits of `rows` among themselves, which are in order, as a square matrix."""
        from scipy.sparse import csr_matrix

        has_gaps = len(rows) and rows[-1] >= len(rows)
        columns = rows.searchsorted(self.rows.values) if has_gaps else self.rows.values
        return csr_matrix((self.scores, columns, self.rows.offsets), shape=(len(rows), len(rows)))

    def as_pairs(self, rising: bool = False) -> tuple[Ints, Floats]:
        """Where query i is row i: 2 x pairs of (found row, query), and their scores, in the order of those."""
        rows = np.stack((self.rows.values, self.rows.owners))
        order = np.lexsort((rows[1], rows[0], self.scores if rising else -self.scores))
        return rows[:, order], self.scores[order]
