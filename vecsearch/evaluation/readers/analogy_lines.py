"""Files with one analogy question a line: Google's layout, and tables."""

import re
from dataclasses import replace

import numpy as np

from vecsearch.errors import InputError
from vecsearch.evaluation.readers.numbered_lines import Lines
from vecsearch.evaluation.readers.questions import UNNAMED, AnalogySet, numbered
from vecsearch.evaluation.readers.tables import (
    MAX_TITLE_ROWS,
    SPACES,
    Row,
    Table,
    excerpt,
    has_title_word,
    is_title,
    line_error,
    note_title,
)
from vecsearch.runtime.arrays import Mask
from vecsearch.text.folding import fold

_COLUMNS = {
    "a": "a|word(a|1|one)|first",
    "b": "b|word(b|2|two)|second",
    "c": "c|word(c|3|three)|third",
    "d": "d|word(d|4|four)|fourth|expected|answer|target|gold|solution",
}
_SECTION_COLUMN = {"section": "section|relation|subcategory|category|type|group"}
_SYNTACTIC = re.compile(r"gram\d")
_ENOUGH_TO_TELL = 100
_ENOUGH_AFTER_A_GAP = 3


def parse_questions(name: str, text: str, separator: str) -> AnalogySet:
    if separator == SPACES:
        questions = _from_lines(name, Lines.of_text(text), separator)
    else:
        table = Table.parse(name, text, separator)
        headed = _below_header(table)
        if headed and not any(
            row.cells[0].startswith(":") for row in table.rows if row.line < headed[0].line
        ):
            header, columns, table = headed
            rows = _by_header(table, header, columns)
            questions = _from_lines(name, Lines.of_rows(rows), separator, titled=False)
        else:
            rows = _without_stray_tabs(table.rows) if separator == "\t" else table.rows
            questions = _from_lines(name, Lines.of_rows(rows), separator)
    if any(map(_SYNTACTIC.match, questions.section_names)):
        groups = {
            name: "syntactic" if _SYNTACTIC.match(name) else "semantic" for name in questions.section_names
        }
        return replace(questions, groups=groups)
    return questions


def _below_header(table: Table) -> tuple[Row, dict[str, int], Table] | None:
    """A header names a, b, c and d, or three of them and has one column to spare."""
    if headed := table.below_header(_COLUMNS, _SECTION_COLUMN):
        return headed
    for role in _COLUMNS:
        if headed := table.below_header(
            {one: names for one, names in _COLUMNS.items() if one != role}, _SECTION_COLUMN
        ):
            header, columns, below = headed
            spare = set(range(len(header.cells))) - set(columns.values())
            if len(spare) != 1:
                raise table.error(header, f"the header {excerpt(header.cells)} has no column {role!r}")
            return header, {**columns, role: spare.pop()}, below
    return None


def _is_heading(cells: list[str]) -> bool:
    """`: name`, or `:name` on a line that cannot be a question about a word such as `:)`."""
    return cells[0].startswith(":") and (cells[0][:2] in (":", ": ") or len(cells) != 4)


def _by_header(table: Table, header: Row, columns: dict[str, int]) -> list[Row]:
    """The rows as they would stand in Google's layout."""
    rows, section = [], None
    a, b, c, d = (columns[role] for role in "abcd")
    for row in table.rows:
        if len(row.cells) == 1 and _is_heading(row.cells):
            rows.append(row)
            continue
        if len(row.cells) > len(header.cells):
            raise table.error(
                row, f"{len(row.cells)} cells under a header of {len(header.cells)}: {excerpt(row.cells)}"
            )
        if empty := [header.cells[column] for column in columns.values() if not row.cell(column)]:
            raise table.error(row, f"nothing in the column {empty[0]!r}: {excerpt(row.cells)}")
        if "section" in columns and row.cells[columns["section"]] != section:
            section = row.cells[columns["section"]]
            rows.append(Row(row.line, [":", section.removeprefix(": ")]))
        rows.append(Row(row.line, [row.cells[a], row.cells[b], row.cells[c], row.cells[d]]))
    return rows


