"""Compares two contestants' answers. Searches go by their float64 scores, so that a tie is no difference."""

from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats

TIE = 2e-6
"""Cosines this close can swap places through float32 rounding."""
_ROUNDING = 1e-5
"""As a share of a vector's length."""


def _cosines(unit: Floats, queries: Floats, ids: npt.ArrayLike) -> npt.NDArray[np.float64]:
    """Each answer's cosine with its query, highest first. A missing or repeated answer gets -inf."""
    lines = np.sort(np.asarray(ids).reshape(len(queries), -1), axis=1)
    cosines = np.empty(lines.shape)
    for query, rows, out in zip(queries.astype(np.float64), lines, cosines, strict=True):
        out[:] = unit[rows] @ (query / np.linalg.norm(query))
    cosines[lines < 0] = -np.inf
    cosines[:, 1:][lines[:, 1:] == lines[:, :-1]] = -np.inf
    return -np.sort(-cosines, axis=1)


def _both(unit: Floats, queries: Floats, first: Any, second: Any) -> list[npt.NDArray[np.float64]]:
    count = min(len(first), len(second))
    return [_cosines(unit, queries[:count], ids[:count]) for ids in (first, second)]


def agreement(unit: Floats, queries: Floats, first: npt.ArrayLike, second: npt.ArrayLike) -> float:
    """The share of queries for which two matrices of rows are equally good. The shorter one sets how many."""
    ours, theirs = _both(unit, queries, first, second)
    return float(np.isclose(ours, theirs, rtol=0, atol=TIE).all(axis=1).mean())


def recall(unit: Floats, queries: Floats, found: npt.ArrayLike, exact: npt.ArrayLike) -> float:
    """The share of the rows found that score as high as the last of the exact answer."""
    ours, truth = _both(unit, queries, found, exact)
    return float((ours >= truth[:, -1:] - TIE).mean())


def equal_vectors(first: Any, second: Any) -> float:
    """The share of rows that are equal to float32 rounding. The shorter matrix sets how many."""
    ours, theirs = np.asarray(first[: len(second)]), np.asarray(second[: len(first)])
    return float((np.linalg.norm(ours - theirs, axis=1) <= _ROUNDING * np.linalg.norm(ours, axis=1)).mean())
