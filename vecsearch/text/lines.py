"""Bytes -> text and lines, from a plain or compressed file, or from standard input for "-".

A BOM is dropped, and every line end reads as a newline. A carriage return ends a line only in a file that has
no line feed, so that lines are those that `wc -l` counts.
"""

import codecs
import io
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import chain
from typing import Any, TextIO

from vecsearch.errors import InputError, MissingFileError
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.parallel import Progress
from vecsearch.text.signatures import describe
from vecsearch.text.streams import Stream, decompressed, locate, open_stream

MAX_LINE = 200_000_000
STRAY_NULS = 0.25
"""A share of NUL characters that no real text reaches, and that UTF-16 exceeds if it is read as bytes."""
NAME_ENCODING = (
    "Name its encoding with --encoding (encoding= in Python), such as cp1252, utf-16 or utf-16-le."
)
SAVE_AS_UTF8 = "Save it as UTF-8."

_LOOK_AHEAD = 2**22
"""The characters after a first carriage return in which a line feed must come, if the file has any."""


def name_of(path: PathLike) -> str:
    """For messages."""
    return "Standard input" if str(path) == "-" else str(path)


def check_corpus_path(path: PathLike) -> None:
    """A bare string names a file, though the caller may have meant it as text."""
    if str(path) != "-" and not os.path.exists(locate(path)[0]):  # noqa: PTH110 (Path.exists can raise)
        remedy = " To pass text itself, put it in a list." * isinstance(path, str)
        raise MissingFileError(f"Cannot read {str(path)[:200]}: no such file.{remedy}")


def text_pieces(
    path: PathLike,
    encoding: str = "utf-8",
    progress: Progress | None = None,
    *,
    nuls: float = 0,
    remedy: str = NAME_ENCODING,
) -> Generator[str, None, None]:
    """The text as it arrives, cut anywhere. A share `nuls` of NUL characters passes. `remedy` is for bad text."""
    name, line = name_of(path), 1
    piped = decompressed(Stream(sys.stdin.buffer, name, None, progress)) if str(path) == "-" else None
    with nullcontext(piped) if piped else open_stream(path, progress) as stream:
        if kind := describe(stream.arrived()):
            raise InputError(f"{name} {kind}.")
        try:
            "".encode(encoding)
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            for text in filter(None, _with_newlines(_decoded(stream, codec))):
                if "\0" in text and text.count("\0") > nuls * len(text):
                    line += text.count("\n", 0, text.index("\0"))
                    raise InputError(
                        f"{name}, line {line}: a NUL character. UTF-16 has such zero bytes. {remedy}"
                    )
                line += text.count("\n")
                yield text
        except LookupError:
            raise InputError(f"{encoding!r} is not a text encoding") from None
        except UnicodeError as error:
            raise InputError(f"{name} is not {encoding} text ({error}). {remedy}") from None


def _decoded(stream: Stream, codec: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(codec)()
    while data := stream.read(len(stream.arrived())):
        yield decoder.decode(data)
    stream.check()  # A cut corpus must not pass for a short one.
    yield decoder.decode(b"", final=True)


def _with_newlines(pieces: Iterator[str]) -> Iterator[str]:
    """Text is held back only while the meaning of a carriage return depends on what follows."""
    held, has_feeds = "", False
    for piece in pieces:
        text, held, has_feeds = held + piece, "", has_feeds or "\n" in piece
        if "\r" not in text:
            yield text
        elif has_feeds:
            held = text[len(text.rstrip("\r")) :][:_LOOK_AHEAD]
            yield "\n".join([line.rstrip("\r") for line in text.split("\n")])
        elif len(held := text) > _LOOK_AHEAD:
            break
    if not has_feeds:
        yield from (text.replace("\r", "\n") for text in chain([held], pieces))


def line_blocks(
    path: PathLike, encoding: str = "utf-8", progress: Progress | None = None, longest: int = MAX_LINE
) -> Iterator[list[str]]:
    """The lines without their ends, blank ones too. No whole line waits for more input, so a dialogue works."""
    started: list[str] = []
    done = size = 0
    for text in text_pieces(path, encoding, progress):
        *lines, rest = text.split("\n")
        size += len(lines[0] if lines else rest)
        if size > longest:
            raise InputError(
                f"{name_of(path)}, line {done + 1}: longer than {longest:,} characters. Cut it up."
            )
        if lines:
            lines[0] = "".join([*started, lines[0]])
            started, done, size = [], done + len(lines), len(rest)
            yield lines
        started.append(rest)
    if size:
        yield ["".join(started)]


@contextmanager
def open_text(path: PathLike, encoding: str = "utf-8") -> Iterator[TextIO]:
    """The same text as a file."""
    with closing(text_pieces(path, encoding)) as pieces:
        yield io.TextIOWrapper(io.BufferedReader(_PieceFile(pieces)), "utf-8", "surrogatepass", "\n")


class _PieceFile(io.RawIOBase):
    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, room: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, "").encode(errors="surrogatepass"))
        count = min(len(room), len(rest))
        room[:count], self._rest = rest[:count], rest[count:]
        return count
