"""The saved index: embeddings as the sections of one mapped file.

An `Index` is saved in version 1. Every release must open tests/formats/version-1.vecsearch. The directory's keys:

    rows, dimensions            the shape of the matrix
    unicode                     the version of Unicode that folded the words for `table`
    integer_keys                present and true if the words were integers in a gensim model
    sample                      present and true for the bundled sample
    buckets, shortest, longest  with subwords: their number, and the n-gram lengths in characters
    encoding                    with subwords that are not hashed in UTF-8: Python's name for their encoding

The sections:

    words            each word's UTF-8, followed by a newline. A word may itself hold one
    offsets          rows + 1 int64: where each word starts, and the end
    table            rows sorted uint64: the checksum of the folded word's UTF-8 times 2**32, plus its row.
                     Folding is NFD, case folding, then NFC
    norms            rows float32: the original lengths
    vectors          a serialized FAISS `IndexFlatIP` of the unit vectors: a 45-byte header and the floats

And optionally:

    counts           rows int64: corpus counts
    tokenizer        a tokenizer.json
    subwords         buckets x dimensions float32: fastText's n-gram vectors
    attachment/NAME  an approximate index
    cache/TAG        data derived from the vectors, such as the scan's codes. A reader that does not know the tag
                     ignores it, and builds its own
"""

from collections import UserDict
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.formats import container
from vecsearch.formats.container import CHECKS, Container, SectionGuard
from vecsearch.formats.request import Request
from vecsearch.runtime.arrays import Bytes, Ints
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.checking import ALL
from vecsearch.runtime.files import PathLike, replacing
from vecsearch.runtime.parallel import Progress
from vecsearch.store import spools
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import HEADER_SIZE, MAX_DIMENSIONS, MAX_ROWS, Segment, faiss_header
from vecsearch.store.snapshot import Store
from vecsearch.store.subwords import MAX_NGRAM, Subwords
from vecsearch.store.vocabulary import UNICODE_VERSION, Table, Vocabulary
from vecsearch.text.streams import Stream, open_stream

_CACHE, _ATTACHMENT = "cache/", "attachment/"
_CONTENT = ("words", "offsets", "norms", "vectors", "counts", "tokenizer", "subwords")


def as_bytes(array: npt.NDArray[Any], dtype: str | None = None) -> Bytes:
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)


def word_sections(vocabulary: Vocabulary) -> dict[str, Bytes]:
    offsets, table = as_bytes(vocabulary.offsets, "<i8"), as_bytes(vocabulary.table, "<u8")
    return {"words": vocabulary.blob, "offsets": offsets, "table": table}


def write(
    file: BinaryIO,
    segment: Segment,
    fields: dict[str, Any],
    sections: dict[str, Bytes],
    progress: Progress | None,
    is_placed: bool = False,
) -> None:
    """Write a segment beside these. If it `is_placed`, it is a map of this very file."""
    segment.check(ALL)  # Or damage would get fresh checksums.
    fields = {"rows": len(segment), "dimensions": segment.dimensions, "unicode": UNICODE_VERSION, **fields}
    sections = {**sections, "norms": as_bytes(segment.norms, "<f4"), "vectors": segment.image}
    for prefix, named in ((_ATTACHMENT, segment.attachments), (_CACHE, segment.cache)):
        sections |= {prefix + name: as_bytes(named[name]) for name in sorted(named)}
    leads = {"vectors": HEADER_SIZE, "subwords": 0}
    for key in sorted(leads.keys() & sections.keys()):
        sections[CHECKS + key] = container.running_checksums(
            sections[key], leads[key], 4 * segment.dimensions
        )
    container.write(file, fields, sections, leads, progress, "vectors" if is_placed else None)
    segment.check()


def save(embeddings: Embeddings, path: PathLike, progress: Progress | None = None) -> None:
    """`embeddings` are in one segment."""
    sections, subwords = word_sections(embeddings.vocabulary), embeddings.subwords
    fields: dict[str, Any] = {}
    if embeddings.integer_keys:
        fields["integer_keys"] = True
    if embeddings.is_sample:
        fields["sample"] = True
    if embeddings.counts is not None:
        sections["counts"] = as_bytes(embeddings.counts, "<i8")
    if embeddings.tokenizer is not None:
        sections["tokenizer"] = np.frombuffer(embeddings.tokenizer.encode(), np.uint8)
    if subwords is not None:
        fields |= {
            "buckets": len(subwords.buckets),
            "shortest": subwords.shortest,
            "longest": subwords.longest,
        }
        if subwords.encoding != "utf-8":
            fields["encoding"] = subwords.encoding
        subwords.guard.check(ALL)
        sections["subwords"] = as_bytes(subwords.buckets, "<f4")
    with replacing(path) as file:
        write(file, embeddings.store.first, fields, sections, progress)


def mapped(stream: Stream, name: str) -> Container:
    """A saved index that is compressed or piped goes through a temporary file."""
    if stream.size is not None:
        return Container(stream.fileno(), name)
    import tempfile

    with tempfile.TemporaryFile(dir=spools.folder.get()) as file:
        file.writelines(iter(lambda: stream.read(2**20), b""))
        stream.check()
        file.flush()
        return Container(file.fileno(), name)


