"""`score_pairs`: how well cosines follow people's scores for pairs of words."""

import importlib.util
import logging
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from vecsearch.errors import InputError, MissingFileError
from vecsearch.evaluation.correlation import Doubles, pearson, spearman
from vecsearch.evaluation.matching import DEFAULT_VOCABULARY, Matching, missing_words
from vecsearch.evaluation.readers.questions import numbered
from vecsearch.evaluation.readers.tables import (
    MAX_TITLE_ROWS,
    SAMPLE_ROWS,
    SPACES,
    Row,
    Table,
    excerpt,
    find_separator,
    is_title,
    read_text,
    within_limit,
)
from vecsearch.index.words import Index, contents
from vecsearch.runtime.arrays import Ints, Mask, distinct_rows
from vecsearch.runtime.files import PathLike
from vecsearch.search.metrics import pair_cosines

log = logging.getLogger(__name__)

BUILT_IN = {"simlex999": "simlex999.txt", "wordsim353": "wordsim353.tsv"}
"""These state no licence, so they are read from gensim's package and not shipped."""

_WORD_COLUMNS = {
    "first": "(word|term|w)(1|a|one)|first(word)?",
    "second": "(word|term|w)(2|b|two)|second(word)?",
}
_MEANT_AS_NUMBER = re.compile(r"[-+]?([.,]?\d.*|nan|inf|n/a|#\w.*[!?])", re.IGNORECASE)
_TAGGED = re.compile(r".+-[njv]")
_SCORE_COLUMN = {"score": "simlex999|score|sim(ilarity)?|relatedness|human.*|gold.*|rating|mean|.*score"}


@dataclass(frozen=True, eq=False, repr=False)
class PairSet:
    """Pair `i` is `pairs[i]`, as places in `words`, and has the score `gold[i]`."""

    name: str
    words: list[str]
    pairs: Ints
    gold: Doubles
    unscored: int = 0
    """Rows that were left out for a blank score."""
    files: tuple[Path, ...] = ()


PairSource: TypeAlias = PathLike | PairSet | Iterable[tuple[str, str, float]]


@dataclass(frozen=True, eq=False, repr=False)
class PairReport:
    """One model's result on one set of word pairs, whose name is `name`."""

    name: str
    model: str
    is_sample: bool
    spearman: float
    pearson: float
    protocol: Matching
    seconds: float
    pairs: PairSet
    known: Mask
    """For each scored pair, whether both words have a vector."""
    similarities: Doubles
    """The cosines of the known pairs."""
    missing_words: tuple[str, ...]

    @property
    def answered(self) -> int:
        return len(self.similarities)

    @property
    def total(self) -> int:
        return len(self.known)

    @property
    def coverage(self) -> float:
        return self.answered / self.total

    @property
    def unscored(self) -> int:
        return self.pairs.unscored

    def __repr__(self) -> str:
        return (
            f"<PairReport {self.name!r}: Spearman {self.spearman:.4f}, Pearson {self.pearson:.4f}, "
            f"on {self.answered:,} of {self.total:,} pairs>"
        )

    def to_dict(self) -> dict[str, Any]:
        names = ("spearman", "pearson", "coverage", "answered", "total", "unscored", "is_sample", "seconds")
        fields = {name: getattr(self, name) for name in names} | {"candidates": self.protocol.candidates}
        return {"model": self.model, "set": self.name, **fields, "protocol": self.protocol.to_dict()}


def score_pairs(
    index: Index,
    pairs: PairSource = "simlex999",
    *,
    restrict_vocab: int | None = DEFAULT_VOCABULARY,
    case_sensitive: bool = False,
    encoding: str = "utf-8",
) -> PairReport:
    """Correlate cosines with gold scores: a built-in name, a table, or a list of (word, word, score).

    The defaults are gensim's protocol. Pairs with an unknown word are left out, and lower the coverage.
    """
    started = time.perf_counter()
    protocol = Matching(restrict_vocab, bool(case_sensitive)).applied_to(index)
    pairs = read_pairs(pairs, encoding)
    rows, _ = protocol.match(index, pairs.words)
    if rows[pairs.pairs].min(axis=1).max() < 0 and all(map(_TAGGED.fullmatch, pairs.words)):
        log.warning("%s: the vectors lack the tags -n, -v and -j, so words are matched without.", pairs.name)
        rows, _ = protocol.match(index, [word[:-2] for word in pairs.words])
    missing = missing_words(pairs.words, pairs.pairs, rows)
    known = rows[pairs.pairs].min(axis=1) >= 0
    if not known.any():
        raise protocol.nothing_known(index, f"pair of {pairs.name}", missing)
    first, second = rows[pairs.pairs[known]].T
    used, places = distinct_rows(np.stack((first, second)), len(index))
    unit = contents(index).store.rows(used)
    similarities = pair_cosines(unit, places[0], unit, places[1]).astype(np.float64)
    name, gold = f"{contents(index).name} on {pairs.name}", pairs.gold[known]
    return PairReport(
        name=pairs.name,
        model=contents(index).name,
        is_sample=contents(index).is_sample,
        spearman=spearman(gold, similarities, name),
        pearson=pearson(gold, similarities, name),
        protocol=protocol,
        seconds=time.perf_counter() - started,
        pairs=pairs,
        known=known,
        similarities=similarities,
        missing_words=missing,
    )


def built_in_folder() -> Path | None:
    """Where gensim keeps the built-in sets, found without importing it."""
    spec = importlib.util.find_spec("gensim")
    return None if spec is None or spec.origin is None else Path(spec.origin).parent / "test" / "test_data"


