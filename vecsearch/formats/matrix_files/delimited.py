"""CSV, TSV and numbers between spaces. NumPy splits the cells and parses the numbers."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, groupby, islice
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from vecsearch.errors import InputError
from vecsearch.formats.assembly import quoted
from vecsearch.formats.matrix_files.choice import Array, Choice, MatrixFile
from vecsearch.formats.matrix_files.columns import ID_NAME, Column, Roles, assign, ids_of_text, stems_of
from vecsearch.text.lines import SAVE_AS_UTF8, text_pieces
from vecsearch.text.streams import open_stream

Record: TypeAlias = tuple[int, str]
"""A row's first line number, and its text."""

HEAD_BYTES = 2**20

_SAMPLE_ROWS = 20
_BATCH_NUMBERS = 2**18
_LONGEST_ROW = 2**24  # Characters.
_NUMBER = re.compile(r"(?ai)[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)")
_INTEGER = re.compile(r"(?a)[-+]?\d+")
VECTOR = re.compile(r"\[\s*[-+]?(\.?\d|nan|inf)[-+.,\w\s]*\]")
_OPENS, _CLOSES = re.compile(r"[\[({]\s*[-+]?\.?\d[-+.\deE]*$"), re.compile(r"[-+]?\.?\d[-+.\deE]*\s*[\])}]")
_MISSING = ("", "NA", "N/A", "#N/A", "null", "NULL", "None")
_COUNTS = re.compile(r"\s*\d+[ \t]+\d+\s*")


class Dialect(NamedTuple):
    delimiter: str | None
    """None for any run of spaces."""
    quote: str | None = '"'

    def parse(self, rows: list[str], dtype: Any, ndmin: Any = 1) -> Array:
        return np.loadtxt(rows, dtype, None, self.delimiter, ndmin=ndmin, quotechar=self.quote)

    def cells(self, row: str) -> list[str]:
        return [cell.strip() for cell in self.parse([row], object).tolist()] if row.strip() else []


_SPACED = Dialect(None, None)


def dialect_of(head: bytes) -> Dialect | None:
    """How to split a file that starts so into numbers or vectors. None for word2vec's and GloVe's formats."""
    text = head.decode("utf-8-sig", "replace")
    lines = list(filter(str.strip, text.replace("\r", "\n").split("\n")))
    if not lines or (_COUNTS.fullmatch(lines[0]) and any(len(line.split()) != 2 for line in lines[1:3])):
        return None
    for dialect in (Dialect("\t", None), Dialect("\t"), Dialect(";"), Dialect(","), _SPACED):
        with suppress(ValueError):
            records = islice(_records("", lines, dialect, is_whole=False), _SAMPLE_ROWS)
            rows = [dialect.cells(row) for _, row in records] or [[]]
            fitting = [row for row in rows if _fits(row, dialect)]
            if dialect is _SPACED and len({bool(_NUMBER.fullmatch(cell)) for cell in rows[0]}) > 1:
                return None  # A word, and its vector.
            if fitting and 2 * len(fitting) >= len(rows) - 1:
                # In word vectors between tabs, a quotation mark may be a word.
                is_bare = dialect.delimiter == "\t" and all(map(_NUMBER.fullmatch, rows[0][1:]))
                is_bare = is_bare and not all(row[0].startswith('"') for row in rows) and bool(rows[0][0])
                return dialect if is_bare or dialect is _SPACED else dialect._replace(quote='"')
    return None


def has_other_columns(head: bytes) -> bool:
    """Whether, past the first cell of a table, most cells are numbered alike, but not all."""
    first = head.decode("utf-8-sig", "replace").lstrip("\r\n").splitlines()[0]
    with suppress(ValueError):
        names = list(filter(None, (dialect_of(head) or _SPACED).cells(first)[1:]))
        if not all(map(_NUMBER.fullmatch, names)):
            stem, count = Counter(stems_of(names)).most_common(1)[0]
            return stem is not None and len(names) / 2 < count < len(names)
    return False


def _fits(cells: list[str], dialect: Dialect) -> bool:
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    if dialect is _SPACED:
        return numbers == len(cells)
    is_split = len(cells) > 1 or dialect.delimiter == ","
    return numbers > 1 or (is_split and any(map(VECTOR.fullmatch, cells)))


