"""The loop that reads a file of words and vectors on several threads, for the text and binary formats."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from vecsearch.errors import InputError
from vecsearch.formats.assembly import GrowingMatrix, assemble, check_shape, decode_words
from vecsearch.formats.npy import WordList
from vecsearch.formats.request import Request
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.parallel import run_tasks
from vecsearch.store.embeddings import Embeddings
from vecsearch.text.streams import CUT_SHORT, Stream

Chunk = TypeVar("Chunk")

CHUNK_BYTES = 2**20
_MAX_THREADS = 12  # Chunks are read one at a time, so more would only wait.


@dataclass(frozen=True)
class Batch:
    """The rows of one chunk, up to its first fault."""

    words: bytes
    """Each followed by a newline."""
    unit: Floats
    norms: Floats
    places: int
    """The lines or rows passed over."""
    fault: str | None = None
    """What is wrong at the next place."""
    ragged_end: bool = False
    """The file ends inside the fault, or else without a newline after the last row."""


class Layout(Protocol[Chunk]):
    """One way to store words with their vectors."""

    format: str
    place: str
    """What messages count in: "line" or "row"."""
    first_place: int
    dimensions: int
    promised: int | None
    """The rows that the header gives."""
    least_row_bytes: int
    typical_row_bytes: float
    cut_from: int
    """See `decode_words`."""

    def chunks(self) -> Iterator[Chunk]:
        """The file in runs of whole rows. Called by one thread at a time."""

    def parse(self, chunk: Chunk) -> Batch:
        """Called by many threads at once."""


def read_records(stream: Stream, layout: Layout[Chunk], request: Request) -> Embeddings:
    """Threads take turns to read a chunk, parse at the same time, and add their rows in the file's order."""
    rows = _Rows(stream, layout, request)
    chunks, reading, stop = layout.chunks(), threading.Lock(), threading.Event()
    latest = threading.Event()
    latest.set()

    def work(_: int) -> None:
        nonlocal latest
        while True:
            added = threading.Event()
            try:
                with reading:
                    previous, latest = latest, added
                    chunk = None if stop.is_set() else next(chunks, None)
                batch = None if chunk is None else layout.parse(chunk)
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

    chunk_count = (stream.size or 2**62) // CHUNK_BYTES + 1
    if request.limit is not None:
        chunk_count = min(
            chunk_count, int(request.wanted(2**40) * layout.typical_row_bytes) // CHUNK_BYTES + 1
        )
    threads = min(request.threads, _MAX_THREADS, chunk_count)
    run_tasks(work, range(threads), threads, stop)
    return rows.finish()


class _Rows:
    """The rows so far, and the rules on how many there must be."""

    def __init__(self, stream: Stream, layout: Layout[Chunk], request: Request) -> None:
        self.stream, self.request, self.promised = stream, request, layout.promised
        self.place, self.format, self.cut_from = layout.place, layout.format, layout.cut_from
        self.next_place, self.found = layout.first_place, 0
        self.words: list[bytes] = []
        self.norms: list[Floats] = []
        self.listed = None if request.word_list is None else WordList(request.word_list, request)
        check_shape(
            request.name, 1 if self.promised is None else request.wanted(self.promised), layout.dimensions
        )
        # GloVe's header does not count the <unk> at the end.
        self.most, self.ends_in_unk = (
            request.wanted(2**62 if self.promised is None else self.promised + 1),
            False,
        )
        # Only the count of all rows shows that a list of words belongs to them.
        self.limited = self.listed is None and self.most < (self.promised or 2**62)
        if layout.promised is None:
            expected = min(self.most, int(1.3 * (stream.size or 0) / layout.typical_row_bytes))
        else:
            expected = self.most if (self.most - 1) * layout.least_row_bytes <= stream.plausible_size else 0
        self.matrix = GrowingMatrix(layout.dimensions, expected)

    @property
    def enough(self) -> bool:
        return self.limited and self.found >= self.most

    def add(self, batch: Batch) -> Floats:
        """Count a batch, and return the place for the rows that are kept."""
        whole, fault = len(batch.norms), batch.fault
        if batch.ragged_end and (self.stream.failure or self.found + whole < (self.promised or 0)):
            whole, fault = (
                whole - (fault is None and whole > 0),
                None,
            )  # The last number may have lost digits.
        kept = max(0, min(whole, self.most - self.found))
        self.found += whole
        if whole:
            self.ends_in_unk = (b"\n" + batch.words[-7:]).endswith(b"\n<unk>\n")
        self.next_place += batch.places
        if fault is not None and not self.enough:
            raise InputError(f"{self.request.name}, {self.place} {self.next_place:,}: {fault}")
        if kept == len(batch.norms):
            self.words.append(batch.words)
        else:
            self.words.extend(word + b"\n" for word in batch.words.split(b"\n", kept)[:kept])
        self.norms.append(batch.norms[:kept])
        return self.matrix.reserve(kept)

    def finish(self) -> Embeddings:
        if not self.enough:
            self._check_count()
        if self.listed is None:
            vocabulary = decode_words(b"".join(self.words), self.request, self.cut_from)
        else:
            vocabulary = self.listed.vocabulary(self.found)
        image, norms = self.matrix.finish(), np.concatenate(self.norms)
        return assemble(self.request, vocabulary, image, norms, self.matrix.dimensions, format=self.format)

    def _check_count(self) -> None:
        name, failure, found, promised = self.request.name, self.stream.failure, self.found, self.promised
        if self.ends_in_unk and found - 1 == promised:
            promised = found
        if promised is not None and found > promised:
            raise InputError(
                f"{name} has {found:,} rows, but its header says {promised:,}. Correct the header."
            )
        if found == promised or not found or failure not in (None, CUT_SHORT):
            self.stream.check()
        if failure is not None or found < (promised or 1):
            header = "" if promised is None else f", but its header says {promised:,}"
            cause = f": {failure}" if failure else ". It may be a cut download"
            remedy = f" --limit {found} (limit= in Python) reads the rows that are there." * (found > 0)
            raise InputError(f"{name} has {found:,} whole rows{header}{cause}.{remedy}")
