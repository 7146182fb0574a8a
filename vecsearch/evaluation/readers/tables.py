"""A test set's text as rows of cells, separated by tabs, semicolons, commas or spaces."""

import csv
import math
import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from operator import length_hint
from typing import Any

from vecsearch.errors import InputError
from vecsearch.runtime.files import PathLike
from vecsearch.text.lines import text_pieces
from vecsearch.text.signatures import HOLDS_VECTORS

MAX_CHARACTERS = 200_000_000
MAX_LINES = 10_000_000
SAMPLE_ROWS = 200
"""A table's layout is told from this many rows."""
SPACES = " "
"""The separator that stands for any run of spaces and tabs."""

_SAMPLE_LINE = re.compile(r"(\S[^\n]{0,8191})[^\n]*")
_COMMENT = re.compile(r"\n(?:(?:#+|//+)(?: .*)?|```\w*|sep=.)$", re.MULTILINE)
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_VECTOR = re.compile(r"(?: -?\d+\.\d+(?:e-?\d+)?){20}")
_FIRST_CHARACTERS = 8192
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


@dataclass(frozen=True)
class Table:
    """The rows of a file that hold something, by line. Cells have no space around them, and the last is filled."""

    path: PathLike
    separator: str
    rows: dict[int, list[str]]

    @classmethod
    def parse(cls, path: PathLike, text: str, separator: str, comments: bool = True) -> "Table":
        if comments:
            text = _COMMENT.sub("\n", "\n" + text)[1:]
        if separator == SPACES:
            lines = enumerate(text.replace("\t", " ").split("\n"), 1)
            return cls(path, separator, {n: words for n, line in lines if (words := filled(line.split(" ")))})
        rows = {}
        for line, raw in _split(path, text.split("\n"), separator):
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            is_index_alone = len(raw) > 3 and len(cells) == 1 and cells[0].isdigit()  # As in `3,,,`.
            if cells and not is_index_alone:
                rows[line] = cells
        return cls(path, separator, rows)

    @property
    def sample(self) -> list[list[str]]:
        return list(islice(self.rows.values(), SAMPLE_ROWS))

    @property
    def width(self) -> int:
        """The commonest number of cells in the sample."""
        widths = Counter(map(len, self.sample))
        return max(widths, key=lambda width: (widths[width], width), default=0)

    @property
    def number_columns(self) -> list[int]:
        """The columns in which at least half of the sample's filled cells are numbers."""
        columns = enumerate(map(filled, zip_longest(*self.sample)))
        return [
            n for n, cells in columns if 2 * sum(number(one) is not None for one in cells) >= len(cells) > 0
        ]

    def without_blanks(self) -> "Table":
        return Table(self.path, self.separator, {line: filled(cells) for line, cells in self.rows.items()})

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def unexpected(self, line: int, expected: str) -> InputError:
        return self.error(line, f"expected {expected}, not {excerpt(self.rows[line])}")

    def score(self, line: int, column: int) -> float | None:
        """A row's gold score, or None where it is blank."""
        text = cell_at(self.rows[line], column)
        if (value := number(text)) is None and text:
            raise self.error(line, f"the score {excerpt([text])} is no number. Correct it or leave it blank.")
        return value


def read_text(path: PathLike, encoding: str = "utf-8") -> str:
    """The whole of a test set's file. A huge one is refused before it fills the memory."""
    if path != "-" and os.path.isfile(path) and os.path.getsize(path) > MAX_LINES:  # noqa: PTH113, PTH202
        deque(_pieces(path, encoding), 0)  # Measured before any of it is kept.
    return "".join(_pieces(path, encoding))


def _pieces(path: PathLike, encoding: str) -> Iterator[str]:
    characters = lines = 0
    for piece in text_pieces(path, encoding):
        if not characters and _VECTOR.search(piece, 0, _FIRST_CHARACTERS):
            raise InputError(f"{path} {HOLDS_VECTORS}.")
        characters, lines = characters + len(piece), lines + piece.count("\n")
        if characters > MAX_CHARACTERS or lines > MAX_LINES:
            raise InputError(
                f"{path} is too long for a test set: the limit is {MAX_LINES:,} lines "
                f"or {MAX_CHARACTERS:,} characters. Split it."
            )
        yield piece


def items_of(source: object, what: str) -> Iterator[tuple[int, Any]]:
    """The items of a set in memory, which may be as many as the lines of a file."""
    if not isinstance(source, Iterable):
        raise InputError(f"A test set is a name, a path or a list of {what}, not {source!r:.80}")
    for place, item in enumerate(source):
        if max(place + 1, length_hint(source)) > MAX_LINES:
            raise InputError(f"Too many items for a test set: the limit is {MAX_LINES:,}. Split it.")
        yield place, item


def cell_at(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def filled(cells: Iterable[str]) -> list[str]:
    return list(filter(None, cells))


def number(cell: str) -> float | None:
    """The finite number in a cell, or None. `7,35` is 7.35."""
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.inf
    return value if math.isfinite(value) else None


def excerpt(cells: list[str]) -> str:
    """A row as a message quotes it."""
    text = " ".join(cells)
    return repr(text if len(text) <= 70 else text[:67] + "...")


def is_comment(line: str) -> bool:
    """`# text`, `// text`, a code fence or Excel's `sep=;`. A word such as `#hashtag` starts no comment."""
    return _COMMENT.match("\n" + line) is not None


def find_separator(text: str, width: int, spaces: bool = False) -> str:
    """The separator that gives the most of the first lines `width` cells or more, or else comes nearest."""
    lines = [match[1].rstrip() for match in islice(_SAMPLE_LINE.finditer(text), SAMPLE_ROWS)]
    lines = [line for line in lines if not is_comment(line)]
    widths = {separator: [line.count(separator) + 1 for line in lines] for separator in "\t;,"}
    widths[SPACES] = [len(line.split()) for line in lines] if spaces else []
    for least in range(width, 1, -1):
        fits = {separator: sum(count >= least for count in counts) for separator, counts in widths.items()}
        best = max("\t;,", key=fits.__getitem__)
        # Cells may hold spaces, so spaces separate only where nothing else comes close.
        best = SPACES if fits[SPACES] > 2 * fits[best] else best
        if 2 * fits[best] >= len(lines) > 0 or (fits[best] and least == 2):
            return best
    return "\t"


def _unquote(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def _split(path: PathLike, lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator == "\t":
        # Published sets with tabs leave quotes unbalanced, so here a quote never spans cells or lines.
        for line, text in enumerate(lines, 1):
            cells = text.split("\t")
            yield line, [_unquote(cell.strip()) for cell in cells] if '"' in text else cells
        return
    ended = (text + "\n" for text in lines)
    reader, line = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: not valid CSV ({error}). Put the cell in quotes, and double the quotes inside it."
        ) from None
