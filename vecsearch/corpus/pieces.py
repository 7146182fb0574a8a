"""Any corpus -> pieces of UTF-8 text of bounded size, cut between words."""

import io
import os
from collections.abc import Iterable, Iterator, Sized
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

from vecsearch.errors import InputError
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.parallel import Progress, spans
from vecsearch.text.lines import STRAY_NULS, check_corpus_path, text_pieces

Corpus: TypeAlias = PathLike | Iterable[str] | Iterable[os.PathLike[str]]
"""A file's path, an open text file, or lines of text. Among lines, a `Path` stands for that file's lines."""

PIECE = 2**18
"""Characters to read at a time."""
MAX_UNBROKEN = 2**26
"""The most bytes that may follow each other with no space, tab or line end."""


def pieces(corpus: Corpus, encoding: str, progress: Progress | None) -> Iterator[bytes]:
    """The corpus's text. Each piece ends in white space, and the last in a newline."""
    held = bytearray()
    for text in _texts(corpus, encoding, progress):
        for start, stop in spans(len(text), 2 * PIECE):  # A batch of lines is a little over PIECE.
            data = text[start:stop].encode(errors="replace")
            if cut := data.rfind(b"\n") + 1 or data.rfind(b" ") + 1 or data.rfind(b"\t") + 1:
                yield b"".join([held, memoryview(data)[:cut]])
                held.clear()
            held += data[cut:]
            if len(held) > MAX_UNBROKEN:
                raise InputError(
                    f"The corpus has over {MAX_UNBROKEN:,} bytes in a row with no space or line end. "
                    "It must be text, with spaces between its words."
                )


def _texts(corpus: Corpus, encoding: str, progress: Progress | None) -> Iterator[str]:
    """The corpus's text, cut anywhere."""
    if isinstance(corpus, str | os.PathLike):
        check_corpus_path(corpus)
        return chain(text_pieces(corpus, encoding, progress, nuls=STRAY_NULS), "\n")
    if isinstance(corpus, io.TextIOBase):
        return chain(iter(partial(corpus.read, PIECE), ""), "\n")
    if isinstance(corpus, bytes | io.IOBase) or not isinstance(corpus, Iterable):  # type: ignore[unreachable]
        raise InputError(
            f"A corpus is a path, a file open as text, or lines of text, not {type(corpus).__name__}"
        )
    return _lines(corpus, encoding, progress)


def _lines(lines: Iterable[Any], encoding: str, progress: Progress | None) -> Iterator[str]:
    batch: list[str] = []
    size = 0
    for number, line in enumerate(lines):
        if isinstance(line, str):
            batch.append(line)
            size += len(line) + 1
            if size < PIECE:
                continue
        elif not isinstance(line, os.PathLike):
            remedy = ' Pass " ".join(words) for a list of words.' * isinstance(line, list | tuple)
            raise InputError(
                f"The lines of a corpus must be strings, but item {number} is {line!r:.60}.{remedy}"
            )
        yield "\n".join([*batch, ""])
        batch, size = [], 0
        if not isinstance(line, str):
            yield from _texts(line, encoding, progress)
        elif progress is not None:
            progress(number + 1, len(lines) if isinstance(lines, Sized) else 0)
    yield "\n".join([*batch, ""])
