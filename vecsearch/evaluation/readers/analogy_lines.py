"""Files with one analogy question a line: Google's layout, and tables."""

import re
from dataclasses import replace
from itertools import chain

import numpy as np

from vecsearch.errors import InputError
from vecsearch.evaluation.readers.questions import UNNAMED, AnalogySet, numbered
from vecsearch.evaluation.readers.tables import SPACES, Table, cell_at, excerpt, filled
from vecsearch.evaluation.readers.titles import Header, is_section, take_titles
from vecsearch.text.folding import fold

_ROLES = {
    "a": "a word(a|1|one) first",
    "b": "b word(b|2|two) second",
    "c": "c word(c|3|three) third",
    "d": "d word(d|4|four) fourth expected answer target gold solution",
    "section": "section relation subcategory category type group",
}
_SYNTACTIC = re.compile(r"gram\d")


def parse_questions(name: str, text: str, separator: str) -> AnalogySet:
    table = Table.parse(name, text, separator)
    header = take_titles(table, _ROLES, optional="section")
    if header is None and separator == "\t":
        table = _without_stray_tabs(table)
    quads: list[list[str]] = []
    titles, starts = [UNNAMED], []
    for line, cells in table.rows.items():
        if ":" in cells[0] and is_section(cells) and (header is None or len(cells) < 4):
            titles.append(" ".join(cells))
            starts.append(len(quads))
        elif header is not None:
            roles = _by_role(table, line, header)
            if roles.get("section", titles[-1]) != titles[-1]:
                titles.append(roles["section"])
                starts.append(len(quads))
            quads.append([roles[role] for role in "abcd"])
        elif len(cells) == 4 and all(cells):
            quads.append(cells)
        else:
            raise _wrong_width(table, line)

    titles = [title.removeprefix(":").strip() or UNNAMED for title in titles]
    spelling: dict[str, str] = {}
    section_names, section_of_title = numbered([spelling.setdefault(fold(title), title) for title in titles])
    sections = section_of_title.repeat(np.diff([0, *starts, len(quads)]))
    questions = AnalogySet.of_words(name, list(chain.from_iterable(quads)), section_names, sections)
    groups = {one: "syntactic" if _SYNTACTIC.match(one) else "semantic" for one in questions.section_names}
    return replace(questions, groups=groups) if "syntactic" in groups.values() else questions


def _by_role(table: Table, line: int, header: Header) -> dict[str, str]:
    cells = table.rows[line]
    if len(cells) > len(header.cells):
        raise table.error(line, f"{len(cells)} cells under a header of {len(header.cells)}: {excerpt(cells)}")
    if empty := [header.cells[column] for column in header.columns.values() if not cell_at(cells, column)]:
        raise table.error(line, f"nothing in the column {empty[0]!r}: {excerpt(cells)}")
    return {role: cells[column] for role, column in header.columns.items()}


def _without_stray_tabs(table: Table) -> Table:
    """Runs of tabs count as one. So do spaces, unless the file's questions have phrases in them."""
    rows = {line: filled(cells) for line, cells in table.rows.items()}
    if not any(len(cells) == 4 and " " in "".join(cells) for cells in rows.values()):
        rows = {line: filled(" ".join(cells).split(" ")) for line, cells in rows.items()}
    return replace(table, rows=rows)


def _wrong_width(table: Table, line: int) -> InputError:
    cells = filled(table.rows[line])
    if "\xa0" in "".join(cells):
        remedy = "It holds no-break spaces (U+00A0), which do not separate words."
    elif len(cells) > 4 and table.separator != SPACES:
        remedy = "To have more columns, name the four that matter a, b, c and d in a header row."
    else:
        remedy = "Correct it, or make it a comment with '# '."
    return table.error(
        line, f"a question has four words, but this line has {len(cells)}: {excerpt(cells)}. {remedy}"
    )
