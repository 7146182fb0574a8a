"""Where the vectors live: once, at unit length, in the bytes of a FAISS `IndexFlatIP`."""

import struct
from collections import Counter
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Bytes, Floats, Ints, Mask, aligned_empty
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.checking import ALL, Deferred, Guard, Rows
from vecsearch.runtime.parallel import run_tasks, spans

MAX_ROWS = 2**31 - 1024
MAX_DIMENSIONS = 65_536
SAMPLE_STRIDE = 32

_HEADER = struct.Struct("<4siqqq?iQ")
HEADER_SIZE = _HEADER.size


def faiss_header(rows: int, dimensions: int) -> bytes:
    """What FAISS writes before the floats of a flat inner-product index."""
    return _HEADER.pack(b"IxFI", dimensions, rows, 1 << 20, 1 << 20, True, 0, rows * dimensions)


def allocate(rows: int, dimensions: int) -> tuple[Bytes, Floats]:
    """Room for a store's image, and the matrix inside it for the caller to fill."""
    if rows > MAX_ROWS or not 1 <= dimensions <= MAX_DIMENSIONS:
        raise InputError(
            f"{rows:,} vectors of {dimensions:,} dimensions: "
            f"the limits are {MAX_ROWS:,} vectors, and 1 to {MAX_DIMENSIONS:,} dimensions"
        )
    image = aligned_empty(rows * dimensions * 4, HEADER_SIZE)
    return image, image[HEADER_SIZE:].view(np.float32).reshape(rows, dimensions)


def normalize(vectors: npt.NDArray[Any], out: Floats) -> Floats:
    """Write the rows at unit length to `out`, which may be `vectors`, and return their lengths.

    A zero row stays zero. A row with NaN or infinity has a length that is not finite.
    """
    with np.errstate(all="ignore"):
        rows = np.ascontiguousarray(vectors, np.float32)
        norms: Floats = np.sqrt(np.vecdot(rows, rows))
        # Squares overflow or vanish in float32 long before the numbers themselves do.
        extreme = np.flatnonzero(~((norms > 1e-15) & (norms < 1e15)))
        wide = rows[extreme].astype(np.float64)
        np.divide(rows, norms[:, None], out=out)
        if len(extreme):
            lengths = np.linalg.norm(wide, axis=1)
            norms[extreme] = lengths
            out[extreme] = wide / np.where(lengths > 0, lengths, 1)[:, None]
    return norms


@dataclass(frozen=True, eq=False)
class Store:
    """Unit vectors and their original lengths.

    `image` is a serialized FAISS index whose floats are aligned, in memory or in a mapped file.
    `cache` holds arrays derived from the vectors, by tag. Any of them can be dropped and rebuilt.
    """

    image: Bytes
    dimensions: int
    norms: Deferred[Floats] = Deferred()  # noqa: RUF009
    cache: MutableMapping[str, Bytes] = field(default_factory=dict)
    guard: Guard = field(default_factory=Guard)
    tallies: Counter[str] = field(default_factory=Counter)
    """What the planner remembers of earlier searches, to tell when building a cache will pay."""

    @classmethod
    def adopt(cls, image: Bytes, norms: Floats, dimensions: int) -> "Store":
        """The store in an image from `allocate`, whose first `len(norms)` rows are now at unit length."""
        image[:HEADER_SIZE] = np.frombuffer(faiss_header(len(norms), dimensions), np.uint8)
        return cls(image[: HEADER_SIZE + len(norms) * dimensions * 4], dimensions, norms)

    @classmethod
    def from_vectors(cls, vectors: npt.NDArray[Any], threads: int = 1) -> "Store":
        """A normalized copy of a matrix of numbers. The caller checks that the norms are finite."""
        rows, dimensions = vectors.shape
        image, unit = allocate(rows, dimensions)
        norms = np.empty(rows, np.float32)

        def fill(span: tuple[int, int]) -> None:
            part = slice(*span)
            norms[part] = normalize(vectors[part], unit[part])

        run_tasks(fill, spans(rows, max(1, 2**18 // dimensions)), threads)
        return cls.adopt(image, norms, dimensions)

    def __len__(self) -> int:
        return len(self.unchecked)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.unit, self.norms)

    @cached_property
    def unchecked(self) -> Floats:
        """The rows at unit length, for whoever passes those that it reads to `guard`.

        Read-only, so that kernels compile once for memory and files alike.
        """
        unit = self.image[HEADER_SIZE:].view(np.float32).reshape(-1, self.dimensions)
        unit.flags.writeable = False
        return unit

    def rows(self, rows: Rows) -> Floats:
        """Some rows at unit length. Whoever keeps reading a slice calls `guard.check()` when done."""
        self.guard.check(rows)
        unit: Floats = self.unchecked[rows]
        if not isinstance(rows, slice):
            unit = unit if unit.base is None else unit.copy()
            self.guard.check()
        return unit

    @property
    def unit(self) -> Floats:
        """All the rows, which in a saved index means reading them all."""
        return self.rows(ALL)

    @cached_property
    def zero_rows(self) -> Mask | None:
        """Which rows are zero, or None if none is."""
        return None if self.norms.all() else self.norms == 0

    @cached_property
    def earlier_copies(self) -> npt.NDArray[np.int32]:
        """For each row, how many earlier rows are identical to it. It may count too few, but never too many."""
        bits = self.unit.view(np.uint32)
        factors = np.random.default_rng(0).integers(2**32, size=self.dimensions, dtype=np.uint32) | 1
        hashes = np.einsum("rd,d->r", bits, factors)
        order = hashes.argsort(kind="stable")
        repeats = np.flatnonzero(hashes[order[1:]] == hashes[order[:-1]]) + 1
        same = np.zeros(len(self), np.bool_)
        for start, stop in spans(len(repeats), 1024):
            places = repeats[start:stop]
            rows, before = order[places], order[places - 1]
            same[places] = (bits[rows] == bits[before]).all(axis=1) & (self.norms[rows] == self.norms[before])
        places = np.arange(len(self))
        copies = np.empty(len(self), np.int32)
        copies[order] = places - np.maximum.accumulate(np.where(same, 0, places))
        return copies

    @cached_property
    def faiss_index(self) -> Any:
        """The FAISS index over `image`, with no copy. Adding to it is not allowed."""
        import faiss

        self.guard.check(ALL)
        reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(self.image), len(self.image))
        index = faiss.read_index(reader)
        index.referenced_objects = [self.image, reader]
        return index

    @cached_property
    def sample(self) -> "Store":
        """A copy of every `SAMPLE_STRIDE`-th row."""
        return self.take(np.arange(0, len(self), SAMPLE_STRIDE))

    def take(self, rows: Ints) -> "Store":
        """A store with a copy of the given rows."""
        image, unit = allocate(len(rows), self.dimensions)
        self.guard.check(rows)
        self.unchecked.take(rows, axis=0, out=unit, mode="clip")
        self.guard.check()
        return Store.adopt(image, self.norms[rows], self.dimensions)


def _restore(unit: Floats, norms: Floats) -> Store:
    image, room = allocate(*unit.shape)
    room[:] = unit
    return Store.adopt(image, norms, unit.shape[1])
