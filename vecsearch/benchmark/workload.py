"""What is searched, with which queries, and the right answers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from vecsearch.benchmark import answers
from vecsearch.errors import InputError, MissingFileError, one_of
from vecsearch.formats import matrix_files
from vecsearch.formats.matrix_files import kinds
from vecsearch.index.inputs import as_matrix, checked_queries
from vecsearch.index.vectors import VectorIndex
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.search.metrics import METRICS
from vecsearch.store.segment import normalize

_FEWEST_ROWS = 20
SCORED_QUERIES, TUNING_QUERIES = 4096, 4096
"""The most of each."""
_FEWEST_TUNING_QUERIES = 100
_MOST_HELD_OUT = 0.2
"""As a share of the rows."""


def refuse_few(count: int, what: str) -> None:
    if count < _FEWEST_ROWS:
        raise InputError(f"A benchmark needs at least {_FEWEST_ROWS} {what}, not {count}")


def own_queries(path: str, matrix: npt.NDArray[Any]) -> tuple[Any, Any]:
    """The queries and the true neighbours that ann-benchmarks keeps beside `matrix`, or None for each."""

    def beside(name: str) -> Any:
        try:
            return matrix_files.read(f"{path}/{name}", "").vectors
        except MissingFileError:
            return None

    if kinds.is_piped(path) or kinds.kind_of(path)[::2] not in ((kinds.HDF5, None), (kinds.NPZ, None)):
        return None, None
    queries = beside("test")
    return (
        (None, None) if queries is None or np.array_equal(queries, matrix) else (queries, beside("neighbors"))
    )


@dataclass(frozen=True)
class Workload:
    """Under the cosine, rows and queries have unit length."""

    rows: Floats
    places: Ints
    """Each row's number in the matrix that it came from."""
    queries: Floats
    metric: str
    k: int
    are_given: bool = False
    """Whether the queries came from elsewhere than the matrix."""
    neighbours: Ints | None = None
    """The true ones, if they came with the queries."""

    @classmethod
    def of(
        cls,
        matrix: npt.NDArray[Any],
        metric: str = "cosine",
        k: int = 10,
        queries: npt.NDArray[Any] | None = None,
        neighbours: npt.NDArray[Any] | None = None,
    ) -> Self:
        """Without `queries`, rows are held out. `neighbours` are used if they hold k rows for each query."""
        as_units = METRICS[one_of("metric", metric, METRICS)].takes_directions
        with np.errstate(over="ignore"):
            rows = as_matrix("the vectors", matrix).astype(np.float32, "C")
        lengths = normalize(rows, rows if as_units else None)
        for row in np.flatnonzero(~np.isfinite(lengths))[:1]:
            raise InputError(f"Row {row} of the vectors holds NaN or infinity as float32")
        places = np.flatnonzero(lengths) if as_units else np.arange(len(rows))
        refuse_few(len(places), "vectors")
        if len(places) < len(rows):
            rows, neighbours = rows[places], None
        work = cls(rows, places, rows[:0], metric, min(k, len(rows)))
        if queries is None:
            return work._holding_out(SCORED_QUERIES + TUNING_QUERIES)
        if not len(queries):
            raise InputError("The file of queries holds none")
        asked = checked_queries(
            as_matrix("the queries", queries, rows.shape[1]), None, as_units, not as_units
        )
        some = np.random.default_rng(0).permutation(len(asked))[: SCORED_QUERIES + TUNING_QUERIES]
        if neighbours is None or neighbours.shape[1] < work.k:
            return replace(work, queries=asked[some], are_given=True)
        true = neighbours[:, : work.k]
        if (
            len(true) != len(asked)
            or true.dtype.kind not in "iu"
            or not 0 <= true.min() <= true.max() < len(rows)
        ):
            raise InputError(
                f"The true neighbours must be row numbers below {len(rows):,}, for each of {len(asked):,} queries"
            )
        return replace(work, queries=asked[some], are_given=True, neighbours=true[some].astype(np.int64))

    @classmethod
    def over(cls, rows: Floats, metric: str = "cosine", k: int = 10) -> Self:
        """Rows that are ready as they are, for a caller who brings the queries."""
        return cls(rows, np.arange(len(rows)), rows[:0], metric, k)

    def split(self) -> tuple[Self, Self]:
        """One workload to score and one to tune on, over the same rows. Too few queries are all kept for the first."""
        count = min(len(self.queries) // 2, TUNING_QUERIES)
        if count >= _FEWEST_TUNING_QUERIES:
            return self._asking(slice(-count)), self._asking(slice(-count, None))
        tuning = self._holding_out(TUNING_QUERIES)
        return replace(tuning, queries=self.queries, are_given=self.are_given), tuning

    @cached_property
    def exact(self) -> Ints:
        """The answers of our exact engine."""
        return VectorIndex(self.rows, self.metric).search(self.queries, self.k).ids

    def recall(self, found: Ints) -> float:
        """Of the answers to the first queries."""
        true = self.exact if self.neighbours is None else self.neighbours
        return answers.recall(self.rows, self.queries, found, true, self.metric)

    def agreement(self, found: Ints) -> float:
        return answers.agreement(self.rows, self.queries, found, self.exact, self.metric)

    def describe(self) -> str:
        source = "given" if self.are_given else "held out"
        true = ", with their true neighbours" * (self.neighbours is not None)
        return f"{len(self.queries):,} {source}{true}"

    def _asking(self, some: slice) -> Self:
        true = None if self.neighbours is None else self.neighbours[some]
        return replace(self, queries=self.queries[some], neighbours=true)

    def _holding_out(self, most: int) -> Self:
        count = min(most, int(_MOST_HELD_OUT * len(self.rows)))
        out = np.random.default_rng(0).choice(len(self.rows), count, replace=False)
        rows, places = np.delete(self.rows, out, axis=0), np.delete(self.places, out)
        return type(self)(rows, places, self.rows[out], self.metric, min(self.k, len(rows)))
