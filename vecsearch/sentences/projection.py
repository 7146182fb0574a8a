"""Fits the linear steps: whitening, and the removal of common components."""

from typing import NamedTuple

import numpy as np

from vecsearch.arrays import Floats
from vecsearch.search.blas import single_threaded_blas
from vecsearch.sentences.frequencies import Doubles

_LEAST_SHRINKAGE = 1e-4


class Whitening(NamedTuple):
    """A vector becomes `(vector - centre) @ matrix`."""

    centre: Floats
    matrix: Floats


def fit_whitening(vectors: Floats, shares: Doubles) -> Whitening:
    """What gives words, drawn by these shares, a mean of 0 and the identity as covariance (Yokoi et al. 2024).

    Few words cannot tell the covariance of many dimensions. So it is shrunk towards a sphere, and the mean
    towards 0, the more as the dimensions outnumber the words. Otherwise all words would end equally far apart.
    """
    count, dimensions = vectors.shape
    centre, covariance = _moments(vectors, shares)
    variances, axes = _eigen(covariance)
    shrinkage = max((dimensions / max(count, 1)) ** 2, _LEAST_SHRINKAGE)
    typical = variances.mean() if count > 1 and variances.any() else 1
    spreads = np.sqrt((variances + shrinkage * typical) / (1 + shrinkage))
    with single_threaded_blas():
        matrix = (axes / spreads) @ axes.T
    trust = count**2 / (count**2 + 100)
    return Whitening((centre * trust).astype(np.float32), matrix.astype(np.float32))


def sentence_moment(vectors: Floats, shares: Doubles, length: float) -> Doubles:
    """The expected v vᵀ, where v is the mean of `length` words that are drawn by these shares."""
    centre, covariance = _moments(vectors, shares)
    return np.outer(centre, centre) + covariance / length


def component_remover(moment: Doubles, count: int, partly: bool) -> Floats:
    """The matrix that removes the first principal axes of `moment`: `partly`, each by its share among them."""
    variances, axes = _eigen(moment)
    variances, axes = variances[-count:], axes[:, -count:]
    shares = variances / (variances.sum() or 1) if partly else np.ones(count)
    with single_threaded_blas():
        remover: Floats = (np.eye(len(moment)) - (axes * shares) @ axes.T).astype(np.float32)
    return remover


# BLAS runs on one thread here, because the last bits of its results change with their number.


def _moments(vectors: Floats, shares: Doubles) -> tuple[Doubles, Doubles]:
    """The weighted mean and covariance. The vectors are overwritten."""
    scale = float(max(vectors.max(initial=0), -vectors.min(initial=0))) or 1
    with single_threaded_blas():
        centre = shares.astype(np.float32) @ vectors
        vectors -= centre
        vectors *= (np.sqrt(shares) / scale).astype(np.float32)[:, None]
        return centre.astype(np.float64), (vectors.T @ vectors).astype(np.float64) * scale**2


def _eigen(symmetric: Doubles) -> tuple[Doubles, Doubles]:
    with single_threaded_blas():
        values, axes = np.linalg.eigh(symmetric)
    return np.maximum(values, 0), axes
