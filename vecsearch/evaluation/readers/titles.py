"""The one rule that tells titles and headers from data, for every kind of test set.

A row with a score, or with half of its cells again below, is always data. Another is a title if it stands right above
the header or the first section, names columns (`country capital`, `Land Land2`), or is written unlike the rows below:
as a heading (`My test set`), or differently in every column (`Pays Ville` above lower-case pairs). A first row of
`0,1,2,...` is pandas' header, and an empty cell before it marks an index column, which is left out.
"""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from vecsearch.evaluation.readers.tables import SAMPLE_ROWS, SPACES, Table, excerpt, filled, number

log = logging.getLogger(__name__)

MAX_TITLE_ROWS = 10

_TITLE_WORD = re.compile(
    r"(?i)\b(of|the|for|by|from|my|our|analog(y|ies|ien?)|questions|pairs|(data|test)set|title|copyright"
    r"|export(ed)?|generated|created|report|version|sheet\d*|v\d+|(19|20)\d\d)\b|\w(: |[:!)]$)| [-=*]+( |$)"
)
_COLUMN_NAME = re.compile(
    r"(?i)(word|pairs|term|item|source|target|score|sim(ilarity)?|relatedness|rating|gold|human|mean|label|value"
    r"|country|capital|city|state|currency|language|nationality|demonym|singular|plural|base|lemma|stem|form"
    r"|infinitive|present|past|participle|gerund|comparative|superlative|noun|verb|adjective|adverb"
    r"|synonym|antonym|opposite|hypernym|hyponym|masculine|feminine)([ _-].*)?"
)
_COLUMN_COUNTER = re.compile(r"(?i)([ _]?\d+|[ _][a-d]|[*'])$")


class Header(NamedTuple):
    cells: list[str]
    columns: dict[str, int]
    """The column of each role."""


def take_titles(table: Table, roles: Mapping[str, str], optional: str | None = None) -> Header | None:
    """Remove the rows above the data, with a warning for each title. Returns the header, if one names `roles`.

    A role maps to patterns for its names, the best first, in lower case and with only letters and digits.
    """
    _take_column_numbers(table)
    sample, header = list(islice(table.rows.items(), SAMPLE_ROWS)), None
    above: list[int] = []
    titles: list[int] = []
    for place, (line, cells) in enumerate(sample[: MAX_TITLE_ROWS + 1]):
        if is_section(cells):
            break
        is_title = _is_title(cells, replace(table, rows=dict(sample[place + 1 :])))
        if (is_title or table.separator != SPACES) and (header := _as_header(table, line, roles, optional)):
            del table.rows[line]
            titles = above
            break
        if not is_title and len(filled(cells)) >= table.width:
            break  # Words such as `source` and `first` are data too, so no header stands below a full row.
        if is_title and titles == above:
            titles.append(line)
        above.append(line)
    for line in titles:
        log.warning("%s", table.error(line, f"read {excerpt(table.rows.pop(line))} as a title or a header."))
    return header


def _take_column_numbers(table: Table) -> None:
    """pandas heads unnamed columns 0, 1, 2, ..., and leaves the cell above its index empty."""
    for line, cells in list(islice(table.rows.items(), 1)):
        names = cells if cells[0] else cells[1:]
        if len(names) > 1 and names == list(map(str, range(len(names)))):
            log.warning("%s", table.error(line, f"read {excerpt(table.rows.pop(line))} as a header."))
            if not cells[0]:
                table.rows.update({at: row[1:] or row for at, row in table.rows.items()})


def is_section(cells: list[str]) -> bool:
    """`: name`, or `:name` on a line that cannot be a question about a word such as `:)`."""
    return cells[0].startswith(":") and (cells[0][:2] in (":", ": ") or len(cells) != 4)


def _is_title(cells: list[str], below: Table) -> bool:
    """Whether a row shows itself to be no data. Without such evidence it is data, or else a faulty row."""
    table = replace(below, rows={line: row for line, row in below.rows.items() if not is_section(row)})
    data, width, text = table.sample, table.width, " ".join(cells)
    uses = Counter(chain.from_iterable(data))
    scores = [cells[column] for column in table.number_columns if column < len(cells)]
    has_score = any(number(cell) is not None for cell in scores)
    if not data or has_score or 2 * sum(cell in uses for cell in cells) >= len(cells) > 2:
        return False
    if is_section(below.sample[0]) or any(map(_COLUMN_NAME.fullmatch, scores)):
        return True
    if _names_columns(cells) and not _names_columns(data[0]):
        return True
    has_title_word = _TITLE_WORD.search(text) is not None and sum(" " in cell for cell in cells) < 2
    if len(cells) != width:
        is_far = abs(len(cells) - width) > 1
        is_plain = text.islower() and "".join(text.split()).isalpha()
        if is_plain:
            return has_title_word and is_far and " " in text
        return has_title_word or is_far or len(cells) == 1
    # A row of the right width takes two signs of a heading. Large sets use each of their words again.
    is_sentence = text[0].isupper() and " ".join(cells[2:]).islower()
    is_lone = not scores and all(max(uses[cell] for cell in row) > 1 for row in data)
    if has_title_word and text[0].isupper() and (is_sentence or is_lone or " ".join(data[0]).islower()):
        return True
    if width == 4 and not scores:  # Unlike the rows of other sets, questions differ in their looks.
        return is_sentence and is_lone
    is_unlike = all(_look(a) != _look(b) for row in data for a, b in zip(cells, row, strict=False))
    return is_unlike and all(map(str.isalpha, scores))


def _look(cell: str) -> tuple[bool, bool, bool]:
    return number(cell) is None, cell[:1].isupper(), " " in cell


def _names_columns(cells: list[str]) -> bool:
    """Like `country capital`, `Wort A;Wort B;Wert` or `a a* b b*`."""
    stems = {_COLUMN_COUNTER.sub("", cell) for cell in cells}
    is_counted = len(stems) < len(set(cells)) and all(number(cell) is None for cell in cells)
    return is_counted or "".join(cells).lower() == "abcd" or all(map(_COLUMN_NAME.fullmatch, cells))


def _as_header(table: Table, line: int, roles: Mapping[str, str], optional: str | None) -> Header | None:
    """A header names every role, or all but one, which then has the column that is left."""
    cells = table.rows[line]
    numbers = [value for value in map(number, cells) if value is not None]
    if len(numbers) == 1 or numbers != list(range(1, len(numbers) + 1)):  # WordSim-353 numbers its raters.
        return None
    spare = {column: re.sub(r"[\W_]", "", cell.lower()) for column, cell in enumerate(cells) if cell}
    columns = {}
    for role, patterns in roles.items():
        if fitting := [n for pattern in patterns.split() for n in spare if re.fullmatch(pattern, spare[n])]:
            columns[role] = fitting[0]
            del spare[fitting[0]]
    missing = [role for role in roles if role not in columns and role != optional]
    if len(missing) > 1 or len(columns) < 2:
        return None
    if missing and len(spare) != 1:
        raise table.error(line, f"which column is meant? {excerpt(cells)} has no column {missing[0]!r}.")
    return Header(cells, columns | dict(zip(missing, spare, strict=False)))
