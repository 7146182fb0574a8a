"""Fits the linear steps: whitening, and the removal of common components."""

from typing import NamedTuple

import numpy as np

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.parallel import spans
from vecsearch.sentences.frequencies import Doubles
from vecsearch.sentences.settings import Settings

_LEAST_SHRINKAGE = 1e-4
_HALF_TRUSTED_WORDS = 10
_GRID_BITS = 22
_ROWS_AT_ONCE = 2048


class Whitening(NamedTuple):
    """A vector becomes `(vector - centre) @ matrix`."""

    centre: Floats
    matrix: Floats


@single_threaded_blas
def fit_whitening(vectors: Floats, shares: Doubles) -> Whitening:
    """What gives words, drawn by these shares, mean 0 and identity covariance (Yokoi et al. 2024).

    Few words cannot tell the covariance of many dimensions. So it is shrunk towards a sphere, and the mean
    towards 0, the fewer the words are. Otherwise they would all end equally far apart.
    """
    count, dimensions = vectors.shape
    centre, covariance = _moments(vectors, shares)
    variances, axes = _eigen(covariance)
    shrinkage = max((dimensions / max(count, 1)) ** 2, _LEAST_SHRINKAGE)
    typical = variances.mean() if variances.sum() > 1e-10 * (centre @ centre) else 1  # Or all words are one.
    spreads = np.sqrt((variances + shrinkage * typical) / (1 + shrinkage))
    matrix = (axes / spreads) @ axes.T
    trust = count**2 / (count**2 + _HALF_TRUSTED_WORDS**2)
    return Whitening(_rounded(centre * trust), _rounded(matrix))


@single_threaded_blas
def sentence_moment(vectors: Floats, shares: Doubles, length: float) -> Doubles:
    """The expected v vᵀ, where v is the mean of `length` words that are drawn by these shares."""
    centre, covariance = _moments(vectors, shares)
    return np.outer(centre, centre) + covariance / length


@single_threaded_blas
def component_remover(moment: Doubles, settings: Settings) -> Floats:
    """The matrix that removes the first principal axes of `moment`: in `usif`, each by its share."""
    count, (variances, axes) = settings.components, _eigen(moment)
    variances, axes = variances[-count:], axes[:, -count:]
    shares = variances / (variances.sum() or 1) if settings.weighting == "usif" else np.ones(count)
    return _rounded(np.eye(len(moment)) - (axes * shares) @ axes.T)


def _rounded(values: Doubles) -> Floats:
    """On a grid a little coarser than float32, which hides how BLAS's last bits vary with its threads."""
    step = np.ldexp(1.0, np.frexp(np.abs(values).max())[1] - _GRID_BITS)
    rounded: Floats = (np.rint(values / step) * step).astype(np.float32)
    return rounded


def _moments(vectors: Floats, shares: Doubles) -> tuple[Doubles, Doubles]:
    """The weighted mean and covariance, where the shares add up to 1."""
    dimensions, roots = vectors.shape[1], np.sqrt(shares)
    centre, moment = np.zeros(dimensions), np.zeros((dimensions, dimensions))
    for start, stop in spans(len(vectors), _ROWS_AT_ONCE):
        weighted = vectors[start:stop] * roots[start:stop, None]
        centre += roots[start:stop] @ weighted
        moment += weighted.T @ weighted
    return centre, moment - np.outer(centre, centre)


def _eigen(symmetric: Doubles) -> tuple[Doubles, Doubles]:
    if not np.isfinite(symmetric).all():
        raise InputError("The vectors hold NaN or infinity. If they are a saved index, build it again.")
    values, axes = np.linalg.eigh(symmetric)
    return np.maximum(values, 0), axes
