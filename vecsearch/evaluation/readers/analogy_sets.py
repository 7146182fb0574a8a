"""Finds an analogy set's layout, and reads it."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np

from vecsearch.errors import InputError, MissingFileError
from vecsearch.evaluation.readers.analogy_lines import parse_questions
from vecsearch.evaluation.readers.limits import read_text, within_limit
from vecsearch.evaluation.readers.questions import UNNAMED, AnalogySet, numbered
from vecsearch.evaluation.readers.relations import parse_relation, questions_of, read_relations
from vecsearch.evaluation.readers.tables import SPACES, Table, excerpt, find_separator
from vecsearch.evaluation.readers.titles import is_section, take_titles
from vecsearch.runtime.files import PathLike

log = logging.getLogger(__name__)

AnalogySource: TypeAlias = PathLike | AnalogySet | Iterable[Sequence[str]]

BUILT_IN = {"google": Path(__file__).parents[2] / "data" / "questions-words.txt"}

_MSR_GROUPS = {"JJ": "adjectives", "NN": "nouns", "VB": "verbs"}
_FIRST_CHARACTERS = 4096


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
    if not isinstance(source, Iterable):
        raise InputError(
            f"The questions must be a name, a path or a list of (a, b, c, d), not {source!r:.80}"
        )
    cells: list[str] = []
    for place, line in enumerate(within_limit(source)):
        quad = list(line) if isinstance(line, Iterable) and not isinstance(line, str) else []
        if len(quad) != 4 or not all(isinstance(word, str) for word in quad):
            raise InputError(f"A question is four words (a, b, c, d), but item {place} is {line!r:.80}")
        cells += quad
    return AnalogySet.of_words("questions", cells, [UNNAMED], np.zeros(len(cells) // 4, np.int64))


def _read_file(name: str, path: PathLike, encoding: str) -> AnalogySet:
    text = read_text(path, encoding)
    separator = find_separator(text, 4, spaces=True)
    start = Table.parse(name, text[:_FIRST_CHARACTERS].replace('"', ""), separator)
    widths = [len(cells) for cells in start.sample if not is_section(cells)]
    if 2 * widths.count(2) >= len(widths) > 0 and 4 not in widths:
        pairs = parse_relation(name, text, separator)
        questions = questions_of(name, {Path(path).stem: pairs})
        log.warning(
            "%s has two columns, so it is read as a list of %d pairs, from %s on. Each two make a question.",
            name,
            len(pairs),
            excerpt(pairs[0]),
        )
    elif Path(path).suffix == ".questions" and set(widths) == {3}:
        raise MissingFileError(
            f"{name} has three words a line, but {Path(path).with_suffix('.answers')} is missing"
        )
    else:
        questions = parse_questions(name, text, separator)
    return replace(questions, files=(Path(path),))


def _read_msr(name: str, path: Path, encoding: str) -> AnalogySet:
    """Line by line, one file has `a b c` and the other `relation d`."""
    files = path.with_suffix(".questions"), path.with_suffix(".answers")
    inputs = _read_columns(files[0], encoding, ("a", "b", "c"))
    answers = _read_columns(files[1], encoding, ("a relation", "an answer"))
    if len(inputs) != len(answers):
        raise InputError(
            f"{files[0]} has {len(inputs):,} questions, but {files[1]} has {len(answers):,} answers"
        )
    cells = [word for abc, (_, d) in zip(inputs, answers, strict=True) for word in (*abc, d)]
    questions = AnalogySet.of_words(name, cells, *numbered([relation for relation, _ in answers]))
    groups = {one: _MSR_GROUPS[one[:2]] for one in questions.section_names if one[:2] in _MSR_GROUPS}
    return replace(questions, groups=groups, files=files)


def _read_columns(path: Path, encoding: str, form: tuple[str, ...]) -> list[list[str]]:
    table = Table.parse(path, read_text(path, encoding), SPACES)
    take_titles(table, {})
    for line, cells in table.rows.items():
        if len(cells) != len(form):
            raise table.unexpected(line, " and ".join(form))
    return list(table.rows.values())
