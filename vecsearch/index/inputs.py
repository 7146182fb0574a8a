"""Callers' paths, lists, ids and matrices, checked."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.files import PathLike
from vecsearch.search.metrics import METRICS
from vecsearch.store.ids import Ids
from vecsearch.store.segment import by_blocks, normalize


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


def as_path(name: str, path: PathLike) -> str:
    if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path):
        hint = "" if isinstance(path, str) else " For vectors in memory, use Index or VectorIndex itself."
        raise InputError(f"{name} must be a path, not {str(path)[:60]!r}.{hint}")
    return os.fsdecode(path)


def is_number_id(value: object) -> bool:
    return isinstance(value, int | np.integer) and type(value) is not bool and -(2**63) <= int(value) < 2**63


def as_ids(name: str, ids: Any) -> Ids:
    """Integers as int64, or strings as objects. One id will do."""
    if hasattr(ids, "__array__"):
        array = np.atleast_1d(np.asarray(ids))
        if array.ndim == 1 and array.dtype.kind in "iu" and np.can_cast(array.dtype, np.int64):
            return array.astype(np.int64)
        ids = array.tolist()
    listed = [ids] if isinstance(ids, int) else as_list(name, ids)
    kinds = set(map(type, listed))
    if kinds and all(issubclass(kind, str) for kind in kinds):
        return np.array(as_words(name, listed), object)
    if all(issubclass(kind, int | np.integer) and kind is not bool for kind in kinds):
        with suppress(OverflowError):
            return np.array(list(map(int, listed)), np.int64)
    are_words = isinstance(listed[0], str)
    odd = next(one for one in listed if not (isinstance(one, str) if are_words else is_number_id(one)))
    raise InputError(
        f"{name} must be all integers (int64) or all strings, but there is {odd!r:.60} among them"
    )


def refuse_unordered(ids: Any) -> None:
    if isinstance(ids, set | frozenset):
        raise InputError("ids must be in the order of the vectors, which a set does not keep")


def ids_in_file(ids: Any) -> str | None:
    """A caller's `ids` as the readers of files take them: a name, None for the file's own, or "" for none."""
    return os.fsdecode(ids) if isinstance(ids, str | os.PathLike) else None if ids is None else ""


def metric_for_file(given: str | None, own: str | None) -> str:
    """The caller's metric, or else the file's own, or else the cosine."""
    if not given and own and own not in METRICS:
        raise InputError(
            f"The file's own metric is {own!r:.60}. Choose one of {', '.join(METRICS)} "
            "with --metric (metric= in Python)."
        )
    return given or own or "cosine"


def _as_array(name: str, vectors: Any, width: int | None) -> npt.NDArray[Any]:
    if hasattr(vectors, "tocsr"):
        raise InputError(f"{name} must be dense, not a sparse matrix. Its .toarray() makes it so.")
    try:
        if hasattr(vectors, "__array__"):
            vectors = np.asarray(vectors)
        elif hasattr(vectors, "__dlpack__"):
            vectors = np.from_dlpack(vectors)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        hint = " Pass .detach().float().cpu() of the tensor." * hasattr(vectors, "detach")
        raise InputError(f"{name} cannot be read ({error}).{hint}") from None
    if isinstance(vectors, np.ndarray) and vectors.dtype.kind == "O":  # Such as a column of vectors.
        vectors = vectors.tolist()
    with suppress(ValueError, TypeError, RuntimeError, OverflowError), np.errstate(over="ignore"):
        array = np.asarray(vectors)
        return array.astype(np.float32) if array.dtype.kind in "OV" else array
    lines = vectors if isinstance(vectors, list | tuple) else ()
    sizes = [len(line) if hasattr(line, "__len__") else int(line is not None) for line in lines]
    for row, size in enumerate(sizes):
        if size != (wanted := width or next(filter(None, sizes), 0)):
            raise InputError(f"Row {row} of {name} has {size} numbers, not {wanted}")
    raise InputError(f"{name} must be a matrix of numbers")


def as_matrix(
    name: str, vectors: npt.ArrayLike, width: int | None = None, may_be_one: bool = False
) -> npt.NDArray[Any]:
    """`vectors` as a matrix of real numbers, with no copy of one that already is. With `width`, one vector will do."""
    matrix = (
        vectors
        if type(vectors) is np.ndarray and vectors.dtype.kind == "f"
        else _as_array(name, vectors, width)
    )
    if matrix.dtype.kind not in "fiub":
        is_text = matrix.dtype.kind in "US"
        what = "text. Read a file with load, and encode sentences first" if is_text else matrix.dtype
        raise InputError(f"{name} must be real numbers, not {what}")
    if (width is not None or may_be_one) and matrix.ndim == 1:
        matrix = matrix[None] if len(matrix) else matrix.reshape(0, width or 0)
    if matrix.ndim != 2:
        raise InputError(f"{name} must be a matrix with one vector a row, but its shape is {matrix.shape}")
    refuse_width(name, matrix, width)
    return matrix


def refuse_width(name: str, matrix: npt.NDArray[Any], width: int | None) -> None:
    if width is not None and matrix.shape[1] != width:
        raise InputError(
            f"Row 0 of {name} has {matrix.shape[1]} numbers, but the index has {width} dimensions"
        )


def checked_queries(
    matrix: npt.NDArray[Any], rows: Ints | None, as_units: bool, may_be_zero: bool = False, threads: int = 1
) -> Floats:
    """A copy of some rows, or of all, as float32, and at unit length if `as_units`."""
    queries = np.empty((len(matrix if rows is None else rows), matrix.shape[1]), np.float32)
    if len(matrix) == 1 and rows is None and matrix.dtype == np.float32:
        lengths = normalize(matrix, queries) if as_units else normalize(queries := matrix.copy(), None)
    else:
        lengths = np.empty(len(queries), np.float32)

        @np.errstate(over="ignore")
        def fill(some: slice) -> None:
            queries[some] = matrix[some if rows is None else rows[some]]
            lengths[some] = normalize(queries[some], queries[some] if as_units else None)

        by_blocks(fill, len(queries), max(matrix.shape[1], 1), threads)
    least = -1 if may_be_zero else 0
    if len(lengths) == 1 and least < lengths.item() < np.inf:
        return queries
    if not (usable := (lengths > least) & (lengths < np.inf)).all():
        row = int(usable.argmin())
        fault = "holds NaN or infinity as float32" if lengths[row] else "is all zeros, so it has no direction"
        raise InputError(f"The query in row {row if rows is None else rows[row]} {fault}")
    return queries