def _records(name: str, lines: Iterable[str], dialect: Dialect, is_whole: bool = True) -> Iterator[Record]:
    """The rows that are not blank. One goes on over several lines while a quoted cell is open."""
    edge = re.escape(dialect.delimiter or " ")
    closed = re.compile(rf'(?:(?:"(?:[^"]++|"")*+"|(?!"))[^{edge}]*+(?:{edge}|\Z))*+')
    started: list[str] = []
    size = 0
    for number, line in enumerate(lines, 1):
        is_open = bool(started)
        if dialect.quote and '"' in line:
            is_open = not closed.fullmatch('"' * is_open + line)
        if is_open:
            started.append(line)
            if (size := size + len(line) + 1) > _LONGEST_ROW:
                break
        elif started:
            yield number - len(started), "\n".join([*started, line])
            started, size = [], 0
        elif line.strip(" \t,;"):
            yield number, line
    if started and is_whole:
        raise InputError(f"{name}, line {number - len(started) + 1}: a quotation mark is never closed")


def lines_of(name: str, pieces: Iterable[str]) -> Iterator[str]:
    rest = ""
    for piece in pieces:
        *lines, rest = (rest + piece).split("\n")
        yield from lines
        if len(rest) > _LONGEST_ROW:
            raise InputError(f"{name} has a line of more than {_LONGEST_ROW:,} characters")
    yield rest


def read(choice: Choice) -> MatrixFile:
    with open_stream(choice.path) as stream:
        dialect = dialect_of(stream.peek(HEAD_BYTES)) or _SPACED
    with closing(text_pieces(choice.path, progress=choice.progress, remedy=SAVE_AS_UTF8)) as pieces:
        records = _records(choice.name, lines_of(choice.name, pieces), dialect)
        head = list(islice(records, _SAMPLE_ROWS))
        rows = [dialect.cells(row) for _, row in head]
        _refuse_split_vectors(choice.name, rows[-1], head[-1][0])
        names = _header(choice.name, rows, head[0][0])
        head, rows = (head[1:], rows[1:]) if names else (head, rows)
        width = len(names or rows[0])
        holds = _kinds([row for row in rows if len(row) == width] or rows[:1])
        table = _Table(choice.name, dialect, width)
        table.refuse_ragged(head)
        columns = list(map(Column, names or map(str, range(width)), holds))
        roles = assign(choice, columns, has_names=bool(names))
        if roles.is_packed:
            dimensions = len(_SPACED.cells(_unbracketed(rows[0][roles.vectors[0]])))
        else:
            dimensions = len(roles.vectors)
        records, size = chain(head, records), _BATCH_NUMBERS // max(dimensions, width) + 1
        batches = iter(lambda: list(islice(records, size)), [])
        matrix = roles.gather(table.parse(batch, roles, dimensions) for batch in batches)
    return roles.finish(matrix, ids_of_text(roles.seen_ids))


def _refuse_split_vectors(name: str, cells: list[str], line: int) -> None:
    """The first and the last number of a list in brackets would pass for text."""
    if any(map(_OPENS.search, cells)) and any(map(_CLOSES.match, cells)):
        raise InputError(
            f"{name}, line {line}: a vector in brackets needs quotation marks around it. "
            "If this is JSON, write one object a line, with the vector as one of its values."
        )


def _kinds(rows: list[list[str]]) -> list[Any]:
    """What each column holds, by most of its cells, so that a faulty cell is reported as one."""

    def kind(column: tuple[str, ...]) -> str:
        cells = [cell for cell in column if cell not in _MISSING]
        numbers = list(filter(_NUMBER.fullmatch, cells))
        if not cells:
            return "other"
        if 2 * len(numbers) >= len(cells):
            return "integers" if all(map(_INTEGER.fullmatch, numbers)) else "decimals"
        return "vectors" if 2 * len(list(filter(VECTOR.fullmatch, cells))) >= len(cells) else "text"

    return list(map(kind, zip(*rows, strict=True)))


