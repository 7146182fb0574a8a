"""Finds an analogy set's layout, and reads the layouts that span several files: BATS and MSR."""

import logging
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import numpy as np

from vecsearch.errors import InputError, MissingFileError
from vecsearch.evaluation.readers.analogy_lines import parse_questions
from vecsearch.evaluation.readers.numbered_lines import Lines
from vecsearch.evaluation.readers.questions import MAX_QUESTIONS, UNNAMED, AnalogySet, check_size, numbered
from vecsearch.evaluation.readers.tables import (
    MAX_TITLE_ROWS,
    SPACES,
    Row,
    Table,
    excerpt,
    find_separator,
    has_more_rows,
    note_title,
    read_text,
    within_limit,
)
from vecsearch.runtime.arrays import Ints, Ragged
from vecsearch.runtime.files import PathLike

log = logging.getLogger(__name__)

AnalogySource: TypeAlias = PathLike | AnalogySet | Iterable[Sequence[str]]

BUILT_IN = {"google": Path(__file__).parents[2] / "data" / "questions-words.txt"}

_MSR_GROUPS = {"JJ": "adjectives", "NN": "nouns", "VB": "verbs"}
_PAIR_COLUMNS = {"word": "word(1|a)?|source", "answers": "word(2|b)|targets?|answers"}
_KIND_OF_WORD = re.compile(
    r"(?i)(country|capital|city|state|currency|language|nationality|demonym|singular|plural|base|lemma|stem|form"
    r"|infinitive|present|past|participle|gerund|comparative|superlative|noun|verb|adjective|adverb|word"
    r"|synonym|antonym|opposite|hypernym|hyponym|masculine|feminine)([ _-]?(name|city|form|tense))?"
)
_NOT_RELATIONS = ("readme", "license", "licence", "notice", ".")
_FIRST_CHARACTERS = 4096
_MAX_PAIRS = math.isqrt(MAX_QUESTIONS) + 1


