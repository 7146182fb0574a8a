"""Compares two contestants' answers. Searches go by their float64 scores, so that a tie is no difference."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.parallel import spans

Doubles: TypeAlias = npt.NDArray[np.float64]

TIE = 2e-6
"""Cosines this close can swap places through float32 rounding."""
_ROUNDING = 1e-5
"""As a share of a vector's length."""
_BLOCK_NUMBERS = 2**16


def _scored(rows: Floats, queries: Floats, ids: Any, metric: str) -> tuple[Doubles, Doubles]:
    """Each query's scores for its line of `ids`, highest first, and how far apart two may be and tie.

    A missing or repeated row scores -inf.
    """
    lines = np.sort(np.reshape(ids[: len(queries)], (len(queries), -1)).astype(np.int64), axis=1)
    scores, ties = np.empty(lines.shape), np.full((len(lines), 1), TIE)
    for start, stop in spans(len(lines), max(_BLOCK_NUMBERS // (lines.shape[1] * rows.shape[1]), 1)):
        found = rows.take(lines[start:stop], axis=0, mode="clip").astype(np.float64)
        asked = queries[start:stop, None].astype(np.float64)
        if metric == "l2":
            scores[start:stop] = -np.sqrt(np.vecdot(found - asked, found - asked))
            ties[start:stop] = -_ROUNDING * scores[start:stop].min(axis=1, keepdims=True)
            continue
        scores[start:stop], lengths = (
            np.vecdot(found, asked),
            np.sqrt(np.vecdot(found, found) * np.vecdot(asked, asked)),
        )
        if metric == "cosine":
            scores[start:stop] /= np.where(lengths, lengths, 1)
        else:
            ties[start:stop] *= lengths.max(axis=1, keepdims=True)
    scores[(lines < 0) | (lines >= len(rows)) | (np.diff(lines, axis=1, prepend=-1) == 0)] = -np.inf
    return -np.sort(-scores, axis=1), ties


def agreement(rows: Floats, queries: Floats, first: Any, second: Any, metric: str = "cosine") -> float:
    """The share of queries for which two matrices of rows are equally good. The shorter one sets how many."""
    queries = queries[: min(len(first), len(second))]
    (ours, _), (theirs, ties) = (_scored(rows, queries, ids, metric) for ids in (first, second))
    return float(np.isclose(ours, theirs, rtol=0, atol=ties).all(axis=1).mean())


def recall(rows: Floats, queries: Floats, found: Any, exact: Any, metric: str = "cosine") -> float:
    """The share of the rows found that score as high as the last of the exact answer."""
    queries = queries[: min(len(found), len(exact))]
    (ours, _), (truth, ties) = (_scored(rows, queries, ids, metric) for ids in (found, exact))
    return float((ours >= truth[:, -1:] - ties).mean())


def equal_vectors(first: Any, second: Any) -> float:
    """The share of rows that are equal to float32 rounding. The shorter matrix sets how many."""
    ours, theirs = np.asarray(first[: len(second)]), np.asarray(second[: len(first)])
    return float((np.linalg.norm(ours - theirs, axis=1) <= _ROUNDING * np.linalg.norm(ours, axis=1)).mean())
