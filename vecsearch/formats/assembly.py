"""From what a reader found to embeddings: one matrix, valid words, and no word twice."""

import codecs
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.formats.request import Request
from vecsearch.runtime.arrays import Bytes, Floats
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.parallel import spans
from vecsearch.store import segment as store
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.snapshot import Store
from vecsearch.store.vocabulary import Vocabulary
from vecsearch.text.streams import Stream

log = logging.getLogger(__name__)

MAX_BYTES = 2**40
_BLOCK_NUMBERS = 2**17
_QUOTED_CHARACTERS = 60
_SEGMENT_BYTES = 2**26  # Large enough that the allocator hands each segment back to the system.


def quoted(word: str | bytes | bytearray) -> str:
    """A word or field from a file, short enough for a message."""
    text = word if isinstance(word, str) else word[: 4 * _QUOTED_CHARACTERS].decode(errors="replace")
    return repr(text[:_QUOTED_CHARACTERS] + "..." * (len(text) > _QUOTED_CHARACTERS))


def check_shape(name: str, rows: int, dimensions: int) -> None:
    """Refuse a header that promises nothing, or more than could be held."""
    if rows <= 0:
        raise InputError(f"{name} holds no vectors: its header gives {rows:,} rows")
    if not 1 <= dimensions <= store.MAX_DIMENSIONS:
        raise InputError(f"{name} has {dimensions:,} dimensions, but must have 1 to {store.MAX_DIMENSIONS:,}")
    if rows > store.MAX_ROWS or rows * dimensions * 4 > MAX_BYTES:
        raise InputError(
            f"{name} promises {rows:,} vectors of {dimensions:,} dimensions. "
            f"The limits are {store.MAX_ROWS:,} vectors and 1 TiB. "
            "Correct the header, or read a first part with --limit N (limit= in Python)."
        )


class GrowingMatrix:
    """Room for unit rows whose number may be unknown, in little more memory than they need."""

    def __init__(self, dimensions: int, expected: int) -> None:
        """Room is reserved for `expected` rows. What stays unused is never touched, and so costs nothing."""
        self.dimensions, self.rows = dimensions, 0
        self._expected, self._context = expected, copy_context()  # Any thread may be the one to spill.
        self._segments: list[tuple[Bytes, Floats, int]] = []

    def reserve(self, count: int) -> Floats:
        """The place of the next `count` rows, for the caller to fill."""
        if not self._segments or self._segments[-1][2] + count > len(self._segments[-1][1]):
            rows = (0 if self._segments else self._expected) or _SEGMENT_BYTES // (4 * self.dimensions)
            self._segments.append((*self._context.run(store.allocate, max(rows, count), self.dimensions), 0))
        image, unit, used = self._segments[-1]
        self._segments[-1] = image, unit, used + count
        self.rows += count
        return unit[used : used + count]

    @cached_property
    def whole(self) -> tuple[Bytes, Floats]:
        """Once all rows are there, an image and its matrix, as from `store.allocate`, that begin with them."""
        if len(self._segments) == 1 and (self._expected or self.rows * self.dimensions * 8 > _SEGMENT_BYTES):
            return self._segments.pop()[:2]
        image, whole = store.allocate(self.rows, self.dimensions)
        start = 0
        while self._segments:
            _, unit, used = self._segments.pop(0)
            whole[start : start + used] = unit[:used]
            start += used
        return image, whole


