"""fastText's .bin models: settings, a dictionary with counts, and one matrix of words and n-gram buckets."""

import re
import struct

import numpy as np

from vecsearch.errors import InputError
from vecsearch.formats.assembly import GrowingMatrix, assemble, check_shape, decode_words, read_blocks
from vecsearch.formats.request import Request
from vecsearch.runtime.arrays import Ints
from vecsearch.runtime.parallel import run_tasks, spans
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import normalize
from vecsearch.store.subwords import MAX_NGRAM, Subwords
from vecsearch.text.streams import Stream

_MAGIC = struct.pack("<i", 793712314)
_UNMARKED = re.compile(rb"..\0\0.{20}(?:[\1-\3]\0\0\0){2}", re.DOTALL)
"""Models of 2016 start with their settings, among them the dimension, one of 3 losses and one of 3 models."""

_SETTINGS = "<i24xiiii12xii12x"
_ENTRY = re.compile(rb"([^\0]*+)\0(.{8}).|.+", re.DOTALL)
_FORMAT = "fastText model"
_SUPERVISED = 3
_NEWEST_VERSION = 12
_TASK_WORDS = 4096


def is_model(head: bytes) -> bool:
    return head.startswith(_MAGIC) or bool(_UNMARKED.match(head))


def read(stream: Stream, request: Request) -> Embeddings:
    marked = stream.peek(4) == _MAGIC
    version = _unpack(stream, "<4xi")[0] if marked else 0
    dimensions, model, buckets, shortest, longest, entries, rows = _unpack(stream, _SETTINGS)
    if version > _NEWEST_VERSION:
        raise InputError(f"{request.name} is a fastText model of version {version}, which is too new.")
    if version < _NEWEST_VERSION and model == _SUPERVISED:
        longest = 0
    check_shape(request.name, rows, dimensions)
    check_shape(request.name, rows + max(buckets, 0), dimensions)
    if entries < rows or buckets < 0 or not (0 <= shortest <= MAX_NGRAM and 0 <= longest <= MAX_NGRAM):
        raise _damaged(stream)
    pruned = marked and _unpack(stream, "<q")[0] >= 0
    words, counts = _read_dictionary(stream, entries)
    if pruned or (marked and _unpack(stream, "?")[0]):
        raise InputError(f"{request.name} is a quantized fastText model (.ftz). Use its .bin or .vec.")
    wanted = request.wanted(rows)
    lines = b"\n".join([*words[:wanted], b""])
    if _unpack(stream, "<qq") != (rows + buckets, dimensions) or lines.count(b"\n") != wanted:
        raise _damaged(stream)
    vocabulary = decode_words(lines, request)

    matrix = _read_matrix(stream, rows, wanted, dimensions)
    vectors, subwords = matrix.whole[1], None
    if buckets and longest >= max(shortest, 1):
        table = _read_matrix(stream, buckets, buckets, dimensions).whole[1][:buckets]
        if not np.isfinite([table.min(), table.max()]).all():
            raise InputError(f"{request.name} has NaN or infinity in its subwords. Its training diverged.")
        subwords = Subwords(table, shortest, longest, request.encoding.partition(":")[0].removesuffix("-sig"))
    norms = np.empty(wanted, np.float32)

    def compose(span: tuple[int, int]) -> None:
        """A word's vector is the mean of its own row and its n-grams'. The end-of-line token has none."""
        block = vectors[slice(*span)]
        if subwords is not None:
            sums, ngrams = subwords.sums([b"" if word == b"</s>" else word for word in words[slice(*span)]])
            with np.errstate(all="ignore"):
                block += sums
                block /= (ngrams + 1).astype(np.float32)[:, None]
        norms[slice(*span)] = normalize(block, block)
        if request.progress is not None:
            request.progress(span[1], wanted)

    run_tasks(compose, spans(wanted, _TASK_WORDS), request.threads)
    real = counts[:wanted] if counts[:wanted].min() > 0 else None
    return assemble(request, vocabulary, matrix, norms, counts=real, subwords=subwords, format=_FORMAT)


def _damaged(stream: Stream) -> InputError:
    stream.check()
    return InputError(f"{stream.name} is a fastText model that is cut short or damaged. Download it again.")


def _unpack(stream: Stream, layout: str) -> tuple[int, ...]:
    try:
        return struct.unpack(layout, stream.read(struct.calcsize(layout)))
    except struct.error:
        raise _damaged(stream) from None


def _read_dictionary(stream: Stream, entries: int) -> tuple[list[bytes], Ints]:
    """Words and then labels, each ended by a zero byte and followed by its count and its kind."""
    words: list[bytes] = []
    counts: list[bytes] = []
    while len(words) < entries:
        found = [entry for entry in _ENTRY.findall(stream.peek(2**18))[: entries - len(words)] if entry[1]]
        if not found:
            raise _damaged(stream)
        stream.read(sum(len(word) + 10 for word, _ in found))
        words.extend(word for word, _ in found)
        counts.append(b"".join(count for _, count in found))
    return words, np.frombuffer(b"".join(counts), np.int64)


def _read_matrix(stream: Stream, rows: int, kept: int, dimensions: int) -> GrowingMatrix:
    """Pass over `rows` rows, and keep the first of them, as they are."""
    matrix = GrowingMatrix(dimensions, kept if kept * dimensions * 4 <= stream.plausible_size else 0)
    for block in read_blocks(stream, rows, dimensions, np.float32):
        room = matrix.reserve(min(len(block), kept - matrix.rows))
        room[:] = block[: len(room)]
    return matrix