def read_pairs(source: PairSource, encoding: str = "utf-8") -> PairSet:
    """The pairs of a built-in set, a table, or a list of (word, word, score)."""
    if isinstance(source, PairSet):
        return source
    if not isinstance(source, str | os.PathLike):
        try:
            listed = [(first, second, float(score)) for first, second, score in within_limit(source)]
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The pairs must be a name, a path or a list of (word, word, score): {error}"
            ) from None
        for place, (first, second, score) in enumerate(listed):
            if not (isinstance(first, str) and isinstance(second, str) and np.isfinite(score)):
                raise InputError(
                    f"A pair is two words and a finite score, but item {place} is {listed[place]!r:.80}"
                )
        return _pair_set("pairs", listed)
    name, path = os.fspath(source), source
    if isinstance(source, str) and source in BUILT_IN:
        if (folder := built_in_folder()) is None:
            raise MissingFileError(
                f"{name} is read from gensim's package. Install gensim, or pass the set's file."
            )
        path, encoding = folder / BUILT_IN[name], "utf-8"
    elif name != "-" and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for some names)
        raise MissingFileError(f"{name} is no file, and no built-in set ({', '.join(BUILT_IN)})")
    text = read_text(path, encoding)
    rows = _scored_rows(Table.parse(path, text, find_separator(text, 3, spaces=True)))
    scored = [(first, second, score) for first, second, score in rows if score is not None]
    return replace(_pair_set(name, scored), unscored=len(rows) - len(scored), files=(Path(path),))


def _pair_set(name: str, scored: list[tuple[str, str, float]]) -> PairSet:
    if not scored:
        raise InputError(f"{name} holds no scored pairs. Each is a line of two words and a number.")
    words, pairs = numbered(list(chain.from_iterable(pair[:2] for pair in scored)))
    return PairSet(name, words, pairs.reshape(-1, 2), np.array([pair[2] for pair in scored]))


def _scored_rows(table: Table) -> list[tuple[str, str, float | None]]:
    if headed := table.below_header(_WORD_COLUMNS, _SCORE_COLUMN):
        header, columns, table = headed
        first, second, width = columns["first"], columns["second"], len(header.cells)
        others = [column for column in range(width) if column not in (first, second) and header.cells[column]]
        if "score" not in columns and len(others) != 1:
            raise table.error(
                header, f"which column of {excerpt(header.cells)} has the scores? Call it 'score'."
            )
        score = columns["score"] if "score" in columns else others[0]
    else:
        table = _below_titles(table)
        first, second, score = _columns_by_content(table)
        # Raters may differ in number from row to row, but a cell more in a plain table is a fault.
        is_plain = table.usual_width <= max(second, score) + 1
        width = max(second, score) + 1 if is_plain else max(len(row.cells) for row in table.rows)
    rows = []
    for row in table.rows:
        if len(row.cells) > width or not (row.cell(first) and row.cell(second)):
            raise table.error(row, f"expected two words and a score, not {excerpt(row.cells)}")
        if not row.cell(score) and table.number(row.cell(second)) is not None:
            raise table.error(row, f"a word or the score is missing in {excerpt(row.cells)}")
        rows.append((row.cells[first], row.cells[second], table.score(row, score)))
    return rows


def _below_titles(table: Table) -> Table:
    """Without a header that names the columns: drop stray tabs, and the rows above the first pair."""
    if table.separator == "\t":
        filled = [Row(row.line, [cell for cell in row.cells if cell]) for row in table.rows]
        width = replace(table, rows=filled).usual_width
        # Among further columns, an empty cell in a row of the usual width is a blank score.
        both = zip(table.rows, filled, strict=True)
        table = replace(table, rows=[row if 3 < width >= len(row.cells) else packed for row, packed in both])
    data_lines, width = set(), max(table.usual_width, 3)
    for row in reversed(table.rows[: MAX_TITLE_ROWS + 1]):
        has_number = any(map(_MEANT_AS_NUMBER.fullmatch, row.cells))
        is_unscored = len(row.cells) == 2 and row.line + 1 in data_lines and table.separator != SPACES
        if (len(row.cells) >= 3 if has_number else is_unscored) or not is_title(row.cells, width):
            data_lines.add(row.line)
    return table.below_titles(lambda row: row.line in data_lines)


def _columns_by_content(table: Table) -> tuple[int, int, int]:
    """The score is the first number after the words. Among three columns, it may come first."""
    sample = table.rows[:SAMPLE_ROWS]
    numbers = [
        sum(1 if table.number(cell) is not None else -1 for row in sample if (cell := row.cell(column)))
        for column in range(max(min(table.usual_width, 50), 3))
    ]
    if len(numbers) == 3:
        return (1, 2, 0) if numbers[0] > max(numbers[2], 0) else (0, 1, 2)
    first = int(all(row.cell(0).isdigit() for row in sample))  # An index.
    score = next((column for column in range(first + 2, len(numbers)) if numbers[column] > 0), 0)
    # In `cat,dog,7,35`, the last comma may be a decimal one.
    is_cut = table.separator == "," and any(row.cell(score + 1).isdigit() for row in sample)
    if (
        not score
        or max(numbers[first : first + 2]) > 0
        or (is_cut and not any("." in row.cell(score) for row in sample))
    ):
        remedy = "name the three that matter word1, word2 and score in a header row"
        raise table.error(sample[0], f"{excerpt(sample[0].cells)} has more than three columns: {remedy}.")
    return first, first + 1, score
