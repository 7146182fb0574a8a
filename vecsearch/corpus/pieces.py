"""Any corpus -> pieces of UTF-8 text of bounded size, cut between words."""

import io
import os
from collections.abc import Iterable, Iterator, Sized
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

from vecsearch.errors import InputError
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.parallel import Progress
from vecsearch.text.lines import check_corpus_path, open_unpacked

Corpus: TypeAlias = PathLike | Iterable[str] | Iterable[os.PathLike[str]]
"""A file's path, an open text file, or lines of text. Among lines, a `Path` stands for that file's lines."""

PIECE = 2**18
"""Characters to read at a time."""
MAX_UNBROKEN = 2**26
"""The most bytes that may follow each other with no space, tab or line end."""


def pieces(corpus: Corpus, encoding: str, progress: Progress | None) -> Iterator[bytes]:
    """The corpus's text. Each piece ends in white space, and the last in a newline."""
    held: list[bytes] = []
    size = 0
    for text in _texts(corpus, encoding, progress):
        data = text.encode(errors="replace")
        cut = data.rfind(b"\n") + 1 or data.rfind(b" ") + 1 or data.rfind(b"\t") + 1
        if cut:
            yield b"".join([*held, memoryview(data)[:cut]])
            held, size = [], 0
        held.append(data[cut:])
        size += len(data) - cut
        if size > MAX_UNBROKEN:
            raise InputError(
                f"The corpus has over {MAX_UNBROKEN:,} bytes in a row with no space or line end. "
                "It must be text, with spaces between its words."
            )


def _texts(corpus: Corpus, encoding: str, progress: Progress | None) -> Iterator[str]:
    """The corpus's text, cut anywhere."""
    if isinstance(corpus, str) and " " in corpus:
        check_corpus_path(corpus)
    if isinstance(corpus, str | os.PathLike):
        return _file(corpus, encoding, progress)
    if isinstance(corpus, io.TextIOBase):
        return _stream(corpus)
    if isinstance(corpus, bytes | io.IOBase) or not isinstance(corpus, Iterable):
        raise InputError(
            f"A corpus is a path, a file open as text, or lines of text, not {type(corpus).__name__}"
        )
    return _lines(corpus, encoding, progress)


def _stream(file: Any) -> Iterator[str]:
    return chain(iter(partial(file.read, PIECE), ""), "\n")


def _file(path: PathLike, encoding: str, progress: Progress | None) -> Iterator[str]:
    with open_unpacked(path, encoding, progress) as file:
        start = file.read(PIECE)
        if start.count("\0") > len(start) / 4:  # UTF-16 with no BOM is valid UTF-8, with words of one letter.
            raise InputError(
                f"{path} is not {encoding} text: it is full of zero bytes. If it is an archive, unpack it. "
                "If it is UTF-16, say so with --encoding utf-16-le (encoding= in Python)."
            )
        yield start
        yield from _stream(file)


def _lines(lines: Iterable[Any], encoding: str, progress: Progress | None) -> Iterator[str]:
    batch: list[str] = []
    size = 0
    for number, line in enumerate(lines):
        if isinstance(line, str):
            batch.append(line)
            size += len(line) + 1
            if size >= PIECE:
                yield from _joined(batch)
                batch, size = [], 0
                if progress is not None:
                    progress(number + 1, len(lines) if isinstance(lines, Sized) else 0)
        elif isinstance(line, os.PathLike):
            yield from _joined(batch)
            batch, size = [], 0
            yield from _file(line, encoding, progress)
        else:
            remedy = ' Pass " ".join(words) for a list of words.' * isinstance(line, list | tuple)
            raise InputError(
                f"The lines of a corpus must be strings, but item {number} is {line!r:.60}.{remedy}"
            )
    yield from _joined(batch)


def _joined(lines: list[str]) -> Iterator[str]:
    text = "\n".join([*lines, ""])
    if len(text) <= 2 * PIECE:
        return iter([text])
    return (text[start : start + PIECE] for start in range(0, len(text), PIECE))
