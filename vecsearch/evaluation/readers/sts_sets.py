"""Reads sets of sentence pairs: SemEval's two files, the STS Benchmark, SICK, and plain tables."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from vecsearch.errors import InputError, MissingFileError
from vecsearch.evaluation.correlation import Doubles
from vecsearch.evaluation.readers.tables import (
    SAMPLE_ROWS,
    Row,
    Table,
    excerpt,
    find_separator,
    is_comment,
    line_error,
    names_columns,
    read_text,
    within_limit,
)
from vecsearch.runtime.files import PathLike

Entry: TypeAlias = tuple[float | None, str, str]
StsSource: TypeAlias = PathLike | Iterable[Sequence[str | float]]

_HEADER = {
    "score": r"(?:relatedness|similarity|gold|human|sts)score|score|similarity|sim|relatedness|gold|gs|"
    r"rating|mean|label",
    "left": r"(?:sentence|sent|text|question|s|q)(?:1|a)|left|first|premise",
    "right": r"(?:sentence|sent|text|question|s|q)(?:2|b)|right|second|hypothesis",
}
_SEMEVAL_NAME = re.compile(r"(?<![a-z])input(?![a-z])", re.IGNORECASE)
_GOLD_NAME = re.compile(r"(?<![a-z])gs(?![a-z])", re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand )?(?:total|sum|mean|average):?", re.IGNORECASE)
_CUT_QUOTE = re.compile(r'(?:^|\t)"[^"\t]*\t[^"\t]*"(?:\t|$)')
_BENCHMARK_COLUMNS = 4, 5, 6


@dataclass(frozen=True, eq=False)
class SentencePairs:
    """The pairs of a set that have a human score."""

    name: str
    left: list[str]
    right: list[str]
    gold: Doubles
    unscored: int
    """How many more have a blank one."""
    files: tuple[Path, ...]


def read_sentence_pairs(
    path: StsSource, encoding: str = "utf-8", gold: PathLike | None = None
) -> SentencePairs:
    """A file in any of the layouts, or rows. `gold` names the file of scores for a file of sentences alone."""
    if not isinstance(path, str | os.PathLike):
        if gold is not None:
            raise InputError("gold goes with a file of sentences. Rows in memory hold their own scores.")
        return _from_memory(path)
    text = read_text(path, encoding)
    if not text.strip():
        raise InputError(f"{path} is empty")
    if gold is None and (beside := _renamed(path, _SEMEVAL_NAME, "gs")) is not None:
        gold = beside if beside.exists() else None
    if gold is not None:
        entries = _read_two_files(path, text, gold, encoding)
    else:
        entries = _read_one_file(
            Table.parse(path, text, find_separator(text, 3 if "\t" not in text else 2), False)
        )
    scored = [entry for entry in entries if entry[0] is not None]
    if not scored:
        raise InputError(f"{gold or path} gives no pair a score")
    scores, left, right = map(list, zip(*scored, strict=True))
    files = tuple(Path(file) for file in (path, gold) if file is not None)
    return SentencePairs(str(path), left, right, np.array(scores), len(entries) - len(scored), files)


def _from_memory(rows: Iterable[Sequence[str | float]]) -> SentencePairs:
    """Each row is two sentences, with their score before or after them."""
    if not isinstance(rows, Iterable):
        raise InputError(
            f"The pairs must be a path or a list of (score, sentence, sentence), not {rows!r:.80}"
        )
    scores, left, right = [], [], []
    for place, row in enumerate(within_limit(rows)):
        cells: list[Any] = list(row) if isinstance(row, Iterable) and not isinstance(row, str) else []
        score = cells.pop(-isinstance(cells[0], str)) if len(cells) == 3 else None
        match cells:
            case [str(one), str(other)] if isinstance(score, Real) and math.isfinite(score):
                scores.append(float(score))
                left.append(one)
                right.append(other)
            case _:
                raise InputError(
                    f"A pair is a finite score and two sentences, but item {place} is {row!r:.80}"
                )
    if not scores:
        raise InputError("There are no pairs. Each is (score, sentence, sentence).")
    return SentencePairs("pairs", left, right, np.array(scores), 0, ())


def _renamed(path: PathLike, old: re.Pattern[str], new: str) -> Path | None:
    """SemEval's STS.input.images.txt goes with STS.gs.images.txt."""
    name, changes = old.subn(new, Path(path).name, count=1)
    return Path(path).with_name(name) if changes else None


def _read_two_files(path: PathLike, text: str, gold: PathLike, encoding: str) -> list[Entry]:
    """Line n of `gold` scores pair n. There a blank line counts, as a pair that has no score."""
    table = _without_comments(Table.parse(path, text, find_separator(text, 2), False))
    for row in table.rows:
        if len(row.cells) < 2:
            raise table.error(
                row, f"expected two sentences with a tab between them, not {excerpt(row.cells)}"
            )
    lines = read_text(gold, encoding).removesuffix("\n").split("\n")
    cells = [(number, line.strip()) for number, line in enumerate(lines, 1) if not is_comment(line)]
    filled = [entry for entry in cells if entry[1]]
    if len(filled) == len(table.rows):
        cells = filled
    elif len(cells) > len(table.rows) and filled and filled[-1] in cells[: len(table.rows)]:
        cells = cells[: len(table.rows)]
    elif len(cells) != len(table.rows):
        raise InputError(
            f"{path} has {len(table.rows):,} pairs, but {gold} has {len(cells):,} lines. "
            "It needs one for each pair, blank where there is no score."
        )
    for number, cell in cells:
        if cell and Table.number(cell) is None:
            raise line_error(gold, number, f"the score {excerpt([cell])} is not a number")
    pairs = zip(cells, table.rows, strict=True)
    return [(Table.number(cell), row.cells[0], row.cells[1]) for (_, cell), row in pairs]


