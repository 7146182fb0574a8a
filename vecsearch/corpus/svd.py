"""Sparse rows -> dense ones, by scikit-learn's randomized SVD."""

from collections.abc import Callable
from itertools import count, pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.parallel import Progress, run_tasks

_NOISE = 1e-5
"""Below this share of the whole, a float32 result is rounding error."""
_BAND_CELLS = 2**18
_ITERATIONS = 5
_PRODUCTS = 2 * _ITERATIONS + 3


class _ThreadedMatrix(csr_matrix):  # type: ignore[misc]
    """A matrix whose products with dense ones use all threads. They are most of the SVD's time."""

    def __init__(self, plain: Any, threads: int, after_product: Callable[[], None]) -> None:
        super().__init__(plain)
        self.threads, self.after_product = threads, after_product
        starts = plain.indptr.searchsorted(np.arange(0, plain.nnz, _BAND_CELLS))
        self.bands = [plain[first:stop] for first, stop in pairwise(np.unique([0, *starts, plain.shape[0]]))]

    @cached_property
    def T(self) -> "_ThreadedMatrix":
        return _ThreadedMatrix(csr_matrix(self).T.tocsr(), self.threads, self.after_product)

    def __matmul__(self, dense: Any) -> Any:
        dense = np.ascontiguousarray(dense)
        parts = run_tasks(lambda band: band @ dense, self.bands, self.threads)
        self.after_product()
        return np.concatenate(parts)

    def __rmatmul__(self, dense: Any) -> Any:
        return (self.T @ dense.T).T


def dense_rows(
    matrix: Any, dimensions: int, power: float, seed: int, threads: int, progress: Progress | None
) -> Floats:
    """U S^`power`, where U S V' is the truncated SVD of `matrix`.

    A row that the kept dimensions say nothing about is zero, not the noise that would pass for a direction.
    """
    single = csr_matrix((matrix.data.astype(np.float32), matrix.indices, matrix.indptr), shape=matrix.shape)
    products = count(1)

    def report() -> None:
        if progress is not None:
            progress(next(products), _PRODUCTS)

    threaded = _ThreadedMatrix(single, threads, report)
    generator = np.random.RandomState(np.random.MT19937(seed))
    # BLAS threads spin after each step, and would take the cores from the sparse products that follow.
    with threadpool_limits(1, "blas"):
        _, singular, right = randomized_svd(threaded, dimensions, n_iter=_ITERATIONS, random_state=generator)
    rows: Floats = threaded @ right.T
    whole = np.sqrt(single.power(2) @ np.ones(single.shape[1], np.float32))
    rows[np.linalg.norm(rows, axis=1) <= _NOISE * whole] = 0
    real = singular > _NOISE * singular[0]
    rows *= np.power(singular, power - 1, where=real, out=np.zeros_like(singular))
    return rows
