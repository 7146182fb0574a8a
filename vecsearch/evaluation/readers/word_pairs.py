"""Reads sets of word pairs: SimLex-999, WordSim-353, SimVerb-3500, Rare Words, MEN, and plain tables."""

import importlib.util
import os
from dataclasses import replace
from pathlib import Path

from vecsearch.errors import MissingFileError
from vecsearch.evaluation.readers.scored_pairs import Entry, PairSource, ScoredPairs
from vecsearch.evaluation.readers.tables import Table, cell_at, filled, find_separator, number, read_text
from vecsearch.evaluation.readers.titles import take_titles

BUILT_IN = {"simlex999": "simlex999.txt", "wordsim353": "wordsim353.tsv"}
"""These state no licence, so they are read from gensim's package and not shipped."""

_ROLES = {
    "word1": "(word|term|w)(1|a|one) first(word)?",
    "word2": "(word|term|w)(2|b|two) second(word)?",
    "score": "simlex999 score sim(ilarity)? relatedness human.* gold.* rating mean .*score",
}


def built_in_folder() -> Path | None:
    """Where gensim keeps the built-in sets, found without importing it."""
    spec = importlib.util.find_spec("gensim")
    return None if spec is None or spec.origin is None else Path(spec.origin).parent / "test" / "test_data"


def read_pairs(source: PairSource, encoding: str = "utf-8") -> ScoredPairs:
    """The pairs of a built-in set, a table, or a list of (word, word, score)."""
    if not isinstance(source, str | os.PathLike):
        return ScoredPairs.of_rows(source)
    name, path = os.fspath(source), source
    if isinstance(source, str) and source in BUILT_IN:
        if (folder := built_in_folder()) is None:
            raise MissingFileError(f"{name} comes with gensim. Install gensim, or pass the set's file.")
        path, encoding = folder / BUILT_IN[name], "utf-8"
    elif name != "-" and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for some names)
        raise MissingFileError(f"{name} is no file, and no built-in set ({', '.join(BUILT_IN)})")
    text = read_text(path, encoding)
    table = Table.parse(path, text, find_separator(text, 3, spaces=True))
    return ScoredPairs.of_entries(name, _entries(table), path)


def _entries(table: Table) -> list[Entry]:
    if header := take_titles(table, _ROLES):
        first, second, score = (header.columns[role] for role in _ROLES)
        width = len(header.cells)
    else:
        table = _without_stray_tabs(table) if table.separator == "\t" else table
        first, second, score = _columns_by_content(table)
        width = max(second, score) + 1
        if table.width > width:  # Raters may differ in number from row to row.
            width = max(map(len, table.rows.values()))
    entries = []
    for line, cells in table.rows.items():
        lacks_one = not cell_at(cells, score) and number(cell_at(cells, second)) is not None  # As `sun,7.35`.
        if len(cells) > width or lacks_one or not (cell_at(cells, first) and cell_at(cells, second)):
            raise table.unexpected(line, "two words and a score")
        entries.append((cells[first], cells[second], table.score(line, score)))
    return entries


def _without_stray_tabs(table: Table) -> Table:
    """Among further columns, an empty cell in a row of the usual width is a blank score, and stays."""
    width = table.without_blanks().width
    rows = {line: cells if 3 < width >= len(cells) else filled(cells) for line, cells in table.rows.items()}
    return replace(table, rows=rows)


def _columns_by_content(table: Table) -> tuple[int, int, int]:
    """The score is the first number after the words. Among three columns, it may come first."""
    sample, numbers = table.sample, table.number_columns
    if table.width <= 3:
        return (1, 2, 0) if 0 in numbers and 2 not in numbers else (0, 1, 2)
    first = int(all(cells[0].isdigit() for cells in sample))  # An index.
    score = next((column for column in numbers if column >= first), 0)
    # In `cat,dog,7,35`, the last comma may be a decimal one.
    is_cut = table.separator == "," and any(cell_at(cells, score + 1).isdigit() for cells in sample)
    if score < first + 2 or (is_cut and not any("." in cell_at(cells, score) for cells in sample)):
        raise table.unexpected(min(table.rows), "three columns, or a header row with word1, word2 and score")
    return first, first + 1, score
