"""A corpus's file as text, whether it is plain or compressed."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from vecsearch.errors import MissingFileError
from vecsearch.runtime.files import PathLike, as_text, open_text
from vecsearch.runtime.parallel import Progress
from vecsearch.text.streams import Stream, locate, open_stream

_BUFFER = 2**18


def check_corpus_path(path: PathLike) -> None:
    """A bare string names a file, though the caller may have meant it as text."""
    if str(path) != "-" and not os.path.exists(locate(path)[0]):  # noqa: PTH110 (Path.exists can raise)
        remedy = " To pass text itself, put it in a list." * isinstance(path, str)
        raise MissingFileError(f"Cannot read {str(path)[:200]}: no such file.{remedy}")


@contextmanager
def open_unpacked(path: PathLike, encoding: str, progress: Progress | None = None) -> Iterator[TextIO]:
    """A plain or compressed file, or standard input for "-", as text."""
    if str(path) == "-":
        with open_text("-", encoding) as file:
            yield file
        return
    with (
        open_stream(path, progress) as stream,
        as_text(io.BufferedReader(_StreamFile(stream), _BUFFER), path, encoding) as file,
    ):
        yield file


class _StreamFile(io.RawIOBase):
    """A stream as a file, which fails where the stream does: a cut corpus must not pass for a short one."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, room: Any) -> int:
        count = self.stream.readinto(memoryview(room))
        self.stream.check()
        return count
