"""Test sets that are tables: separated by tabs, semicolons or commas, with or without a header."""

import csv
import logging
import math
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, TypeVar

from vecsearch.errors import InputError
from vecsearch.runtime.files import PathLike
from vecsearch.text.lines import open_text
from vecsearch.text.signatures import HOLDS_VECTORS

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_CHARACTERS = 200_000_000
MAX_LINES = 10_000_000
MAX_TITLE_ROWS = 10
SAMPLE_ROWS = 200
SPACES = " "
"""The separator that stands for any run of ASCII white space."""

_SAMPLE_LINES = 100
_FIRST_CHARACTERS = 8192
_VECTOR = re.compile(r"(?: -?\d+\.\d+(?:e-?\d+)?){20}")
_FILLED_LINE = re.compile(r"\S[^\n]*")
_NOT_DATA = re.compile(r"(?:#+|//+)(?: |$)|```\w*$|sep=.$")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_LINE_WITH_A_WORD = re.compile(r"^[^\w\n]*+\w.*", re.MULTILINE)
_WORD = re.compile(r"\S+", re.ASCII)
_TITLE_WORD = re.compile(r"analog(y|ies|ien?)|questions|(data|test)set|title|copyright", re.IGNORECASE)
_PROSE = re.compile(
    r"(?i)(?:^| )(?:of|the|for|by|from|my|our|export(?:ed)?|generated|created|report|version|pairs|sheet\d*"
    r"|v\d[\d.]*|(?:19|20)\d\d\S*|[-\u2013\u2014=*]+)(?: |$)|\w: |\w[:!)]$"
)
_COLUMN_NAME = re.compile(
    r"(?i)(?:words?|w|terms?|items?|source|target|col(?:umn)?|scores?|sim(?:ilarity)?|relatedness|rating|gold"
    r"|human|mean|label|value)(?![a-z]).*|[a-z]"
)


class Row(NamedTuple):
    """A row's line in its file, and its cells without surrounding space or trailing empty ones."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def line_error(path: PathLike, line: int, problem: str) -> InputError:
    return InputError(f"{path}, line {line}: {problem}")


def excerpt(cells: list[str]) -> str:
    """A row as a message quotes it."""
    text = " ".join(cells)
    return repr(text if len(text) <= 70 else text[:67] + "...")


def note_title(path: PathLike, row: Row) -> None:
    log.warning("%s, line %d: read %s as a title or a header.", path, row.line, excerpt(row.cells))


def has_title_word(cells: list[str]) -> bool:
    return any(map(_TITLE_WORD.fullmatch, cells))


def names_columns(cells: list[str]) -> bool:
    """Like `left right score`, or `Wort A;Wort B;Wert`."""
    stems = {re.sub(r"(?i)[ _]?\d+$|[ _][a-d]$", "", cell) for cell in cells}
    names = [_COLUMN_NAME.fullmatch(cell) is not None for cell in cells]
    return len(stems) < len(set(cells)) or names[-1] or sum(names) > 1


def is_title(cells: list[str], width: int) -> bool:
    """Whether a leading row that does not fit rows of `width` cells shows itself a title or a header.

    Without such evidence it is a faulty row. One that is a cell off needs more than a capital letter.
    """
    text = " ".join(cells)
    words = text.split()
    is_plain = text.islower() and "".join(words).isalpha()
    if _PROSE.search(text) or names_columns(cells):
        return True
    if has_title_word(words) and not (is_plain and abs(len(words) - width) <= 1):
        return True
    return not is_plain and (abs(len(cells) - width) > 1 or len(cells) == 1)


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
            piece = file.read(2**20)


def read_text(path: PathLike, encoding: str = "utf-8") -> str:
    """The whole of a test set's file."""
    if path != "-" and os.path.isfile(path) and os.path.getsize(path) > MAX_LINES:  # noqa: PTH113, PTH202
        deque(_pieces(path, encoding), 0)  # A file that may be too long is measured before any of it is kept.
    text = "".join(_pieces(path, encoding))
    if (place := text.find("\0")) >= 0:
        problem = "a NUL character. If this is UTF-16 text, pass --encoding utf-16-le (encoding= in Python)."
        raise line_error(path, text.count("\n", 0, place) + 1, problem)
    return text


def is_comment(line: str) -> bool:
    """`# text`, `// text`, a code fence or Excel's `sep=;`. A word such as `#hashtag` starts no comment."""
    return _NOT_DATA.match(line) is not None


def has_more_rows(text: str, count: int) -> bool:
    """Whether more than `count` lines hold a word and are no comment, told without splitting the text."""
    rows = (line for line in _LINE_WITH_A_WORD.finditer(text) if not is_comment(line[0]))
    return any(islice(rows, count, None))


