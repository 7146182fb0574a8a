"""Counts -> weights that say how much a context tells about a word."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

WEIGHTINGS = ("raw", "tfidf", "ppmi")


def tfidf(counts: Any) -> Any:
    """log10(1 + count) x log10(words / words that have this context). Each word's row is a document."""
    holders = np.bincount(counts.indices, minlength=counts.shape[1])
    rarity = np.log10(counts.shape[0] / np.maximum(holders, 1))
    return _with_cells(counts, np.log10(counts.data + 1.0) * rarity[counts.indices])


def ppmi(counts: Any, smoothing: float) -> Any:
    """max(0, log2(P(context | word) / P(context))), with P(context) from its count ** `smoothing`."""
    words = np.asarray(counts.sum(axis=1), np.float64).ravel()
    contexts = np.asarray(counts.sum(axis=0), np.float64).ravel() ** smoothing
    chance = words.repeat(np.diff(counts.indptr)) * contexts[counts.indices]
    ratios = np.divide(counts.data * contexts.sum(), chance, out=chance)
    return _with_cells(counts, np.log2(ratios.clip(min=1, out=ratios), out=ratios))


def _with_cells(counts: Any, weights: Any) -> Any:
    """A matrix that has `weights` in place of the counts, without its zeros."""
    matrix = csr_matrix((weights, counts.indices.copy(), counts.indptr.copy()), shape=counts.shape)
    matrix.eliminate_zeros()
    return matrix