def read_segment(file: Container, is_unit: bool = True, is_scattered: bool = False) -> Segment:
    """Words are not `is_scattered`: the frequent ones lie together, and analogies gain by reading ahead there."""
    rows, dimensions = file.number("rows", 0, MAX_ROWS), file.number("dimensions", 1, MAX_DIMENSIONS)
    image = file.section("vectors", HEADER_SIZE + rows * dimensions * 4, HEADER_SIZE)
    if image[:HEADER_SIZE].tobytes() != faiss_header(rows, dimensions):
        raise file.damaged("its FAISS header does not match its directory")
    segment = Segment(image, dimensions, file.deferred("norms", np.float32, rows), is_unit)
    scattered = file.scattered("vectors") if is_scattered else image
    segment.floats = scattered[HEADER_SIZE:].view(np.float32).reshape(rows, dimensions)
    segment.guard = SectionGuard(file, "vectors", rows, 4 * dimensions, HEADER_SIZE, scattered)
    segment.cache, segment.attachments = _Named(file, _CACHE), _Named(file, _ATTACHMENT)
    return segment


def read(stream: Stream, request: Request) -> Embeddings:
    """Map a saved index of words."""
    file, path = mapped(stream, request.name), None if stream.size is None else Path(stream.name).resolve()
    if "metric" in file.fields:
        raise InputError(
            f"{request.name} is a saved VectorIndex. Open it with VectorIndex.load, or vecsearch search."
        )
    vectors = Store(read_segment(file))
    rows, dimensions = file.number("rows", 1, MAX_ROWS), vectors.dimensions
    vocabulary: Vocabulary = SavedVocabulary(file, rows)

    wanted, tokenizer, subwords = request.wanted(rows), None, None
    counts: Any = file.deferred("counts", np.int64, rows) if "counts" in file.sections else None
    if wanted < rows:
        vocabulary, vectors = vocabulary.between(0, wanted), vectors.take(np.arange(wanted))
        counts = counts and counts()[:wanted]
    if "tokenizer" in file.sections:
        tokenizer = file.checked("tokenizer", copy=True).tobytes().decode(errors="replace")
    if "subwords" in file.sections:
        guard = SectionGuard(file, "subwords", file.number("buckets", 1, MAX_ROWS), 4 * dimensions)
        buckets = file.section("subwords").view(np.float32).reshape(-1, dimensions)
        sizes = file.number("shortest", 0, MAX_NGRAM), file.number("longest", 0, MAX_NGRAM)
        subwords = Subwords(buckets, *sizes, str(file.fields.get("encoding", "utf-8")), guard)
    is_sample = file.fields.get("sample") is True
    embeddings = Embeddings(
        vocabulary,
        vectors,
        request.name,
        is_sample,
        counts,
        tokenizer,
        subwords,
        "saved index",
        file.fields.get("integer_keys") is True,
    )
    object.__setattr__(embeddings, "origin", _Origin(file, path))
    return embeddings


class SavedVocabulary(Vocabulary):
    """Its arrays are copied and checked when they are first needed."""

    def __init__(self, file: Container, rows: int) -> None:
        for key, size in ("words", None), ("offsets", rows * 8 + 8), ("table", rows * 8):
            file.section(key, size)
        self._start(rows)
        self._file = file

    @cached_property
    def _packed(self) -> tuple[Bytes, Ints]:
        blob = self._file.checked("words", copy=True)
        blob.flags.writeable = False
        return blob, self._file.checked("offsets", copy=True).view(np.int64)

    @cached_property
    def _saved_table(self) -> Table:
        return self._file.checked("table", copy=True).view(np.uint64)

    @cached_property
    def table(self) -> Table:
        return self._saved_table if self._file.fields.get("unicode") == UNICODE_VERSION else super().table

    def _table_for(self, folded: list[str]) -> Table:
        is_ascii = all(map(str.isascii, folded))  # On which all versions of Unicode agree.
        return self._saved_table if is_ascii else self.table


class _Named(UserDict[str, Any]):
    """The sections whose names have a prefix, each checked when it is first asked for."""

    def __init__(self, file: Container, prefix: str) -> None:
        keys = [key for key in file.sections if key.startswith(prefix) and file.section(key) is not None]
        self.data = {key.removeprefix(prefix): cache(partial(file.checked, key)) for key in keys}

    def __getitem__(self, name: str) -> Any:
        return self.data[name]() if callable(self.data[name]) else self.data[name]


@dataclass(frozen=True)
class _Origin:
    file: Container
    path: Path | None

    @property
    def fingerprint(self) -> list[tuple[str, int, int]]:
        """Sizes and checksums of the content. Saving the same vectors with other caches keeps it."""
        return [
            (key, place.size, place.crc32) for key, place in self.file.sections.items() if key in _CONTENT
        ]

    def verify(self) -> None:
        self.file.verify()

    def pickled(self, embeddings: Embeddings) -> tuple[Any, ...] | None:
        if self.path is None:
            return None
        attachments = embeddings.store.first.attachments
        added = {
            name: one for name, one in getattr(attachments, "data", attachments).items() if not callable(one)
        }
        return _reopen, (str(self.path), self.fingerprint, embeddings.name, len(embeddings.store), added)


def _reopen(path: str, fingerprint: object, name: str, rows: int, added: dict[str, Bytes]) -> Embeddings:
    with open_stream(path) as stream:
        is_saved = stream.peek(len(container.MAGIC)) == container.MAGIC
        embeddings = read(stream, Request(name, rows)) if is_saved else None
    if embeddings is None or getattr(embeddings.origin, "fingerprint", None) != fingerprint:
        raise InputError(f"{path} now holds other vectors than when this index was pickled. Load it anew.")
    embeddings.store.first.attachments.update(added)
    return embeddings
