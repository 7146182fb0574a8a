"""Reading a plain matrix of numbers from a stream, for the formats that keep their words elsewhere."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.formats.assembly import GrowingMatrix, block_rows, check_shape
from vecsearch.runtime.arrays import Bytes, Floats
from vecsearch.runtime.parallel import spans
from vecsearch.store.segment import normalize
from vecsearch.text.streams import Stream


def read_blocks(
    stream: Stream, rows: int, dimensions: int, dtype: npt.DTypeLike
) -> Iterator[npt.NDArray[Any]]:
    """The next `rows` rows, a few at a time."""
    for start in range(0, rows, block_rows(dimensions)):
        block = np.empty((min(block_rows(dimensions), rows - start), dimensions), dtype)
        filled = stream.readinto(block.reshape(-1).view(np.uint8).data)
        if filled < block.nbytes:
            raise InputError(
                f"{stream.name} has {start + filled // block[0].nbytes:,} whole rows of the {rows:,} "
                f"expected: {stream.failure or 'it may be a cut download'}."
            )
        yield block


def slice_blocks(matrix: npt.NDArray[Any]) -> Iterator[npt.NDArray[Any]]:
    """The same for a matrix in memory."""
    return (matrix[start:stop] for start, stop in spans(len(matrix), block_rows(matrix.shape[1])))


def collect(
    name: str, blocks: Iterator[npt.NDArray[Any]], rows: int, dimensions: int, believed: bool = True
) -> tuple[Bytes, Floats]:
    """The image of the rows at unit length, and their lengths. Room is taken ahead if they are `believed`."""
    check_shape(name, rows, dimensions)
    matrix = GrowingMatrix(dimensions, rows if believed else 0)
    norms = [normalize(block, matrix.reserve(len(block))) for block in blocks]
    return matrix.finish(), np.concatenate(norms)
