"""Text files of one sentence a line, and .npy files that are written as their rows arrive."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO

import numpy as np

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.files import PathLike, replacing
from vecsearch.runtime.parallel import Progress
from vecsearch.sentences.batches import Sentences
from vecsearch.text.lines import check_corpus_path, line_blocks
from vecsearch.text.streams import locate


@dataclass(frozen=True)
class Lines:
    """A plain or compressed file's lines, blank ones too, read anew on each pass. "-" is standard input."""

    path: PathLike
    encoding: str = "utf-8"
    progress: Progress | None = None

    @property
    def repeats(self) -> bool:
        """Whether a second pass would find the lines again, as it would not in a pipe."""
        return str(self.path) != "-" and locate(self.path)[0].is_file()

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(line_blocks(self.path, self.encoding, self.progress))


def as_corpus(corpus: Sentences | PathLike) -> Sentences:
    """Where a whole corpus is expected, a bare string or a path stands for that file's lines."""
    if not isinstance(corpus, str | os.PathLike):
        return corpus
    check_corpus_path(corpus)
    lines = Lines(corpus)
    return lines if lines.repeats else iter(lines)


def write_npy(path: PathLike, blocks: Iterable[Floats], dimensions: int) -> int:
    """Write blocks of rows as one matrix, each while the next is made. Returns the number of rows."""
    rows = 0
    with replacing(path) as file, ThreadPoolExecutor(1) as writer:
        if not file.seekable():
            raise InputError(
                f"{path} is a pipe, but a .npy file starts with its number of rows. Name a file."
            )
        _write_header(file, rows, dimensions)
        writing: Future[int] = writer.submit(int)
        for block in blocks:
            writing.result()
            writing = writer.submit(file.write, block.data)
            rows += len(block)
        writing.result()
        file.seek(0)
        _write_header(file, rows, dimensions)
    return rows


def _write_header(file: BinaryIO, rows: int, dimensions: int) -> None:
    """NumPy pads it so that its size does not depend on `rows`."""
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (rows, dimensions)}
    np.lib.format.write_array_header_1_0(file, header)
