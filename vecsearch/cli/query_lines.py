"""The input of `nearest` and `analogy`: a file or standard input, one query a line, in batches."""

import re
import select
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from vecsearch.errors import InputError
from vecsearch.runtime.files import open_text

LONGEST_LINE = 2**20


class Line(NamedTuple):
    """One query's words. `number` is its line in the file, or 0 for arguments."""

    number: int
    words: tuple[str, ...]


def place(path: str, number: int) -> str:
    return f"{'Standard input' if path == '-' else path}, line {number}"


def line_batches(path: str, encoding: str, width: int, size: int) -> Iterator[list[Line]]:
    """Lines of `width` words, up to `size` at a time. A pause ends a batch, so that a dialogue works."""
    with open_text(path, encoding) as file:
        batch: list[Line] = []
        may_pause = not file.seekable()
        for number, text in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
            if len(text) == LONGEST_LINE or "\0" in text:
                raise InputError(
                    f"{place(path, number)} is not a query: it holds NUL or over a million characters. "
                    "If the file is UTF-16, pass --encoding utf-16."
                )
            if text := text.strip(" \t\n"):
                words = (text,) if width == 1 else _split(text)
                if len(words) != width:
                    raise InputError(
                        f"{place(path, number)}: expected {width} words separated by tabs or spaces, "
                        f"but found {len(words)} in {text!r:.80}"
                    )
                batch.append(Line(number, words))
            if batch and (len(batch) == size or (may_pause and _is_paused(file))):
                yield batch
                batch = []
        if batch:
            yield batch


def read_words(path: str, encoding: str) -> list[str]:
    """The words of a file that has one a line."""
    return [line.words[0] for batch in line_batches(path, encoding, 1, 4096) for line in batch]


def _split(text: str) -> tuple[str, ...]:
    """At tabs if that gives three words, which may then hold spaces. Otherwise at tabs and spaces."""
    fields = re.split(r" *\t[ \t]*", text)
    return tuple(fields if len(fields) == 3 else re.split(r"[ \t]+", text))


def _is_paused(file: TextIO) -> bool:
    try:
        return not select.select([file], [], [], 0)[0]
    except (OSError, ValueError):  # Windows cannot ask this of a pipe.
        return file.isatty()