def _without_comments(table: Table) -> Table:
    """A sentence may start with "# ", so only a row with too few cells for a pair is a comment."""
    wide = 2 if table.separator == "\t" else max(table.usual_width, 2)
    return replace(
        table, rows=[row for row in table.rows if len(row.cells) >= wide or not is_comment(row.cells[0])]
    )


def _read_one_file(table: Table) -> list[Entry]:
    table = _without_comments(table)
    if found := table.below_header(_HEADER):
        header, roles, table = found
        columns, width = (roles["score"], roles["left"], roles["right"]), len(header.cells)
        table = replace(table, rows=[row for row in table.rows if row.cells != header.cells])
    else:
        columns = _find_columns(table)
        table = table.below_titles(lambda row: _is_pair(row, columns))
        width = max(table.usual_width, max(columns) + 1)
    for column in columns[1:]:
        if table.rows and not any(row.cell(column) for row in table.rows):
            raise InputError(f"{table.path}: column {column + 1} should hold sentences, but is empty")
    return [_entry(table, row, columns, width) for row in table.rows]


def _entry(table: Table, row: Row, columns: tuple[int, int, int], width: int) -> Entry:
    left, right = row.cell(columns[1]), row.cell(columns[2])
    if len(row.cells) <= max(columns[1:]) or (not (left and right) and _TOTAL.fullmatch(left + right)):
        raise table.error(row, f"expected a score and two sentences, not {excerpt(row.cells)}")
    # Public sets with tabs have further columns in some rows. Anywhere else, a sentence was cut in two.
    if (
        len(row.cells) > width
        and columns != _BENCHMARK_COLUMNS
        and (table.separator != "\t" or _CUT_QUOTE.search("\t".join(row.cells)))
    ):
        remedy = "Remove the tab from" if table.separator == "\t" else "Put quotes around"
        raise table.error(
            row, f"{len(row.cells)} cells, not {width}. {remedy} the sentence that was cut in two."
        )
    return table.score(row, columns[0]), left, right


def _is_pair(row: Row, columns: tuple[int, int, int]) -> bool:
    """Whether a row is data. One with whole sentences is no header, whatever stands for its score."""
    score, wordy = row.cell(columns[0]), all(len(row.cell(column).split()) > 2 for column in columns[1:])
    if Table.number(score) is not None and any(len(cell.split()) > 2 for cell in row.cells):
        return True
    is_score = not score or Table.number(score) is not None
    is_mistyped = any(map(str.isdigit, score)) and not names_columns(row.cells)
    return len(row.cells) > max(columns[1:]) and (wordy or is_score or is_mistyped)


def _find_columns(table: Table) -> tuple[int, int, int]:
    """The columns of the score and the two sentences, from what the first rows hold."""
    rows = table.rows[:SAMPLE_ROWS]
    numbers, texts = [], []
    for column in range(min(max((len(row.cells) for row in rows), default=0), 50)):
        cells = [cell for row in rows if (cell := row.cell(column))]
        numeric = [value for cell in cells if (value := Table.number(cell)) is not None]
        if numeric and 2 * len(numeric) >= len(cells):
            # A column of row numbers rises in whole steps.
            is_id = len(numeric) > 2 and all(b > a and b % 1 == 0 for a, b in pairwise(numeric))
            numbers.append((is_id, column))
        elif 2 * len(cells) >= len(rows):
            texts.append(column)
    if any(column == 4 for _, column in numbers) and {0, 1, 5, 6} <= set(texts):
        return _BENCHMARK_COLUMNS
    scores = [column for is_id, column in numbers if not is_id or len(numbers) == 1]
    if len(scores) == 1 and len(texts) == 2:
        return scores[0], texts[0], texts[1]
    raise _unclear(table, len(numbers), len(texts))


def _unclear(table: Table, numbers: int, texts: int) -> InputError | MissingFileError:
    path = table.path
    if not numbers and (gold := _renamed(path, _SEMEVAL_NAME, "gs")) is not None:
        return MissingFileError(
            f"{path} holds no scores, and there is no {gold}. Name their file with --gold."
        )
    if not texts and (sentences := _renamed(path, _GOLD_NAME, "input")) is not None:
        return InputError(f"{path} holds scores alone. Give the file of sentences, {sentences}.")
    if not numbers:
        return InputError(
            f"{path} has no column of scores. Each row needs a score and two sentences, "
            "or name a file of scores with --gold (gold= in Python)."
        )
    return InputError(
        f"{path} has {numbers} columns of numbers and {texts} of text, where a score and two sentences are "
        "expected. Add a header row that names the columns score, sentence1 and sentence2."
    )
