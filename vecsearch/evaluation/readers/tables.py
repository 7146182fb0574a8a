"""A test set's text as rows of cells, separated by tabs, semicolons, commas or spaces."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from vecsearch.errors import InputError
from vecsearch.runtime.files import PathLike

SAMPLE_ROWS = 200
"""A table's layout is told from this many rows."""
SPACES = " "
"""The separator that stands for any run of spaces and tabs."""

_SAMPLE_LINE = re.compile(r"(\S[^\n]{0,8191})[^\n]*")
_COMMENT = re.compile(r"\n(?:(?:#+|//+)(?: .*)?|```\w*|sep=.)$", re.MULTILINE)
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_SPACE_RUN = re.compile("  +")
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
            lines = enumerate(_SPACE_RUN.sub(" ", text.replace("\t", " ")).split("\n"), 1)
            rows = {line: words.split(" ") for line, raw in lines if (words := raw.strip(" "))}
            return cls(path, separator, rows)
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

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def unexpected(self, line: int, expected: str) -> InputError:
        return self.error(line, f"expected {expected}, not {excerpt(self.rows[line])}")

    def score(self, line: int, column: int) -> float | None:
        """A row's gold score, or None where it is blank."""
        text = cell_at(self.rows[line], column)
        if (value := number(text)) is None and text:
            raise self.error(
                line, f"the score {excerpt([text])} is not a number. Correct it, or leave it blank."
            )
        return value


def cell_at(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]


def number(cell: str) -> float | None:
    """The finite number in a cell, or None. `7,35` is 7.35."""
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.inf
    return value if math.isfinite(value) else None


def number_columns(rows: list[list[str]]) -> list[int]:
    """The columns in which at least half of the filled cells are numbers."""
    cells = [(column, cell) for row in rows for column, cell in enumerate(row) if cell]
    sizes = Counter(column for column, _ in cells)
    numbers = Counter(column for column, cell in cells if number(cell) is not None)
    return sorted(column for column, count in numbers.items() if 2 * count >= sizes[column])


def usual_width(rows: Iterable[list[str]]) -> int:
    """The commonest number of cells."""
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=0)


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
