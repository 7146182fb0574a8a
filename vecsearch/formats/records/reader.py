"""The loop that reads a file of words and vectors on several threads, for the text and binary formats."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from vecsearch.errors import InputError
from vecsearch.formats.assembly import GrowingMatrix, assemble, check_shape, decode_words
from vecsearch.formats.npy import listed_words
from vecsearch.formats.request import Request
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.parallel import run_tasks
from vecsearch.store.embeddings import Embeddings
from vecsearch.text.streams import CUT_SHORT, Stream

CHUNK_BYTES = 2**20
PADDING = 16
"""The bytes that can be read past a chunk's end. The text kernel takes eight at a time."""
_MAX_THREADS = 12  # Chunks are read one at a time, so more would only wait.
_SPARE_ROOM = 1.3  # Times the rows that a file's size suggests.


class Batch(NamedTuple):
    """The rows of one chunk, up to its first fault."""

    words: bytes
    """Each followed by a newline."""
    unit: Floats
    norms: Floats
    places: int
    """The lines or rows passed over."""
    fault: str | None = None
    """What is wrong at the next place."""

    def first(self, rows: int) -> "Batch":
        words = b"\n".join([*self.words.split(b"\n", rows)[:rows], b""])
        return self._replace(words=words, unit=self.unit[:rows], norms=self.norms[:rows])


Parse: TypeAlias = Callable[[], Batch]


class Layout(ABC):
    """One way to store words with their vectors."""

    format: str
    place: str
    """What messages count in: "line" or "row"."""
    first_place = 1
    dimensions: int
    promised: int | None = None
    """The rows that the header gives."""
    least_row_bytes: int
    typical_row_bytes: float
    most_row_bytes: int
    too_long: str
    """The fault of a row that has more."""
    cut_from = 0
    """See `decode_words`."""

    @abstractmethod
    def cut(self, data: bytearray, filled: int) -> tuple[int, Parse]:
        """Where the whole rows of `data[:filled]` end, and their parsing, which runs beside other threads."""

    @abstractmethod
    def parse_end(self, rest: bytearray) -> Batch:
        """What follows the last whole row."""


def read_records(stream: Stream, layout: Layout, request: Request) -> Embeddings:
    """Threads take turns to read a chunk, parse at the same time, and add their rows in the file's order."""
    rows = _Rows(stream, layout, request)
    chunks, reading, stop = rows.chunks(), threading.Lock(), threading.Event()
    latest = threading.Event()
    latest.set()

    def work(_: int) -> None:
        nonlocal latest
        while True:
            added = threading.Event()
            try:
                with reading:
                    previous, latest = latest, added
                    parse = None if stop.is_set() else next(chunks, None)
                batch = None if parse is None else parse()
                previous.wait()
                if batch is None or stop.is_set():
                    return
                room = rows.add(batch)
                if rows.enough:
                    stop.set()
            except BaseException:
                stop.set()
                raise
            finally:
                added.set()
            room[:] = batch.unit[: len(room)]

    size = min(stream.size or sys.maxsize, rows.most * layout.typical_row_bytes)
    threads = min(request.threads, _MAX_THREADS, int(size) // CHUNK_BYTES + 1)
    run_tasks(work, range(threads), threads, stop)
    return rows.finish()


class _Rows:
    """The rows so far, and the rules on how many there must be."""

    def __init__(self, stream: Stream, layout: Layout, request: Request) -> None:
        self.stream, self.layout, self.request, promised = stream, layout, request, layout.promised
        self.place, self.found, self.rest, self.ends_in_unk = layout.first_place, 0, bytearray(), False
        self.words: list[bytes] = []
        self.norms: list[Floats] = []
        check_shape(request.name, 1 if promised is None else request.wanted(promised), layout.dimensions)
        # GloVe's header does not count the <unk> at the end.
        self.most = request.wanted(sys.maxsize if promised is None else promised + 1)
        # Only the count of all rows shows that a list of words belongs to them.
        self.limited = request.word_list is None and self.most < (promised or sys.maxsize)
        if promised is None:
            expected = min(self.most, int(_SPARE_ROOM * (stream.size or 0) / layout.typical_row_bytes))
        else:
            expected = self.most if (self.most - 1) * layout.least_row_bytes <= stream.plausible_size else 0
        self.matrix = GrowingMatrix(layout.dimensions, expected)

    @property
    def enough(self) -> bool:
        return self.limited and self.found >= self.most

    def chunks(self) -> Iterator[Parse]:
        """The file in runs of whole rows. What is left over stays in `rest`."""
        count = CHUNK_BYTES
        while count == CHUNK_BYTES and (start := len(self.rest)) <= self.layout.most_row_bytes:
            data = bytearray(start + CHUNK_BYTES + PADDING)
            data[:start] = self.rest
            count = self.stream.readinto(memoryview(data)[start:-PADDING])
            end, parse = self.layout.cut(data, start + count)
            self.rest = data[end : start + count]
            yield parse

    def add(self, batch: Batch) -> Floats:
        """Count a batch, and return the place for the rows that are kept."""
        whole, kept = len(batch.norms), max(0, self.most - self.found)
        self.found += whole
        self.place += batch.places
        if whole:
            self.ends_in_unk = batch.words == b"<unk>\n" or batch.words.endswith(b"\n<unk>\n")
        if batch.fault is not None and not self.enough:
            raise self._error(batch.fault)
        if kept < whole:
            batch = batch.first(kept)
        self.words.append(batch.words)
        self.norms.append(batch.norms)
        return self.matrix.reserve(len(batch.norms))

    def _error(self, fault: str) -> InputError:
        return InputError(f"{self.request.name}, {self.layout.place} {self.place:,}: {fault}")

    def finish(self) -> Embeddings:
        layout, request = self.layout, self.request
        if not self.enough:
            if len(self.rest) > layout.most_row_bytes:
                raise self._error(layout.too_long)
            # In a file that is cut short, the end is no fault and no row: its last number may have lost digits.
            end = layout.parse_end(self.rest)
            if not self.stream.failure and self.found + len(end.norms) >= (layout.promised or 0):
                room = self.add(end)
                room[:] = end.unit[: len(room)]
        if not self.enough:
            self._check_count()
        if request.word_list is None:
            vocabulary = decode_words(b"".join(self.words), request, layout.cut_from)
        else:
            vocabulary = listed_words(request.word_list, self.found, request)
        return assemble(request, vocabulary, self.matrix, np.concatenate(self.norms), format=layout.format)

    def _check_count(self) -> None:
        name, failure, found = self.request.name, self.stream.failure, self.found
        promised = found if self.ends_in_unk and found - 1 == self.layout.promised else self.layout.promised
        if found == promised or not found or failure not in (None, CUT_SHORT):
            self.stream.check()
        header = "" if promised is None else f", but its header says {promised:,}"
        if promised is not None and found > promised:
            raise InputError(f"{name} has {found:,} rows{header}. Correct the header.")
        if failure is not None or found < (promised or 1):
            cause = failure or "it may be a cut download"
            remedy = f" --limit {found} (limit= in Python) reads the rows that are there." * (found > 0)
            raise InputError(f"{name} has {found:,} whole rows{header}: {cause}.{remedy}")
