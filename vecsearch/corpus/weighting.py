"""Counts -> weights that say how much a context tells about a word."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from vecsearch.runtime.parallel import run_tasks

WEIGHTINGS = ("raw", "tfidf", "ppmi")
_BAND_CELLS = 2**18


def tfidf(counts: Any, threads: int) -> Any:
    """log10(1 + count) x log10(words / words that have this context). Each word's row is a document."""
    holders = np.bincount(counts.indices, minlength=counts.shape[1])
    rarity = np.log10(counts.shape[0] / np.maximum(holders, 1))
    return _map_cells(counts, lambda cells, rows, columns: np.log10(cells + 1.0) * rarity[columns], threads)


def ppmi(counts: Any, smoothing: float, threads: int) -> Any:
    """max(0, log2(P(context | word) / P(context))), with P(context) from its count ** `smoothing`."""
    words = np.asarray(counts.sum(axis=1), np.float64).ravel()
    contexts = np.asarray(counts.sum(axis=0), np.float64).ravel() ** smoothing
    total = contexts.sum()

    def weigh(cells: Any, rows: Any, columns: Any) -> Any:
        return np.log2(np.maximum(cells * total / (words[rows] * contexts[columns]), 1))

    return _map_cells(counts, weigh, threads)


def _map_cells(counts: Any, weigh: Any, threads: int) -> Any:
    """The matrix of `weigh(cells, rows, columns)`, without its zeros. Temporary arrays stay small."""
    starts, lengths, weights = counts.indptr, np.diff(counts.indptr), np.empty(counts.nnz)

    def fill(band: slice) -> None:
        cells = slice(starts[band.start], starts[band.stop])
        rows = np.arange(band.start, band.stop).repeat(lengths[band])
        weights[cells] = weigh(counts.data[cells], rows, counts.indices[cells])

    run_tasks(fill, row_bands(counts), threads)
    matrix = csr_matrix((weights, counts.indices.copy(), starts.copy()), shape=counts.shape)
    matrix.eliminate_zeros()
    return matrix


def row_bands(matrix: Any) -> list[slice]:
    """All rows, cut into bands with about as many non-zero cells each."""
    starts = matrix.indptr.searchsorted(np.arange(0, matrix.nnz, _BAND_CELLS))
    return [slice(*band) for band in pairwise(np.unique([0, *starts, matrix.shape[0]]).tolist())]
