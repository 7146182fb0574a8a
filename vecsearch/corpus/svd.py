"""Sparse rows -> dense ones, by scikit-learn's randomized SVD."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from vecsearch.corpus.weighting import row_bands
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.parallel import Progress, run_tasks

_NOISE = 1e-5
"""Below this share of the whole, a float32 result is rounding error."""
_ITERATIONS = 5
_PRODUCTS = 2 * _ITERATIONS + 3


class _ThreadedMatrix(csr_matrix):  # type: ignore[misc]
    """A matrix whose products with dense ones use all threads. They are most of the SVD's time."""

    threads: int
    after_product: Callable[[], None]

    @classmethod
    def of(cls, matrix: Any, threads: int, after_product: Callable[[], None]) -> "_ThreadedMatrix":
        threaded = cls(matrix)
        threaded.threads, threaded.after_product = threads, after_product
        return threaded

    @cached_property
    def T(self) -> "_ThreadedMatrix":
        return self.of(csr_matrix(self).T, self.threads, self.after_product)

    @cached_property
    def _bands(self) -> list[tuple[slice, Any]]:
        plain = csr_matrix(self)
        return [(band, plain[band]) for band in row_bands(self)]

    def __matmul__(self, dense: Any) -> Any:
        dense = np.ascontiguousarray(dense)
        product = np.empty((self.shape[0], *dense.shape[1:]), np.result_type(self.dtype, dense.dtype))

        def fill(band: tuple[slice, Any]) -> None:
            product[band[0]] = band[1] @ dense

        run_tasks(fill, self._bands, self.threads)
        self.after_product()
        return product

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
            progress(min(next(products), _PRODUCTS), _PRODUCTS)

    threaded = _ThreadedMatrix.of(single, threads, report)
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