def decode_words(lines: bytes, request: Request, cut_from: int = 0) -> Vocabulary:
    """The words in `lines`, where a newline ends each.

    The word2vec tool cuts long words at a number of bytes, so a word may end in the middle of a character,
    which is replaced. An ASCII word of under `cut_from` bytes that seems to is taken for another encoding.
    """
    encoding, _, errors = request.encoding.partition(":")
    with suppress(UnicodeError):
        recoded = lines.decode(encoding, errors or "strict").encode()
        if recoded.count(b"\n") == lines.count(b"\n"):
            return Vocabulary.from_lines(recoded)
    words, cut = [], []
    for row, word in enumerate(lines.split(b"\n")[:-1]):
        try:
            words.append(word.decode(encoding, errors or "strict"))
        except UnicodeError:
            if not _is_cut(word, encoding, cut_from):
                raise InputError(
                    f"{request.name}: word {row + 1:,}, {quoted(word)}, is not {encoding} text. Name the "
                    "encoding with --vectors-encoding (encoding= in Python), such as cp1252, or "
                    f"{encoding}:replace if only a few words are broken."
                ) from None
            words.append(word.decode(encoding, "replace"))
            cut.append(words[-1])
    if cut:
        log.warning(
            "%s: %s word(s) end in the middle of a character, which is replaced. The first is %s.",
            *(request.name, f"{len(cut):,}", quoted(cut[0])),
        )
    return Vocabulary(words)


def _is_cut(word: bytes, encoding: str, cut_from: int) -> bool:
    try:
        start = codecs.getincrementaldecoder(encoding)().decode(word, final=False)
    except UnicodeError:
        return False
    return len(word) >= cut_from or not start.isascii()


def assemble(
    request: Request, vocabulary: Vocabulary, matrix: GrowingMatrix, norms: Floats, **more: Any
) -> Embeddings:
    """Embeddings from unit rows and their lengths. `more` are their other fields."""
    if not np.isfinite(norms).all():
        row = np.isfinite(norms).argmin()
        raise InputError(f"{request.name}, row {row + 1:,}: {not_finite(vocabulary.words[row])}")
    image, unit = matrix.whole
    if len(repeats := vocabulary.repeats()):
        log.warning(
            "%s: dropped %s row(s) whose word was already there. The first is %s.",
            *(request.name, f"{len(repeats):,}", quoted(vocabulary.take(repeats[:1])[0])),
        )
        kept = np.delete(np.arange(len(norms)), repeats)
        for start, stop in spans(len(kept), block_rows(matrix.dimensions), int(repeats[0])):
            unit[start:stop] = unit[kept[start:stop]]
        vocabulary, norms = Vocabulary(vocabulary.take(kept)), norms[kept]
        if more.get("counts") is not None:
            more["counts"] = more["counts"][kept]
    vectors = Store(store.Segment.adopt(image, norms, matrix.dimensions))
    return Embeddings(vocabulary, vectors, request.name, **more)


def assemble_blocks(
    request: Request,
    vocabulary: Vocabulary,
    blocks: Iterable[npt.NDArray[Any]],
    dimensions: int,
    believed: bool = True,
    **more: Any,
) -> Embeddings:
    """The same from the rows as they are, a few at a time. Room is taken ahead if their number is `believed`."""
    check_shape(request.name, len(vocabulary), dimensions)
    matrix = GrowingMatrix(dimensions, len(vocabulary) if believed else 0)
    norms = np.concatenate([store.normalize(block, matrix.reserve(len(block))) for block in blocks])
    return assemble(request, vocabulary, matrix, norms, **more)


def read_blocks(
    stream: Stream, rows: int, dimensions: int, dtype: npt.DTypeLike
) -> Iterator[npt.NDArray[Any]]:
    """The next `rows` rows of a plain matrix, a few at a time."""
    for part in block_slices(rows, dimensions):
        block = np.empty((part.stop - part.start, dimensions), dtype)
        filled = stream.readinto(block.reshape(-1).view(np.uint8).data)
        if filled < block.nbytes:
            raise InputError(
                f"{stream.name} has {part.start + filled // block[0].nbytes:,} whole rows of the {rows:,} "
                f"expected: {stream.failure or 'it may be a cut download'}."
            )
        yield block


def block_slices(rows: int, dimensions: int) -> Iterator[slice]:
    size = block_rows(dimensions)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def named(word: str | bytes) -> str:
    return quoted(word) if word else "this row"


def not_finite(word: str | bytes) -> str:
    return f"the vector of {named(word)} holds NaN or infinity as float32."


def block_rows(dimensions: int) -> int:
    """The rows that stay in a processor's cache while they are worked on."""
    return max(1, _BLOCK_NUMBERS // dimensions)
