"""Text files of one sentence a line, and .npy files that are written as their rows arrive."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from io import TextIOWrapper
from itertools import chain
from typing import BinaryIO, cast

import numpy as np

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.files import PathLike, replacing
from vecsearch.runtime.parallel import Progress
from vecsearch.sentences.batches import Sentences
from vecsearch.text.lines import check_corpus_path, open_unpacked
from vecsearch.text.streams import locate

MAX_LINE = 200_000_000
_PIECE = 2**20


@dataclass(frozen=True)
class Lines:
    """A plain or compressed file's lines, blank ones too, read anew on each pass. "-" is standard input.

    A carriage return ends a line only in a file that has no line feed, so that rows match `wc -l`.
    """

    path: PathLike
    encoding: str = "utf-8"
    progress: Progress | None = None

    @property
    def repeats(self) -> bool:
        """Whether a second pass would find the lines again, as it would not in a pipe."""
        return str(self.path) != "-" and locate(self.path)[0].is_file()

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._pieces())

    def _pieces(self) -> Iterator[list[str]]:
        done = 0
        with open_unpacked(self.path, self.encoding, self.progress) as file:
            cast(TextIOWrapper, file).reconfigure(newline="\n")
            while text := file.read(_PIECE):
                rest = "" if text.endswith("\n") else file.readline(MAX_LINE)
                text += rest
                if (place := text.find("\0")) >= 0:
                    line = done + text.count("\n", 0, place) + 1
                    raise InputError(
                        f"{self.path}, line {line}: a NUL character. "
                        "If this is UTF-16 text, pass --encoding utf-16-le."
                    )
                end = "\n" if done or "\n" in text or len(rest) == MAX_LINE else "\r"
                lines = text.removesuffix(end).split(end)
                if "\r" in text:
                    lines = [line.rstrip("\r") for line in lines]
                done += len(lines)
                if len(rest) == MAX_LINE:
                    raise InputError(
                        f"{self.path}, line {done}: longer than {MAX_LINE:,} characters. Cut it up."
                    )
                yield lines
                if self.progress is not None and str(self.path) == "-":
                    self.progress(done, 0)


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
