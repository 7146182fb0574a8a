"""Finds an analogy set's layout, and reads it."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TypeAlias

from vecsearch.errors import InputError, MissingFileError
from vecsearch.evaluation.readers.questions import UNNAMED, AnalogySet
from vecsearch.evaluation.readers.relations import parse_relation, questions_of, read_relations
from vecsearch.evaluation.readers.tables import (
    SPACES,
    Table,
    excerpt,
    filled,
    find_separator,
    items_of,
    read_text,
)
from vecsearch.evaluation.readers.titles import is_section, take_titles
from vecsearch.runtime.files import PathLike
from vecsearch.text.folding import fold

log = logging.getLogger(__name__)

AnalogySource: TypeAlias = PathLike | AnalogySet | Iterable[Sequence[str]]

BUILT_IN = {"google": Path(__file__).parents[2] / "data" / "questions-words.txt"}

_ROLES = {
    "a": "a word(a|1|one) first",
    "b": "b word(b|2|two) second",
    "c": "c word(c|3|three) third",
    "d": "d word(d|4|four) fourth expected answer target gold solution",
    "section": "section relation subcategory category type group",
}
_SYNTACTIC = re.compile(r"gram\d")
_MSR_GROUPS = {"JJ": "adjectives", "NN": "nouns", "VB": "verbs"}
_FIRST_CHARACTERS = 4096
_REMEDY = "Correct it, start it with '# ' as a comment, or name the columns a, b, c and d in a header row."


def read_analogies(source: AnalogySource, encoding: str = "utf-8") -> AnalogySet:
    """The questions of a built-in set, a file, a BATS or MSR folder, or a list of (a, b, c, d)."""
    if isinstance(source, AnalogySet):
        return source
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source)
    name = os.fspath(source)
    if isinstance(source, str) and source in BUILT_IN:
        return _built_in(name)
    path = Path(source)
    if name == "-":
        return _read_file("standard input", "-", encoding)
    if not name or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for some names)
        raise MissingFileError(f"{name} is no file or folder, and no built-in set ({', '.join(BUILT_IN)})")
    if path.is_dir():
        msr = [file for file in path.glob("*.questions") if file.with_suffix(".answers").exists()]
        return _read_msr(name, msr[0], encoding) if len(msr) == 1 else read_relations(name, path, encoding)
    if path.suffix in (".questions", ".answers") and path.with_suffix(".answers").exists():
        return _read_msr(name, path, encoding)
    return _read_file(name, path, encoding)


@cache
def _built_in(name: str) -> AnalogySet:
    """Read once, since reading takes as long as a search among few words."""
    return _read_file(name, BUILT_IN[name], "utf-8")


def _from_memory(source: Iterable[Sequence[str]]) -> AnalogySet:
    quads = []
    for place, line in items_of(source, "(a, b, c, d)"):
        quads.append(list(line) if isinstance(line, Iterable) and not isinstance(line, str) else [])
        if len(quads[-1]) != 4 or not all(isinstance(word, str) for word in quads[-1]):
            raise InputError(f"A question is four words (a, b, c, d), but item {place} is {line!r:.80}")
    return AnalogySet.of_words("questions", quads, [UNNAMED] * len(quads))


def _read_file(name: str, path: PathLike, encoding: str) -> AnalogySet:
    text = read_text(path, encoding)
    separator = find_separator(text, 4, spaces=True)
    start = Table.parse(name, text[:_FIRST_CHARACTERS].replace('"', ""), separator)
    widths = [len(cells) for cells in start.sample if not is_section(cells)]
    if 2 * widths.count(2) >= len(widths) > 0 and 4 not in widths:
        pairs = parse_relation(name, text, separator)
        questions = questions_of(name, {Path(path).stem: pairs})
        log.warning("%s is read as a list of %d pairs, since it has two columns.", name, len(pairs))
    elif Path(path).suffix == ".questions" and set(widths) == {3}:
        return _read_msr(name, Path(path), encoding)  # Says that the answers are missing.
    else:
        questions = _parse_questions(Table.parse(name, text, separator))
    return replace(questions, files=(Path(path),))


def _parse_questions(table: Table) -> AnalogySet:
    """One question a line: Google's layout, and tables."""
    header = take_titles(table, _ROLES, optional="section")
    if header is None and table.separator == "\t":
        table = _without_stray_tabs(table)
    quads, titles, title = [], [], UNNAMED
    for line, cells in table.rows.items():
        if ":" in cells[0] and is_section(cells) and (header is None or len(cells) < 4):
            title = " ".join(cells).removeprefix(":").strip() or UNNAMED
            continue
        if header is not None:
            named = {role: cells[column] for role, column in header.columns.items() if column < len(cells)}
            if len(cells) > len(header.cells) or len(filled(named.values())) < len(header.columns):
                raise table.unexpected(line, f"{len(header.cells)} cells as in the header")
            title, cells = named.get("section", title), [named[role] for role in "abcd"]
        elif len(cells) != 4 or not all(cells):
            found = f"a question has four words, but {excerpt(cells)} has {len(filled(cells))}"
            raise table.error(line, f"{found}. {_REMEDY}")
        quads.append(cells)
        titles.append(title)

    first: dict[str, str] = {}
    names = {title: first.setdefault(fold(title), title) for title in dict.fromkeys(titles)}
    questions = AnalogySet.of_words(str(table.path), quads, [names[title] for title in titles])
    groups = {name: "syntactic" if _SYNTACTIC.match(name) else "semantic" for name in first.values()}
    return replace(questions, groups=groups) if "syntactic" in groups.values() else questions


def _without_stray_tabs(table: Table) -> Table:
    """Runs of tabs count as one. So do spaces, unless the file's questions have phrases in them."""
    table = table.without_blanks()
    if any(len(cells) == 4 and " " in "".join(cells) for cells in table.rows.values()):
        return table
    return replace(table, rows={line: filled(" ".join(row).split(" ")) for line, row in table.rows.items()})


def _read_msr(name: str, path: Path, encoding: str) -> AnalogySet:
    """Line by line, one file has `a b c` and the other `relation d`."""
    files = path.with_suffix(".questions"), path.with_suffix(".answers")
    inputs = _read_columns(files[0], encoding, ("a", "b", "c"))
    answers = _read_columns(files[1], encoding, ("a relation", "an answer"))
    if len(inputs) != len(answers):
        raise InputError(f"{name} has {len(inputs):,} questions, but {files[1]} has {len(answers):,} answers")
    quads = [(*abc, d) for abc, (_, d) in zip(inputs, answers, strict=True)]
    questions = AnalogySet.of_words(name, quads, [relation for relation, _ in answers])
    groups = {one: _MSR_GROUPS[one[:2]] for one in questions.section_names if one[:2] in _MSR_GROUPS}
    return replace(questions, groups=groups, files=files)


def _read_columns(path: Path, encoding: str, form: tuple[str, ...]) -> list[list[str]]:
    table = Table.parse(path, read_text(path, encoding), SPACES)
    take_titles(table, {})
    for line, cells in table.rows.items():
        if len(cells) != len(form):
            raise table.unexpected(line, " and ".join(form))
    return list(table.rows.values())
