"""Names for the arrays that pass between modules, and the layout of ragged data."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

Floats: TypeAlias = npt.NDArray[np.float32]
Ints: TypeAlias = npt.NDArray[np.int64]
Bytes: TypeAlias = npt.NDArray[np.uint8]
Mask: TypeAlias = npt.NDArray[np.bool_]

LARGEST_FLOAT = float(np.finfo(np.float32).max)


class Ragged(NamedTuple):
    """Lists of integers, stored flat: list `i` is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: Ints
    values: Ints

    @classmethod
    def from_lengths(cls, lengths: npt.ArrayLike, values: Ints) -> "Ragged":
        return cls(np.concatenate(([0], np.cumsum(lengths, dtype=np.int64))), values)

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> "Ragged":
        offsets = np.fromiter(accumulate(map(len, lists), initial=0), np.int64, len(lists) + 1)
        return cls(offsets, np.fromiter(chain.from_iterable(lists), np.int64, offsets[-1]))

    @classmethod
    def from_matrix(cls, matrix: Ints) -> "Ragged":
        return cls(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.ravel())

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def longest(self) -> int:
        """The length of the longest list. One list, as of a single query, needs no array for that."""
        offsets = self.offsets
        return offsets.item(-1) - offsets.item(0) if len(offsets) <= 2 else int(self.lengths.max())

    @property
    def owners(self) -> Ints:
        """For each value, the number of its list."""
        return np.arange(len(self.offsets) - 1).repeat(self.lengths)

    def take(self, lists: Ints | slice) -> "Ragged":
        """The given lists, in that order. From a matrix, each line's lists are joined into one."""
        if isinstance(lists, slice):
            offsets = self.offsets[lists.start : lists.stop + 1]
            return Ragged(offsets - offsets[0], self.values[offsets[0] : offsets[-1]])
        flat = lists.ravel()
        starts = self.offsets[flat]
        lengths = self.offsets[flat + 1] - starts
        places = (starts - (np.cumsum(lengths) - lengths)).repeat(lengths)
        places += np.arange(len(places))
        joined = lengths.reshape(lists.shape).sum(axis=1) if lists.ndim == 2 else lengths
        return Ragged.from_lengths(joined, self.values[places])

    def beside(self, other: "Ragged") -> "Ragged":
        """Each list followed by the other's."""
        lengths = np.append(self.lengths, other.lengths)
        both = Ragged.from_lengths(lengths, np.append(self.values, other.values))
        return both.take(np.arange(len(lengths)).reshape(2, -1).T)

    def between(self, first: int, last: int) -> "Ragged":
        """The same lists with just the values from `first` to `last`, counted from 0."""
        return Ragged(self.offsets, self.values - first).only((self.values >= first) & (self.values < last))

    def only(self, keep: Mask) -> "Ragged":
        """The same lists with just the values for which `keep` is true."""
        return Ragged(np.concatenate(([0], keep.cumsum()))[self.offsets], self.values[keep])


def distinct_rows(rows: Ints, stop: int) -> tuple[Ints, Ints]:
    """The distinct values among `rows`, all below `stop`, in order, and each row's place among them."""
    if rows.size * 100 < stop:
        distinct, inverse = np.unique(rows, return_inverse=True)
        return distinct, inverse.reshape(rows.shape)
    used, places = np.zeros(stop, np.bool_), np.empty(stop, np.int64)  # Marking is faster than sorting.
    used[rows] = True
    distinct = used.nonzero()[0]
    places[distinct] = np.arange(len(distinct))
    return distinct, places[rows]


def gram(rows: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """`rows.T @ rows`, into zeros: OpenBLAS's kernel for Arm's SME lets a NaN in the output's memory through."""
    return np.matmul(rows.T, rows, out=np.zeros((rows.shape[1],) * 2, rows.dtype))


def aligned_empty(size: int, lead: int = 0) -> Bytes:
    """`lead + size` bytes, of which byte `lead` starts a cache line."""
    raw = np.empty(lead + size + 64, np.uint8)
    start = -(raw.ctypes.data + lead) % 64
    return raw[start : start + lead + size]