def find_separator(text: str, width: int, spaces: bool = False) -> str:
    """The separator that gives the most of the first lines `width` cells or more, or else comes nearest."""
    lines = [match[0].rstrip() for match in islice(_FILLED_LINE.finditer(text), _SAMPLE_LINES)]

    lines = [line[:_FIRST_CHARACTERS] for line in lines if not is_comment(line)]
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
    if separator == SPACES:
        yield from enumerate(map(_WORD.findall, lines), 1)
    elif separator == "\t":
        # Published sets with tabs leave quotes unbalanced, so here a quote never spans cells or lines.
        for number, line in enumerate(lines, 1):
            cells = line.split("\t")
            yield number, [_unquote(cell.strip()) for cell in cells] if '"' in line else cells
    else:
        ended = (line + "\n" for line in lines)
        reader, number = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True), 1
        try:
            for cells in reader:
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            problem = f"not valid CSV ({error}). Put the cell in quotes, and double the quotes inside it."
            raise line_error(path, number, problem) from None


@dataclass(frozen=True)
class Table:
    """The rows of a file that hold something. `3,,,` does not: it is a blank row with its index."""

    path: PathLike
    separator: str
    rows: list[Row]

    @classmethod
    def parse(cls, path: PathLike, text: str, separator: str, comments: bool = True) -> "Table":
        lines = text.split("\n")
        if comments:
            lines = ["" if is_comment(line) else line for line in lines]
        rows = []
        for number, raw in _split(path, lines, separator):
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            is_index_alone = len(raw) > 3 and len(cells) == 1 and cells[0].isdigit()
            if cells and not is_index_alone:
                rows.append(Row(number, cells))
        return cls(path, separator, rows)

    @property
    def usual_width(self) -> int:
        """The commonest number of cells in the first rows."""
        widths = Counter(len(row.cells) for row in self.rows[:SAMPLE_ROWS])
        return max(widths, key=lambda width: (widths[width], width), default=0)

    def error(self, row: Row, problem: str) -> InputError:
        return line_error(self.path, row.line, problem)

    def below_header(
        self, required: Mapping[str, str], optional: Mapping[str, str] | None = None
    ) -> tuple[Row, dict[str, int], "Table"] | None:
        """The header, each role's column and the rows below, if one of the first rows names every role.

        A role maps to a regular expression for its names, in lower case and with only letters and digits.
        Among several columns that fit, the earliest of its `|` alternatives wins.
        """
        for place, row in enumerate(self.rows[: MAX_TITLE_ROWS + 1]):
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in row.cells]
            columns: dict[str, int] = {}
            for role, pattern in {**required, **(optional or {})}.items():
                choices = re.split(r"\|(?![^(]*\))", pattern)
                fitting = (n for one in choices for n, name in enumerate(names) if re.fullmatch(one, name))
                column = next((n for n in fitting if n not in columns.values()), None)
                if column is not None:
                    columns[role] = column
            if columns.keys() >= required.keys() and not self._is_among_data(place):
                return row, columns, replace(self, rows=self.rows[place + 1 :])
        return None

    def _is_among_data(self, place: int) -> bool:
        """Words such as `source` and `first` are data too. A header has no full row above it, and no
        numbers, unless they count its columns, as those of WordSim-353's raters do.
        """
        cells = self.rows[place].cells
        is_full = (len(set(row.cells) - {""}) >= len(cells) for row in self.rows[:place])
        numbers = [number for cell in cells if (number := self.number(cell)) is not None]
        return any(is_full) or len(numbers) == 1 or numbers != list(range(1, len(numbers) + 1))

    def below_titles(self, is_data: Callable[[Row], bool]) -> "Table":
        """The table from its first row of data on. Each row above that gets a warning."""
        first = next((n for n, row in enumerate(self.rows[: MAX_TITLE_ROWS + 1]) if is_data(row)), 0)
        for row in self.rows[:first]:
            note_title(self.path, row)
        return replace(self, rows=self.rows[first:])

    @staticmethod
    def number(cell: str) -> float | None:
        """The finite number in a cell, or None. `7,35` is 7.35."""
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            return None
        return value if math.isfinite(value) and "_" not in cell else None

    def score(self, row: Row, column: int) -> float | None:
        """A row's gold score, or None where it is blank."""
        cell = row.cell(column)
        value = self.number(cell)
        if value is None and cell:
            raise self.error(
                row, f"the score {excerpt([cell])} is not a number. Correct it, or leave it blank."
            )
        return value
