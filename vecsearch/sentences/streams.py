"""Text files of one sentence a line, and .npy files that are written as their rows arrive."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from vecsearch.arrays import Floats
from vecsearch.errors import InputError
from vecsearch.files import PathLike, open_text, replacing
from vecsearch.parallel import Progress

MAX_LINE = 200_000_000
_PIECE = 2**20


@dataclass(frozen=True)
class Lines:
    """A file's lines, blank ones too, which are read anew on each pass. The path "-" is standard input."""

    path: PathLike
    encoding: str = "utf-8"
    progress: Progress | None = None

    @property
    def repeats(self) -> bool:
        """Whether a second pass would find the lines again, as it would not in a pipe."""
        return self.path != "-" and Path(self.path).is_file()

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._pieces())

    def _pieces(self) -> Iterator[list[str]]:
        done = 0
        with open_text(self.path, self.encoding) as file:
            size = Path(self.path).stat().st_size if self.repeats else 0
            while text := file.read(_PIECE):
                rest = "" if text.endswith("\n") else file.readline(MAX_LINE)
                text += rest
                if (place := text.find("\0")) >= 0:
                    line = done + text.count("\n", 0, place) + 1
                    raise InputError(
                        f"{self.path}, line {line}: a NUL character. "
                        "If this is UTF-16 text, pass --encoding utf-16-le."
                    )
                lines = text.removesuffix("\n").split("\n")
                done += len(lines)
                if len(rest) == MAX_LINE:
                    raise InputError(
                        f"{self.path}, line {done}: longer than {MAX_LINE:,} characters. Cut it up."
                    )
                yield lines
                if self.progress is not None:
                    self.progress(file.buffer.tell() if size else done, size)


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
