"""Callers' lists and matrices, checked."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Floats
from vecsearch.store.segment import normalize


def as_list(name: str, items: Any) -> list[Any]:
    """A list of `items`. A string is one item."""
    if isinstance(items, str):
        return [items]
    if isinstance(items, bytes) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list, not {type(items).__name__}")
    return list(items)


def as_words(name: str, words: Any) -> list[str]:
    """A list of strings. A string is one word."""
    listed = as_list(name, words)
    if set(map(type, listed)) <= {str}:
        return listed
    for place, word in enumerate(listed):
        if not isinstance(word, str):
            raise InputError(f"{name} must be strings, but item {place} is {word!r:.60}")
    return list(map(str, listed))


def as_matrix(name: str, vectors: npt.ArrayLike, width: int | None = None) -> npt.NDArray[Any]:
    """`vectors` as a matrix of real numbers, with no copy of one that already is. With `width`, one vector will do."""
    if hasattr(vectors, "tocsr"):
        raise InputError(f"{name} must be dense, not a sparse matrix. Its .toarray() makes it so.")
    try:
        matrix = np.asarray(vectors)
        if matrix.dtype.kind == "O":
            matrix = matrix.astype(np.float64)
    except (ValueError, TypeError):
        lines: list[Any] = as_list(name, vectors)
        sizes = [len(line) if hasattr(line, "__len__") else 1 for line in lines]
        for row, size in enumerate(sizes):
            if size != (width or sizes[0]):
                raise InputError(f"Row {row} of {name} has {size} numbers, not {width or sizes[0]}") from None
        raise InputError(f"{name} must be a matrix of numbers") from None
    if matrix.dtype.kind not in "fiub":
        raise InputError(f"{name} must be real numbers, not {matrix.dtype}")
    if width is not None and matrix.ndim == 1:
        matrix = matrix[None] if len(matrix) else matrix.reshape(0, width)
    if matrix.ndim != 2:
        raise InputError(f"{name} must be a matrix with one vector a row, but its shape is {matrix.shape}")
    if width is not None and matrix.shape[1] != width:
        raise InputError(
            f"Row 0 of {name} has {matrix.shape[1]} numbers, but the index has {width} dimensions"
        )
    return matrix


def checked_queries(
    vectors: npt.NDArray[Any], as_units: bool, may_be_zero: bool = False, first_row: int = 0
) -> Floats:
    """Query vectors as float32, and at unit length if `as_units`. Errors count rows from `first_row`."""
    with np.errstate(over="ignore"):
        queries = np.array(vectors, np.float32, order="C")
    lengths = normalize(queries, queries if as_units else None)
    usable = (lengths < np.inf) if may_be_zero else (lengths > 0) & (lengths < np.inf)
    if not usable.all():
        row = int(usable.argmin())
        fault = "holds NaN or infinity as float32" if lengths[row] else "is all zeros, so it has no direction"
        raise InputError(f"The query in row {first_row + row} {fault}")
    return queries