def _without_stray_tabs(rows: list[Row]) -> list[Row]:
    """Runs of tabs count as one. So do spaces, unless the file's questions have phrases in them."""
    rows = [Row(row.line, [cell for cell in row.cells if cell]) if "" in row.cells else row for row in rows]
    if any(len(row.cells) == 4 and " " in "".join(row.cells) for row in rows):
        return rows
    return [
        row if len(row.cells) == 4 else Row(row.line, re.findall("[^ ]+", " ".join(row.cells)))
        for row in rows
    ]


def _from_lines(name: str, lines: Lines, separator: str, titled: bool = True) -> AnalogySet:
    is_question = ~lines.comments(separator)
    titles, places = [UNNAMED], []
    for place in np.flatnonzero(lines.starting(lambda word: word.startswith(":"))).tolist():
        if _is_heading(cells := lines.row(place).cells):
            is_question[place] = False
            titles.append(" ".join(cells).removeprefix(":").strip() or UNNAMED)
            places.append(place)
    if titled:
        _drop_titles(name, lines, is_question, places[0] if places else len(lines), separator)
    if len(wrong := np.flatnonzero(is_question & (lines.cells.lengths != 4))):
        raise _wrong_width(name, lines.row(wrong[0]), separator)
    asked = np.flatnonzero(is_question)
    quads = lines.matrix(asked, 4)
    if "" in lines.words and len(gaps := asked[(quads == lines.words.index("")).any(axis=1)]):
        raise _wrong_width(name, lines.row(gaps[0]), separator)
    spelling: dict[str, str] = {}
    section_names, section_of_title = numbered([spelling.setdefault(fold(title), title) for title in titles])
    sections = section_of_title[np.searchsorted(places, asked)]
    return AnalogySet.of_quads(name, lines.words, quads, section_names, sections)


def _wrong_width(name: str, row: Row, separator: str) -> InputError:
    width = sum(map(bool, row.cells))
    problem = f"a question has four words, but this line has {width}: {excerpt(row.cells)}. "
    if "\xa0" in "".join(row.cells):
        remedy = "It holds no-break spaces (U+00A0), which do not separate words."
    elif width > 4 and separator != SPACES:
        remedy = "To have more columns, name the four that matter a, b, c and d in a header row."
    else:
        remedy = "Correct it, or make it a comment with '# '."
    return line_error(name, row.line, problem + remedy)


def _drop_titles(name: str, lines: Lines, is_question: Mask, first_heading: int, separator: str) -> None:
    """Unmark the leading lines that are a title or a header. They can stand only above all questions."""
    leading = np.flatnonzero(is_question)[: MAX_TITLE_ROWS + 1].tolist()
    titles = []
    for place in leading[:-1]:
        if place > first_heading or not _is_title(lines, place, is_question, first_heading, separator):
            break
        titles.append(place)
    if len(titles) < len(leading) and lines.cells.lengths[leading[len(titles)]] == 4:
        is_question[titles] = False
        for place in titles:
            note_title(name, lines.row(place))


def _is_title(lines: Lines, place: int, is_question: Mask, first_heading: int, separator: str) -> bool:
    """Questions share their words with one another, and a title does not."""
    cells = lines.row(place).cells
    if 2 * lines.recurring(place) >= len(cells) > 2:
        return False
    if len(cells) != 4:
        between = lines.cells.lengths[place:first_heading][is_question[place:first_heading]]
        return (first_heading < len(lines) and 4 not in between) or is_title(cells, 4)
    if first_heading == place + 1:
        return True
    if Table("", separator, [Row(0, cells)]).below_header(_COLUMNS):
        return True
    if _has_numbered_names(cells) and not _has_numbered_names(lines.row(place + 1).cells):
        return True
    if " ".join(cells).islower():
        return False
    if has_title_word(cells) and " ".join(lines.row(place + 1).cells).islower():
        return True
    shares = np.logical_or.reduceat(lines.uses[lines.cells.values] > 1, lines.cells.offsets[:-1])
    below = shares[place + 1 :][is_question[place + 1 :]]
    has_gap = lines.numbers[place + 1] > lines.numbers[place] + 1
    return (
        len(below) >= (_ENOUGH_AFTER_A_GAP if has_gap else _ENOUGH_TO_TELL)
        and bool(below.all())
        and not shares[place]
    )


def _has_numbered_names(cells: list[str]) -> bool:
    """Like `country capital country2 capital2`, or `a a* b b*`."""
    return len({cell.rstrip("0123456789*'_ ") for cell in cells}) <= 2 < len(set(cells))
