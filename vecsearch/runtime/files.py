"""Reading text and writing files, with our errors and without ever leaving half a file."""

import codecs
import io
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, TextIO, TypeAlias

from vecsearch.errors import InputError, VecsearchError, file_error

PathLike: TypeAlias = str | os.PathLike[str]

HOLDS_VECTORS = "seems to hold vectors. Pass each file of vectors with a -v of its own: -v FIRST -v SECOND"

_DESCRIPTORS = "/proc/self/fd"
_HEAD_BYTES = 512
_NOT_TEXT = {
    rb"PK\x03\x04|PK\x05\x06": "is a zip archive, or a workbook. Unpack it first, or save the sheet as CSV",
    rb"\x1f\x8b\x08|BZh.1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd": "is compressed. Unpack it first",
    rb".{256}\x00ustar[\x00 ]|7z\xbc\xaf|Rar!\x1a": "is an archive. Unpack it, and name the files inside",
    # A saved index, NumPy, fastText, a pickle, and word2vec's binary format.
    rb"\x89VECSRCH|\x93NUMPY|\xba\x16O/|\x80[\x02-\x05]|\d+ \d+\n[^ \n]+ .*[\x00-\x08]": HOLDS_VECTORS,
    rb"%PDF-\d\.\d[\r\n]|\xd0\xcf\x11\xe0": "is a PDF or Office document. Save it as plain text",
}


def _refuse_binary(source: BinaryIO, name: object) -> None:
    """No encoding helps with these, and some would be read as text without an error."""
    head = source.peek(_HEAD_BYTES)[:_HEAD_BYTES] if isinstance(source, io.BufferedReader) else b""
    for pattern, kind in _NOT_TEXT.items():
        if re.match(pattern, head, re.DOTALL):
            raise InputError(f"{name} {kind}.")


@contextmanager
def as_text(source: BinaryIO, name: object, encoding: str) -> Iterator[TextIO]:
    """Bytes as text. Every line end reads as a newline, and a BOM is dropped. `source` is left open."""
    _refuse_binary(source, name)
    try:
        file = io.TextIOWrapper(source, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding") from None
    try:
        yield file
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {encoding} text ({error}). "
            "Name its encoding with --encoding (encoding= in Python), such as cp1252 or utf-16."
        ) from None
    finally:
        file.detach()


@contextmanager
def open_text(path: PathLike, encoding: str = "utf-8") -> Iterator[TextIO]:
    """A file, or standard input for "-", `as_text`."""
    try:
        opened = nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise file_error(error, path) from None
    with opened as source, as_text(source, "Standard input" if path == "-" else path, encoding) as file:
        yield file


def _nameless_file(folder: Path) -> BinaryIO | None:
    """A file that vanishes however the process ends, unless it is given a name. Linux has them."""
    with suppress(OSError):
        if sys.platform == "linux" and Path(_DESCRIPTORS).is_dir():
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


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
        with nameless or partial.open("xb") as file:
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
