"""A file's bytes, whether it is plain, compressed or inside a zip."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from vecsearch.errors import InputError, MissingFileError, file_error
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.parallel import Progress

CUT_SHORT = "the compressed data is cut short"

_PIECE = 2**18
_SMALL_GZIP = 2**20


class Stream:
    """Bytes in order. An error ends the stream and is kept in `failure`, so what came before is usable."""

    def __init__(self, file: Any, name: str, size: int | None, progress: Progress | None = None) -> None:
        self.name, self.progress = name, progress
        self.size = size
        """The bytes in all, if the file is plain and no pipe."""
        self.failure: str | None = None
        self.position = 0
        self.source = self
        """The stream that is on disk: this one, or the one that it decompresses."""
        self._file, self._ahead = file, b""

    @property
    def plausible_size(self) -> int:
        """The bytes that a header may promise and be believed, before they have been read."""
        return self.size if self.size is not None else 16 * (self.source.size or 0)

    def _fill(self, room: memoryview) -> int:
        filled = 0
        while filled < len(room) and self.failure is None:
            try:
                count = self._file.readinto1(room[filled : filled + _PIECE])
            except EOFError:
                self.failure = self.source.failure or CUT_SHORT
            except MemoryError:
                raise
            except Exception as error:  # Each decompressor has errors of its own.
                self.failure = self.source.failure or f"the data is damaged or cannot be read ({error})"
            else:
                if not count:
                    break
                filled += count
        return filled

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left, without moving on."""
        if size > len(self._ahead):
            room = memoryview(bytearray(size - len(self._ahead)))
            self._ahead += room[: self._fill(room)]
        return self._ahead[:size]

    def readinto(self, room: memoryview) -> int:
        """Fill `room`, unless the stream ends first. Returns the bytes read."""
        ahead = min(len(room), len(self._ahead))
        room[:ahead], self._ahead = self._ahead[:ahead], self._ahead[ahead:]
        count = ahead + self._fill(room[ahead:])
        self.position += count
        if self.progress is not None:
            self.progress(self.position, self.size or 0)
        return count

    def read(self, size: int) -> bytes:
        room = memoryview(bytearray(size))
        return bytes(room[: self.readinto(room)])

    def fileno(self) -> int:
        return int(self._file.fileno())

    def check(self) -> None:
        """Raise the failure, if there was one."""
        if self.failure is not None:
            raise InputError(f"{self.name}: {self.failure}. Download or copy the file again.")


def locate(path: PathLike) -> tuple[Path, str | None]:
    """The file on disk and, for a path such as "glove.zip/glove.50d.txt", the member inside it."""
    whole = Path(path)
    if not os.path.exists(whole):  # noqa: PTH110 (Path.exists raises for names that cannot exist)
        for parent in whole.parents:
            if os.path.isfile(parent):  # noqa: PTH113
                return parent, whole.relative_to(parent).as_posix()
    return whole, None


@contextmanager
def open_stream(path: PathLike, progress: Progress | None = None) -> Iterator[Stream]:
    """The content of a plain, gzip, bzip2, xz or zip file, whatever it is called."""
    name = os.fspath(path)
    container, member = locate(path)
    with ExitStack() as stack:
        try:
            file = stack.enter_context(container.open("rb"))
            status = os.fstat(file.fileno())
        except OSError as error:
            raise file_error(error, name) from None
        except ValueError as error:
            raise MissingFileError(f"Cannot read {name!r}: {error}") from None
        plain = Stream(file, name, status.st_size if stat.S_ISREG(status.st_mode) else None, progress)
        magic = plain.peek(10)
        if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            unpacked = _zip_member(file, name, container, member, stack)
        elif member is not None:
            raise MissingFileError(f"Cannot read {name}: {container} is neither a folder nor a zip")
        elif (unpacked := _decompressor(plain, magic)) is None:
            yield plain
            return
        stream = Stream(stack.enter_context(unpacked), name, None)
        stream.source = plain
        if progress is not None and magic.startswith(b"PK"):
            stream.progress = lambda done, total: progress(file.tell(), status.st_size)
        yield stream


def _decompressor(plain: Stream, magic: bytes) -> Any:
    source: Any = plain
    if magic.startswith(b"\x1f\x8b\x08"):
        # ISA-L is over twice as fast, but it keeps back the last rows before a cut.
        if plain.size is not None and plain.size < _SMALL_GZIP:
            import gzip

            return gzip.GzipFile(fileobj=source, mode="rb")
        from isal.igzip import IGzipFile

        return IGzipFile(fileobj=source, mode="rb")
    if magic.startswith(b"BZh") and magic[4:] in (b"1AY&SY", b"\x17rE8P\x90"):
        import bz2

        return bz2.BZ2File(source)
    if magic.startswith(b"\xfd7zXZ\x00"):
        import lzma

        return lzma.LZMAFile(source)
    return None


def _zip_member(
    file: io.BufferedReader, name: str, container: Path, member: str | None, stack: ExitStack
) -> Any:
    import zipfile

    try:
        archive = stack.enter_context(zipfile.ZipFile(file))
        members = [one for one in archive.namelist() if not _is_clutter(one)]
        if member in members or (member is None and len(members) == 1):
            return archive.open(member or members[0])
    except Exception as error:  # zipfile has no one error for damage, passwords and unknown methods.
        raise InputError(f"{name} is a zip that cannot be opened, perhaps a cut download: {error}") from None
    if not members:
        raise InputError(f"{name} is an empty zip")
    listing = "".join(f"\n  {container}/{one}" for one in members[:30]) + "\n  ..." * (len(members) > 30)
    if member is None:
        raise InputError(f"{name} holds {len(members):,} files. Pick one by its path:{listing}")
    raise MissingFileError(f"{container} holds no {member}. Pick one of these:{listing}")


def _is_clutter(member: str) -> bool:
    return member.endswith(("/", ".DS_Store")) or member.startswith("__MACOSX/")
