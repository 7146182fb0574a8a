"""Compares two contestants' answers. Searches go by their float64 scores, so that a tie is no difference."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats

TIE = 2e-6
"""Cosines this close can swap places through float32 rounding."""
_ROUNDING = 1e-5
"""As a share of a vector's length."""


def _cosines(unit: Floats, queries: Floats, *answers: Any) -> Iterator[npt.NDArray[np.float64]]:
    """For each matrix of rows, the cosines with the queries, highest first. A missing or repeated row gets -inf."""
    queries = queries[: min(map(len, answers))]
    directions = queries / np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True)
    for ids in answers:
        lines = np.sort(np.reshape(ids[: len(queries)], (len(queries), -1)), axis=1)
        cosines = np.array([unit[rows] @ query for rows, query in zip(lines, directions, strict=True)])
        cosines[(lines < 0) | (np.diff(lines, axis=1, prepend=-1) == 0)] = -np.inf
        yield -np.sort(-cosines, axis=1)


def agreement(unit: Floats, queries: Floats, first: npt.ArrayLike, second: npt.ArrayLike) -> float:
    """The share of queries for which two matrices of rows are equally good. The shorter one sets how many."""
    ours, theirs = _cosines(unit, queries, first, second)
    return float(np.isclose(ours, theirs, rtol=0, atol=TIE).all(axis=1).mean())


def recall(unit: Floats, queries: Floats, found: npt.ArrayLike, exact: npt.ArrayLike) -> float:
    """The share of the rows found that score as high as the last of the exact answer."""
    ours, truth = _cosines(unit, queries, found, exact)
    return float((ours >= truth[:, -1:] - TIE).mean())


def equal_vectors(first: Any, second: Any) -> float:
    """The share of rows that are equal to float32 rounding. The shorter matrix sets how many."""
    ours, theirs = np.asarray(first[: len(second)]), np.asarray(second[: len(first)])
    return float((np.linalg.norm(ours - theirs, axis=1) <= _ROUNDING * np.linalg.norm(ours, axis=1)).mean())