def read_analogies(source: AnalogySource, encoding: str = "utf-8") -> AnalogySet:
    """The questions of a built-in set, a file, a BATS or MSR folder, or a list of (a, b, c, d)."""
    if isinstance(source, AnalogySet):
        return source
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source)
    name = os.fspath(source)
    if isinstance(source, str) and source in BUILT_IN:
        return _read_file(name, BUILT_IN[name], "utf-8")
    path = Path(source)
    if name == "-":
        return _read_file("standard input", "-", encoding)
    if not name or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for some names)
        raise MissingFileError(f"{name} is no file or folder, and no built-in set ({', '.join(BUILT_IN)})")
    if path.is_dir():
        msr = [file for file in path.glob("*.questions") if file.with_suffix(".answers").exists()]
        return _read_msr(name, msr[0], encoding) if len(msr) == 1 else _read_folder(name, path, encoding)
    if path.suffix in (".questions", ".answers") and path.with_suffix(".answers").exists():
        return _read_msr(name, path, encoding)
    return _read_file(name, path, encoding)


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
    words, quads = numbered(cells)
    return AnalogySet.of_quads(
        "questions", words, quads.reshape(-1, 4), [UNNAMED], np.zeros(len(cells) // 4, np.int64)
    )


def _read_file(name: str, path: PathLike, encoding: str) -> AnalogySet:
    text = read_text(path, encoding)
    separator = find_separator(text, 4, spaces=True)
    sample = Table.parse(
        name, "\n".join(text[:_FIRST_CHARACTERS].replace('"', "").split("\n")[:20]), separator
    )
    widths = [len(row.cells) for row in sample.rows if not row.cells[0].startswith(":")]
    if 2 * widths.count(2) >= len(widths) > 0 and 4 not in widths:
        pairs = _pairs(name, text, separator)
        questions = _from_relations(name, {Path(path).stem: pairs})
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
    input_words, inputs = _read_columns(files[0], encoding, ("a", "b", "c"))
    answer_words, answers = _read_columns(files[1], encoding, ("a relation", "an answer"))
    if len(inputs) != len(answers):
        raise InputError(
            f"{files[0]} has {len(inputs):,} questions, but {files[1]} has {len(answers):,} answers"
        )
    words, numbers = numbered(input_words + answer_words)
    quads = numbers[np.column_stack((inputs, len(input_words) + answers[:, 1]))]
    questions = AnalogySet.of_quads(name, words, quads, answer_words, answers[:, 0])
    groups = {one: _MSR_GROUPS[one[:2]] for one in questions.section_names if one[:2] in _MSR_GROUPS}
    return replace(questions, groups=groups, files=files)


def _read_columns(path: Path, encoding: str, form: tuple[str, ...]) -> tuple[list[str], Ints]:
    lines = Lines.of_text(read_text(path, encoding))
    return lines.words, lines.matrix(lines.below_titles(path, SPACES, form), len(form))


def _pairs(path: PathLike, text: str, separator: str) -> list[list[str]]:
    """A BATS relation: for each line, its word and then its answers."""
    if has_more_rows(text, _MAX_PAIRS + MAX_TITLE_ROWS + 1):
        raise InputError(
            f"{path} has over {_MAX_PAIRS:,} pairs. Each two make a question, and the limit is "
            f"{MAX_QUESTIONS:,} questions. Split it."
        )
    table = Table.parse(path, text, separator)
    if headed := table.below_header(_PAIR_COLUMNS):
        _, columns, table = headed
        table = replace(table, rows=[Row(row.line, [*map(row.cell, columns.values())]) for row in table.rows])
    rows: list[Row] = []
    for line, cells in table.rows:
        if len(cells) == 1 and rows and len(rows[-1].cells) == 2:
            cells = cells[0].split(
                " "
            )  # Below any title, a line that was typed with a space is still a pair.
        rows.append(Row(line, [cell for cell in cells if cell]))
    pairs = []
    places = Lines.of_rows(rows).below_titles(table.path, "\t", ("a word", "its answers")).tolist()
    if not headed and len(places) > 2 and _heads_pairs([rows[place].cells for place in places]):
        note_title(table.path, rows[places.pop(0)])
    for place in places:
        word, listed = rows[place].cells
        answers = [answer for part in listed.split("/") if (answer := part.strip())]
        if not answers:
            raise table.error(rows[place], f"no answer in {excerpt(rows[place].cells)}")
        pairs.append([word, *answers])
    if len(pairs) < 2:
        raise InputError(f"{table.path}: a relation needs at least two pairs to make a question")
    return pairs


def _heads_pairs(rows: list[list[str]]) -> bool:
    """Whether the first row names kinds of words, or differs in case from all the others in both columns."""
    first, *others = rows
    return all(map(_KIND_OF_WORD.fullmatch, first)) or all(
        cell[0].isupper() != name[0].isupper()
        for row in others
        for cell, name in zip(row, first, strict=True)
    )


def _read_folder(name: str, folder: Path, encoding: str) -> AnalogySet:
    """Each file is a relation, and the folder that it lies in is its group."""
    files = sorted(
        file
        for file in folder.rglob("*.[tT][xX][tT]")
        if not any(part.lower().startswith(_NOT_RELATIONS) for part in file.relative_to(folder).parts)
    )
    if not files:
        raise InputError(
            f"{name} holds neither BATS relations (.txt) nor MSR's two files. Name the files to score."
        )
    names = [file.stem for file in files]
    if len(set(names)) < len(names):
        names = [file.relative_to(folder).as_posix() for file in files]
    relations, count = {}, 0
    for relation, file in zip(names, files, strict=True):
        text = read_text(file, encoding)
        pairs = relations[relation] = _pairs(file, text, find_separator(text, 2, spaces=True))
        count += len(pairs) * (len(pairs) - 1)
        check_size(name, count)
    groups = {
        relation: file.parent.name
        for relation, file in zip(names, files, strict=True)
        if file.parent != folder
    }
    return replace(_from_relations(name, relations), groups=groups, files=tuple(files))


def _from_relations(name: str, relations: dict[str, list[list[str]]]) -> AnalogySet:
    """Every ordered pair of different lines in a relation is a question."""
    sizes = np.array([len(pairs) for pairs in relations.values()])
    counts = sizes * (sizes - 1)
    check_size(name, int(counts.sum()))
    pairs = list(chain.from_iterable(relations.values()))
    words, values = numbered(list(chain.from_iterable(pairs)))
    lines = Ragged.from_lengths([len(pair) for pair in pairs], values)
    starts = lines.offsets[:-1]
    is_answer = np.ones(len(values), np.bool_)
    is_answer[starts] = False
    firsts = sizes.cumsum() - sizes
    given, asked = np.concatenate(
        [
            np.argwhere(~np.eye(size, dtype=np.bool_)) + first
            for size, first in zip(sizes, firsts, strict=True)
        ]
    ).T
    inputs = np.column_stack((values[starts[given]], values[starts[given] + 1], values[starts[asked]]))
    sections = np.arange(len(sizes)).repeat(counts)
    return AnalogySet(
        name, words, inputs, lines.only(is_answer), asked, list(relations), sections, is_generated=True
    )
