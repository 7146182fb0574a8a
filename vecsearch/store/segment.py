"""Where vectors live: once, in the bytes of a FAISS `IndexFlatIP`, in memory or in a mapped file."""

import struct
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Bytes, Floats, Ints, Mask
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.checking import ALL, Guard, Rows
from vecsearch.runtime.parallel import run_tasks, spans
from vecsearch.store.spools import room

MAX_ROWS = 2**31 - 1024
MAX_DIMENSIONS = 65_536
SAMPLE_STRIDE = 32

_HEADER = struct.Struct("<4siqqq?iQ")
HEADER_SIZE = _HEADER.size
_SHORTEST, _LONGEST = float(np.float32(1e-15)), float(np.float32(1e15))
_FLOATS_A_TASK = 2**18
_ROWS_COMPARED_AT_ONCE = 1024
_MOST_FLOATS_IN_A_SAMPLE = 2**24


def faiss_header(rows: int, dimensions: int) -> bytes:
    """What FAISS writes before the floats of a flat inner-product index."""
    return _HEADER.pack(b"IxFI", dimensions, rows, 1 << 20, 1 << 20, True, 0, rows * dimensions)


def allocate(rows: int, dimensions: int) -> tuple[Bytes, Floats]:
    """Room for a segment's image, and the matrix inside it for the caller to fill."""
    if rows > MAX_ROWS or not 1 <= dimensions <= MAX_DIMENSIONS:
        raise InputError(
            f"{rows:,} vectors of {dimensions:,} dimensions: "
            f"the limits are {MAX_ROWS:,} vectors, and 1 to {MAX_DIMENSIONS:,} dimensions"
        )
    image = room(rows * dimensions * 4, HEADER_SIZE)
    return image, image[HEADER_SIZE:].view(np.float32).reshape(rows, dimensions)


@np.errstate(all="ignore")
def normalize(vectors: npt.NDArray[Any], out: Floats | None) -> Floats:
    """The rows' lengths. The rows at unit length are written to `out`, which may be `vectors`.

    A zero row stays zero. A row with NaN or infinity has a length that is not finite.
    """
    rows = np.ascontiguousarray(vectors, np.float32)
    norms: Floats = np.sqrt(np.vecdot(rows, rows))
    # Squares overflow or vanish in float32 long before the numbers themselves do.
    if len(norms) == 1 and _SHORTEST < norms.item() < _LONGEST:
        extreme = None
    else:
        wide = rows[extreme := (~((norms > _SHORTEST) & (norms < _LONGEST))).nonzero()[0]].astype(np.float64)
    if out is not None:
        np.divide(rows, norms[:, None], out=out)
    if extreme is not None and len(extreme):
        norms[extreme] = lengths = np.linalg.norm(wide, axis=1)
        if out is not None:
            out[extreme] = wide / np.where(lengths > 0, lengths, 1)[:, None]
    return norms


