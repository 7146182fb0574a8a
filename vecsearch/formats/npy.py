"""A NumPy .npy matrix, with its words in a text file, one a line."""

import codecs
import io
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

from vecsearch.errors import InputError, MissingFileError
from vecsearch.formats.assembly import assemble_blocks, block_slices, check_shape, decode_words, read_blocks
from vecsearch.formats.request import Request
from vecsearch.runtime.files import PathLike
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.vocabulary import Vocabulary
from vecsearch.text.lines import SAVE_AS_UTF8, STRAY_NULS, text_pieces
from vecsearch.text.streams import Stream

MAGIC = b"\x93NUMPY"
NAME_THE_LIST = "Name the list of its words, one a line, with --word-list (word_list= in Python)."
SEARCH_IT = "To search vectors that need no words, use vecsearch search (VectorIndex.load in Python)."

_MAX_HEADER = 2**16


class WordlessError(InputError):
    """A file has vectors, but no words for them."""

    def __str__(self) -> str:
        return f"{self.args[0]} {SEARCH_IT}"


class _NoWordListError(WordlessError, MissingFileError):
    pass


def word_list_of(path: PathLike) -> Path:
    """Where the words of a matrix are unless the caller says: vectors.words.txt for vectors.npy."""
    name = Path(path).name
    return Path(path).parent / f"{name.rpartition('.npy')[0] or name}.words.txt"


def read(stream: Stream, request: Request) -> Embeddings:
    shape, by_column, dtype = read_header(stream)
    if len(shape) != 2 or dtype.kind not in "fiu":
        raise InputError(f"{stream.name} must be a matrix of real numbers, but is {dtype} of shape {shape}")
    rows, dimensions = shape
    wanted = request.wanted(rows)
    check_shape(request.name, wanted, dimensions)
    vocabulary = listed_words(request.word_list or word_list_of(stream.name), rows, request)
    blocks = read_blocks(stream, wanted, dimensions, dtype)
    if by_column:
        columns = [block[:, :wanted].copy() for block in read_blocks(stream, dimensions, rows, dtype)]
        blocks = map(np.concatenate(columns).T.__getitem__, block_slices(wanted, dimensions))
    believed = wanted * dimensions * dtype.itemsize <= stream.plausible_size
    embeddings = assemble_blocks(request, vocabulary, blocks, dimensions, believed, format="NumPy matrix")
    if wanted == rows:
        stream.read(1)  # A decompressor compares its checksum at the end.
        stream.check()
    return embeddings


def read_header(stream: Stream) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    head = io.BytesIO(stream.peek(_MAX_HEADER))
    try:
        with warnings.catch_warnings(action="ignore"):
            is_first = read_magic(head) == (1, 0)
            shape, by_column, dtype = (read_array_header_1_0 if is_first else read_array_header_2_0)(head)
    except Exception as error:  # The header is Python source, and its parsers have many errors.
        raise InputError(f"{stream.name} has a damaged .npy header: {str(error)[:200]}") from None
    stream.read(head.tell())
    return shape, by_column, dtype


def listed_words(path: PathLike, rows: int, request: Request) -> Vocabulary:
    """The wanted words of a matrix that has `rows` in all, from a list of one a line."""
    try:  # Latin-1 gives the bytes back, so that `decode_words` treats them as it does all words.
        text = "".join(text_pieces(path, "latin-1", nuls=STRAY_NULS, remedy=SAVE_AS_UTF8)).encode("latin-1")
    except MissingFileError as error:
        kind = _NoWordListError if request.word_list is None else MissingFileError
        raise kind(f"{request.name} needs its words. {error}. {NAME_THE_LIST}") from None
    lines = [line for line in text.removeprefix(codecs.BOM_UTF8).split(b"\n") if line.strip(b" \t")]
    if len(lines) == rows + 1 and b"\t" in lines[0].strip():  # TensorBoard's columns, under their names.
        lines = [line.partition(b"\t")[0] for line in lines[1:]]
    if len(lines) != rows:
        raise InputError(f"{path} has {len(lines):,} words, but {request.name} has {rows:,} rows")
    words = [line.strip(b" \t") for line in lines[: request.limit]]
    return decode_words(b"\n".join([*words, b""]), request, cut_from=sys.maxsize)
