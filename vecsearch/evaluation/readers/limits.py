"""Takes in a test set's text or items, and refuses a huge one before it fills the memory."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import TypeVar

from vecsearch.errors import InputError
from vecsearch.runtime.files import PathLike
from vecsearch.text.lines import open_text
from vecsearch.text.signatures import HOLDS_VECTORS

T = TypeVar("T")

MAX_CHARACTERS = 200_000_000
MAX_LINES = 10_000_000

_FIRST_CHARACTERS = 8192
_PIECE_CHARACTERS = 2**20
_VECTOR = re.compile(r"(?: -?\d+\.\d+(?:e-?\d+)?){20}")


def within_limit(items: Iterable[T]) -> Iterator[T]:
    """The items of a set in memory, which may be as many as the lines of a file."""
    error = InputError(f"Too many items for a test set: the limit is {MAX_LINES:,}. Split it.")
    if isinstance(items, Sized) and len(items) > MAX_LINES:
        raise error
    rest = iter(items)
    yield from islice(rest, MAX_LINES)
    for _ in rest:
        raise error


def _pieces(path: PathLike, encoding: str) -> Iterator[str]:
    """A file's text, for as long as it stays within the limits."""
    with open_text(path, encoding) as file:
        piece, characters, lines = file.read(_FIRST_CHARACTERS), 0, 0
        if _VECTOR.search(piece):
            raise InputError(f"{path} {HOLDS_VECTORS}.")
        while piece:
            characters, lines = characters + len(piece), lines + piece.count("\n")
            if characters > MAX_CHARACTERS or lines > MAX_LINES:
                raise InputError(
                    f"{path} is too long for a test set: the limit is {MAX_LINES:,} lines "
                    f"or {MAX_CHARACTERS:,} characters. Split it."
                )
            yield piece
            piece = file.read(_PIECE_CHARACTERS)


def read_text(path: PathLike, encoding: str = "utf-8") -> str:
    """The whole of a test set's file."""
    if path != "-" and os.path.isfile(path) and os.path.getsize(path) > MAX_LINES:  # noqa: PTH113, PTH202
        deque(_pieces(path, encoding), 0)  # A file that may be too long is measured before any of it is kept.
    return "".join(_pieces(path, encoding))