def by_blocks(work: Callable[[slice], object], rows: int, dimensions: int, threads: int) -> None:
    """Call `work` for runs of rows that fit a processor's cache."""
    run_tasks(work, [slice(*span) for span in spans(rows, max(1, _FLOATS_A_TASK // dimensions))], threads)


class Segment:
    """Vectors that never change, with all that was derived from them.

    They are held at unit length beside their `norms`, or else as they were given. A `view` shows some of the
    same floats in any order. Its methods take *places* in that order, which otherwise are the rows themselves.
    """

    def __init__(
        self, image: Bytes, dimensions: int, norms: Floats | Callable[[], Floats], is_unit: bool = True
    ) -> None:
        """`image` is a serialized FAISS index whose floats are aligned."""
        self.image, self.dimensions, self.is_unit, self._norms = image, dimensions, is_unit, norms
        self.floats: Floats = image[HEADER_SIZE:].view(np.float32).reshape(-1, dimensions)
        """By row, and unchecked: see `check`. Read-only, so that kernels compile once for memory and files."""
        self.floats.flags.writeable = False
        self._runs = self.floats
        """The same for reading rows in order. In a file, `floats` may be a map that does not read ahead."""
        self.guard = Guard()
        self.order: Ints | None = None
        self.is_ascending = True
        self.cache: MutableMapping[str, Bytes] = {}
        """Codes and the like, by tag. They are saved, but any of them can be dropped and rebuilt."""
        self.attachments: MutableMapping[str, Bytes] = {}
        """What the user built on these vectors, such as an approximate index, by name."""
        self.notes: dict[object, Any] = {}
        """What searches keep for later ones in this process."""

    @classmethod
    def adopt(cls, image: Bytes, norms: Floats, dimensions: int, is_unit: bool = True) -> "Segment":
        """The segment in an image from `allocate`, whose first `len(norms)` rows are now filled."""
        image[:HEADER_SIZE] = np.frombuffer(faiss_header(len(norms), dimensions), np.uint8)
        return cls(image[: HEADER_SIZE + len(norms) * dimensions * 4], dimensions, norms, is_unit)

    @classmethod
    def from_vectors(cls, vectors: npt.NDArray[Any], threads: int = 1, is_unit: bool = True) -> "Segment":
        """A copy of a matrix of numbers. The caller checks that the norms are finite."""
        image, floats = allocate(*vectors.shape)
        norms = np.empty(len(vectors), np.float32)

        def fill(part: slice) -> None:
            if not is_unit:
                with np.errstate(over="ignore"):
                    floats[part] = vectors[part]
            norms[part] = normalize(vectors[part], floats[part]) if is_unit else normalize(floats[part], None)

        by_blocks(fill, len(floats), floats.shape[1], threads)
        return cls.adopt(image, norms, floats.shape[1], is_unit)

    @classmethod
    def joined(cls, parts: list["Segment"]) -> "Segment":
        """A copy of the rows of several segments or views, one after another."""
        image, floats = allocate(sum(map(len, parts)), parts[0].dimensions)
        for part in parts:
            by_blocks(lambda some: np.copyto(floats[some], part.rows(some)), len(part), part.dimensions, 1)  # noqa: B023
            part.check()
            floats = floats[len(part) :]
        return cls.adopt(
            image, np.concatenate([part.norms for part in parts]), floats.shape[1], parts[0].is_unit
        )

    def __len__(self) -> int:
        return len(self.floats if self.order is None else self.order)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.rows(ALL), self.norms, self.is_unit, dict(self.attachments))

    def view(self, places: Ints) -> "Segment":
        """These places as a segment with codes of its own, but no copy of the floats."""
        view = Segment(self.image, self.dimensions, self.norms[places], self.is_unit)
        view.floats, view.guard, view.order = self.floats, self.guard, self.row_numbers(places)
        view.is_ascending = bool((view.order[1:] > view.order[:-1]).all())
        return view

    def row_numbers(self, places: Ints) -> Ints:
        return places if self.order is None else self.order[places]

    def check(self, places: Rows | None = None) -> None:
        """Raise unless the floats at these places are as they were saved, and their file has not changed."""
        self.guard.check(places if self.order is None or places is None else self.order[places])

    def rows(self, places: Rows) -> Floats:
        """The floats at these places, checked. Whoever goes on reading a slice calls `check` when done."""
        self.check(places)
        rows = places if self.order is None else self.order[places]
        floats: Floats = (self._runs if isinstance(rows, slice) else self.floats)[rows]
        if not isinstance(places, slice):
            floats = floats if floats.flags.writeable else floats.copy()
            self.check()
        return floats

    @cached_property
    def norms(self) -> Floats:
        """The vectors' original lengths."""
        return self._norms() if callable(self._norms) else self._norms

    @cached_property
    def longest(self) -> float:
        return float(self.norms.max(initial=0))

    @cached_property
    def zero_rows(self) -> Mask | None:
        """Among unit vectors, those that have no direction and so are nobody's neighbour. None if there are none."""
        return self.norms == 0 if self.is_unit and not self.norms.all() else None

    @cached_property
    def earlier_copies(self) -> npt.NDArray[np.int32]:
        """For each place, how many earlier ones are identical to it. It may count too few, but never too many."""

        def bits(places: Rows) -> npt.NDArray[np.uint32]:
            return self.rows(places).view(np.uint32)

        factors = np.random.default_rng(0).integers(2**32, size=self.dimensions, dtype=np.uint32) | 1
        hashes = np.empty(len(self), np.uint32)
        by_blocks(
            lambda some: np.einsum("rd,d->r", bits(some), factors, out=hashes[some]),
            len(self),
            self.dimensions,
            1,
        )
        order = hashes.argsort(kind="stable")
        repeats = np.flatnonzero(hashes[order[1:]] == hashes[order[:-1]]) + 1
        same = np.zeros(len(self), np.bool_)
        for start, stop in spans(len(repeats), _ROWS_COMPARED_AT_ONCE):
            places = repeats[start:stop]
            rows, before = order[places], order[places - 1]
            same[places] = (bits(rows) == bits(before)).all(axis=1) & (self.norms[rows] == self.norms[before])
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

    @property
    def unscaled(self) -> "Segment":
        """The vectors at their original lengths. For unit vectors that is a copy, which is kept."""
        if self.is_unit and "unscaled" not in self.notes:
            image, floats = allocate(len(self), self.dimensions)
            np.multiply(self.rows(ALL), self.norms[:, None], out=floats)
            self.notes["unscaled"] = Segment.adopt(image, self.norms, self.dimensions, is_unit=False)
        unscaled: Segment = self.notes.get("unscaled", self)
        return unscaled

    @cached_property
    def sample(self) -> "Segment":
        """Every `SAMPLE_STRIDE`-th place: a copy, unless that would be large."""
        view = self.view(np.arange(0, len(self), SAMPLE_STRIDE))
        return view if len(view) * self.dimensions > _MOST_FLOATS_IN_A_SAMPLE else Segment.joined([view])


def _restore(floats: Floats, norms: Floats, is_unit: bool, attachments: dict[str, Bytes]) -> Segment:
    image, copy = allocate(*floats.shape)
    copy[:] = floats
    segment = Segment.adopt(image, norms, floats.shape[1], is_unit)
    segment.attachments = attachments
    return segment
