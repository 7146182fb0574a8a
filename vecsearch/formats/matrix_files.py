"""Files that hold a matrix of vectors, and perhaps their ids."""

from typing import Any, NamedTuple

import numpy as np

from vecsearch.runtime.parallel import Progress


class MatrixFile(NamedTuple):
    vectors: Any
    ids: Any = None
    metric: str | None = None
    """The one that the file itself names."""


def read(path: str, ids: str | None = None, progress: Progress | None = None) -> MatrixFile:
    """`ids` names a column of the file, or a file of ids."""
    return MatrixFile(np.load(path, mmap_mode="r"))
