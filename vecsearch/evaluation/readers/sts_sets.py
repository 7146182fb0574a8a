"""Reads sets of sentence pairs: SemEval's two files, the STS Benchmark, SICK, and plain tables."""

import os
import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from vecsearch.errors import InputError
from vecsearch.evaluation.readers.scored_pairs import Entry, PairSource, ScoredPairs
from vecsearch.evaluation.readers.tables import Table, cell_at, find_separator, is_comment, number, read_text
from vecsearch.evaluation.readers.titles import take_titles
from vecsearch.runtime.files import PathLike

_ROLES = {
    "sentence1": "(sentence|sent|text|question|s|q)(1|a) left first premise",
    "sentence2": "(sentence|sent|text|question|s|q)(2|b) right second hypothesis",
    "score": "(relatedness|similarity|gold|human|sts)score score similarity sim relatedness gold gs rating mean label",
}
_SEMEVAL_NAME = re.compile(r"(?<![a-z])input(?![a-z])", re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand )?(?:total|sum|mean|average):?", re.IGNORECASE)
_CUT_QUOTE = re.compile(r'(?:^|\t)"[^"\t]*\t[^"\t]*"(?:\t|$)')
_BENCHMARK_COLUMNS = 5, 6, 4


def read_sentence_pairs(
    path: PairSource, encoding: str = "utf-8", gold: PathLike | None = None
) -> ScoredPairs:
    """A file in any of the layouts, or rows. `gold` names the file of scores for a file of sentences alone."""
    if not isinstance(path, str | os.PathLike):
        if gold is not None:
            raise InputError("gold goes with a file of sentences. Rows in memory hold their own scores.")
        return ScoredPairs.of_rows(path)
    text = read_text(path, encoding)
    if not text.strip():
        raise InputError(f"{path} is empty")
    name, is_semeval = _SEMEVAL_NAME.subn("gs", Path(path).name, count=1)
    if gold is None and is_semeval and Path(path).with_name(name).exists():
        gold = Path(path).with_name(name)
    separator = find_separator(text, 2 if gold is not None or "\t" in text else 3)
    # A sentence may start with "# ", so only a row with too few cells for a pair is a comment.
    table = Table.parse(path, text, separator, comments=False)
    wide = 2 if separator == "\t" else max(table.width, 2)
    rows = {line: row for line, row in table.rows.items() if len(row) >= wide or not is_comment(row[0])}
    table = replace(table, rows=rows)
    if gold is None:
        return ScoredPairs.of_entries(str(path), _read_one_file(table), path)
    return ScoredPairs.of_entries(str(path), _read_two_files(table, gold, encoding), path, gold)


def _read_two_files(table: Table, gold: PathLike, encoding: str) -> list[Entry]:
    """Line n of `gold` scores pair n. There a blank line counts, as a pair that has no score."""
    for line, cells in table.rows.items():
        if len(cells) < 2:
            raise table.unexpected(line, "two sentences with a tab between them")
    texts = enumerate(read_text(gold, encoding).removesuffix("\n").split("\n"), 1)
    scores = Table(gold, "\t", {line: [text.strip()] for line, text in texts if not is_comment(text)})
    scored, size = [line for line, [text] in scores.rows.items() if text], len(table.rows)
    lines = scored if len(scored) == size else list(scores.rows)[:size]
    if len(lines) < size or max(scored, default=0) > max(lines, default=0):
        raise InputError(
            f"{table.path} has {size:,} pairs, but {gold} has {len(scores.rows):,} lines. "
            "It needs one for each pair, blank where there is no score."
        )
    pairs = zip(table.rows.values(), lines, strict=True)
    return [(cells[0], cells[1], scores.score(line, 0)) for cells, line in pairs]


def _read_one_file(table: Table) -> list[Entry]:
    if header := take_titles(table, _ROLES):
        left, right, score = (header.columns[role] for role in _ROLES)
        width = len(header.cells)
        table = replace(table, rows={line: row for line, row in table.rows.items() if row != header.cells})
    else:
        left, right, score = _columns_by_content(table)
        width = max(table.width, right + 1, score + 1)
    for column in (left, right):
        if table.rows and not any(cell_at(cells, column) for cells in table.rows.values()):
            raise InputError(f"{table.path}: column {column + 1} should hold sentences, but is empty")
    entries = []
    for line, cells in table.rows.items():
        if len(cells) <= max(left, right) or _TOTAL.fullmatch(cells[left] + cells[right]):
            raise table.unexpected(line, "a score and two sentences")
        # Public sets with tabs have further columns in some rows. Anywhere else, a sentence was cut in two.
        is_cut = table.separator != "\t" or _CUT_QUOTE.search("\t".join(cells))
        if len(cells) > width and is_cut and (left, right, score) != _BENCHMARK_COLUMNS:
            raise table.error(line, f"{len(cells)} cells, not {width}. {table.separator!r} cuts a sentence.")
        entries.append((cells[left], cells[right], table.score(line, score)))
    return entries


def _columns_by_content(table: Table) -> tuple[int, int, int]:
    """The columns of the two sentences and the score, from what the first rows hold."""
    sample, numbers = table.sample, table.number_columns
    sizes = Counter(column for cells in sample for column, cell in enumerate(cells) if cell)
    texts = sorted(column for column in sizes.keys() - numbers if 2 * sizes[column] >= len(sample))
    if 4 in numbers and {0, 1, 5, 6} <= set(texts):
        return _BENCHMARK_COLUMNS
    scores = [column for column in numbers if len(numbers) == 1 or not _is_index(sample, column)]
    if len(scores) == 1 and len(texts) == 2:
        return texts[0], texts[1], scores[0]
    raise InputError(
        f"{table.path} has {len(numbers)} columns of numbers and {len(texts)} of text, where a score and two "
        "sentences are expected. Add a header row that names the columns score, sentence1 and sentence2. For scores "
        "in a file apart, give the sentences (STS.input.*) with STS.gs.* beside them, or --gold (gold= in Python)."
    )


def _is_index(rows: list[list[str]], column: int) -> bool:
    """A column of row numbers rises in whole steps."""
    values = [value for cells in rows if (value := number(cell_at(cells, column))) is not None]
    return len(values) > 2 and all(b > a and b % 1 == 0 for a, b in pairwise(values))
