"""Room for arrays that grow with the rows: memory or, within `spilling`, mapped files that have no name.

The system writes such a file's pages out and drops them when memory is short, which it cannot do with private memory.
"""

import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Bytes, aligned_empty
from vecsearch.runtime.files import writing

MOST_BYTES = 2**25
"""Of one array that stays in memory all the same."""

folder: ContextVar[str | None] = ContextVar("folder", default=None)


@contextmanager
def spilling(beside: str | None = None) -> Iterator[None]:
    """This thread's large arrays go to the disk that has this path, or else to the folder for temporary files."""
    import tempfile

    is_plain = beside is not None and (os.path.isfile(beside) or not os.path.exists(beside))  # noqa: PTH110, PTH113
    token = folder.set(os.path.dirname(os.path.realpath(beside or "")) if is_plain else tempfile.gettempdir())  # noqa: PTH120
    try:
        yield
    finally:
        folder.reset(token)


def _new_file(place: str | None) -> IO[bytes]:
    import tempfile

    return tempfile.TemporaryFile(dir=place)


def room(size: int, lead: int = 0) -> Bytes:
    """As `aligned_empty`."""
    if size <= MOST_BYTES or (place := folder.get()) is None:
        return aligned_empty(size, lead)
    start = -lead % mmap.PAGESIZE
    with writing(f"a temporary file in {place}"), _new_file(place) as file:
        file.truncate(end := start + lead + size)
        if hasattr(os, "posix_fallocate"):  # A disk that filled under the map would kill the process.
            os.posix_fallocate(file.fileno(), 0, end)
        return np.frombuffer(mmap.mmap(file.fileno(), end), np.uint8)[start:]


def empty(count: int, kind: npt.DTypeLike) -> npt.NDArray[Any]:
    return room(count * np.dtype(kind).itemsize).view(kind)


class Spool:
    """An array whose length is known only once all its parts have come."""

    def __init__(self) -> None:
        self.size, self._held, self._folder = 0, bytearray(), folder.get()
        self._file: IO[bytes] | None = None

    def add(self, part: bytes | npt.NDArray[Any]) -> None:
        data = part if isinstance(part, bytes) else np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
        self._held += data
        self.size += len(data)
        if self._folder is not None and len(self._held) > MOST_BYTES // 4 and self.size > MOST_BYTES:
            self._spill()

    def _spill(self) -> IO[bytes]:
        with writing(f"a temporary file in {self._folder}"):
            if self._file is None:
                self._file = _new_file(self._folder)
                weakref.finalize(self, self._file.close)
            self._file.write(self._held)
            self._file.flush()
        self._held.clear()
        return self._file

    def array(self, kind: npt.DTypeLike = np.uint8) -> npt.NDArray[Any]:
        """All the parts. No more may follow."""
        return np.frombuffer(self._held if self._file is None else mmap.mmap(self._spill().fileno(), 0), kind)