def _header(name: str, rows: list[list[str]], line: int) -> list[str]:
    """The first row's cells if they name the columns: with words, or by counting from 0 or 1 as pandas does."""
    first, body = rows[0], [row for row in rows[1:] if len(row) == len(rows[1])]
    if not body or any(map(VECTOR.fullmatch, first)) or len(body[0]) - len(first) not in (0, 1):
        return []
    names = [""] * (len(body[0]) - len(first)) + [
        first[0].removeprefix("# "),
        *first[1:],
    ]  # R leaves one out.
    kinds = _kinds(body)
    above = [cell for cell, kind in zip(names, kinds, strict=True) if kind not in ("text", "other")]
    numbers = list(filter(_NUMBER.fullmatch, above))
    if not numbers and "" in above[1:]:
        raise InputError(
            f"{name}, line {line}: a column of numbers has no name. Remove the row if it is a title."
        )
    if not numbers:
        return names
    if len(numbers) < 2 or numbers not in (list(map(str, range(at, at + len(numbers)))) for at in (0, 1)):
        return []
    is_named = len(numbers) < len(above) or not names[0] or any(map(ID_NAME.fullmatch, names))
    if is_named or (len(numbers) > 2 and "integers" not in kinds):
        return names
    raise InputError(
        f"{name}, line {line}: {quoted(' '.join(first))} may be a header or a vector. If it is a header, remove it. "
        f"If not, write {numbers[0]} as {numbers[0]}.0."
    )


def _unbracketed(cell: str) -> str:
    return cell.strip().removeprefix("[").removesuffix("]").replace(",", " ").replace("\n", " ")


class _Table(NamedTuple):
    name: str
    dialect: Dialect
    width: int

    def parse(self, batch: list[Record], roles: Roles, dimensions: int) -> Array:
        """The vectors of some rows. Their ids go to `roles`."""
        numeric = set() if roles.is_packed else set(roles.vectors)
        runs = [list(run) for _, run in groupby(range(self.width), lambda at: -1 if at in numeric else at)]
        fields = [
            (str(run[0]), "f4", (len(run),)) if run[0] in numeric else (str(run[0]), "O") for run in runs
        ]
        with suppress(ValueError), np.errstate(over="ignore"):
            cells = self.dialect.parse([row for _, row in batch], fields)
            if roles.is_packed:
                texts = [_unbracketed(cell).strip() or "nan" for cell in cells[str(roles.vectors[0])]]
                block = _SPACED.parse(texts, np.float32, ndmin=2)
            else:
                block = np.hstack([cells[str(run[0])] for run in runs if run[0] in numeric])
            ids = [] if roles.ids is None else [cell.strip() for cell in cells[str(roles.ids)]]
            is_whole = block.shape == (len(batch), dimensions) and not (roles.ids_are_sure and "" in ids)
            if is_whole and np.isfinite(block).all():
                roles.note_texts(ids)
                return block
        self._blame(batch, roles, dimensions)

    def refuse_ragged(self, batch: list[Record]) -> None:
        for line, row in batch:
            if (count := len(self.dialect.cells(row))) != self.width:
                raise InputError(
                    f"{self.name}, line {line}: {count:,} cells, but the first row has {self.width:,}. "
                    "Every row needs as many, with no title above them."
                )

    def _blame(self, batch: list[Record], roles: Roles, dimensions: int) -> NoReturn:
        for line, row in batch:
            self.refuse_ragged([(line, row)])
            cells, place = self.dialect.cells(row), f"{self.name}, line {line}"
            if roles.ids is not None and roles.ids_are_sure and not cells[roles.ids]:
                raise InputError(f"{place}: the id is empty")
            numbers = [cells[at] for at in roles.vectors]
            numbers = _unbracketed(numbers[0]).split() if roles.is_packed else numbers
            for cell in numbers:
                if (
                    "," in cell
                    or not _NUMBER.fullmatch(cell)
                    or not abs(float(cell)) <= float(np.finfo("f4").max)
                ):
                    hint = " Write decimals with a point." * ("," in cell)
                    raise InputError(f"{place}: {quoted(cell)} is not a finite float32 number.{hint}")
            if len(numbers) != dimensions or not numbers:
                raise InputError(
                    f"{place}: {len(numbers):,} numbers, but the first vector has {dimensions:,}"
                )
        raise InputError(f"{self.name}: lines {batch[0][0]} to {batch[-1][0]} are not rows of numbers")
