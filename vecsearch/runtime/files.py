"""Writing files, with our errors and without ever leaving half a file."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from vecsearch.errors import VecsearchError, file_error

PathLike: TypeAlias = str | os.PathLike[str]

_DESCRIPTORS = "/proc/self/fd"


def _nameless_file(folder: Path) -> BinaryIO | None:
    """A file that vanishes however the process ends, unless it is given a name. Linux has them."""
    with suppress(OSError):
        if sys.platform == "linux" and Path(_DESCRIPTORS).is_dir():
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return None


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """The system's errors become ours."""
    try:
        yield
    except VecsearchError:
        raise
    except OSError as error:
        raise file_error(error, path, "write") from None


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is whole and on disk.

    Until then the old file is untouched, and processes that have it mapped keep their copy afterwards.
    """
    target = Path(path)
    partial = None
    try:
        if target.exists() and not target.is_file():  # A pipe or a device cannot be replaced.
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        partial = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.partial")
        nameless = _nameless_file(target.parent)
        with nameless or partial.open("x+b") as file:
            handle = Path(_DESCRIPTORS, str(file.fileno())) if nameless else partial
            if target.exists():
                shutil.copymode(target, handle)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:  # Only with some src_dir_fd does Python ask the system to follow the link.
                os.link(handle, partial, src_dir_fd=file.fileno())
        partial.replace(target)
    except (VecsearchError, BrokenPipeError):
        raise
    except OSError as error:
        raise file_error(error, path, "write") from None
    finally:
        if partial is not None:
            with suppress(OSError):
                partial.unlink()
