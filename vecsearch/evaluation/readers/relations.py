"""BATS's layout: a file lists the word pairs of one relation, and each two of them make a question."""

import math
import re
from dataclasses import replace
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path

import numpy as np

from vecsearch.errors import InputError
from vecsearch.evaluation.readers.questions import MAX_QUESTIONS, AnalogySet, check_size, numbered
from vecsearch.evaluation.readers.tables import Table, cell_at, filled, find_separator, is_comment, read_text
from vecsearch.evaluation.readers.titles import MAX_TITLE_ROWS, take_titles
from vecsearch.runtime.arrays import Ragged
from vecsearch.runtime.files import PathLike

_ROLES = {"word": "word(1|a)? source", "answers": "word(2|b) targets? answers"}
_NOT_RELATIONS = ("readme", "license", "licence", "notice", ".")
_TOO_MANY_PAIRS = math.isqrt(MAX_QUESTIONS) + 2
_LINE_WITH_A_WORD = re.compile(r"^[^\w\n]*+\w.*", re.MULTILINE)


def parse_relation(path: PathLike, text: str, separator: str) -> list[list[str]]:
    """For each line, its word and then its answers."""
    unsplit = (line for line in _LINE_WITH_A_WORD.finditer(text) if not is_comment(line[0]))
    if any(islice(unsplit, _TOO_MANY_PAIRS + MAX_TITLE_ROWS, None)):
        check_size(path, _TOO_MANY_PAIRS * (_TOO_MANY_PAIRS - 1))
    table = Table.parse(path, text, separator)
    header = take_titles(table, _ROLES)
    pairs = []
    for line, row in table.rows.items():
        cells = filled([cell_at(row, header.columns[role]) for role in _ROLES] if header else row)
        word, *listed = cells[0].split(" ") if len(cells) == 1 else cells or [""]  # Typed with a space.
        answers = filled([part.strip() for part in "".join(listed).split("/")])
        if len(listed) != 1 or not answers:
            raise table.unexpected(line, "a word and its answers")
        pairs.append([word, *answers])
    if len(pairs) < 2:
        raise InputError(f"{path}: a relation needs at least two pairs to make a question")
    return pairs


def read_relations(name: str, folder: Path, encoding: str) -> AnalogySet:
    """Each file is a relation, and the folder that it lies in is its group."""
    files = sorted(
        file
        for file in folder.rglob("*.[tT][xX][tT]")
        if not any(part.lower().startswith(_NOT_RELATIONS) for part in file.relative_to(folder).parts)
    )
    if not files:
        raise InputError(f"{name} holds neither BATS relations (.txt) nor MSR's two files. Name the files.")
    names = [file.stem for file in files]
    if len(set(names)) < len(names):
        names = [file.relative_to(folder).as_posix() for file in files]
    relations, groups, count = {}, {}, 0
    for relation, file in zip(names, files, strict=True):
        text = read_text(file, encoding)
        pairs = relations[relation] = parse_relation(file, text, find_separator(text, 2, spaces=True))
        count += len(pairs) * (len(pairs) - 1)
        check_size(name, count)
        if file.parent != folder:
            groups[relation] = file.parent.name
    return replace(questions_of(name, relations), groups=groups, files=tuple(files))


def questions_of(name: str, relations: dict[str, list[list[str]]]) -> AnalogySet:
    """Every ordered pair of different lines in a relation is a question."""
    counts = [len(pairs) * (len(pairs) - 1) for pairs in relations.values()]
    check_size(name, sum(counts))
    pairs = list(chain.from_iterable(relations.values()))
    words, values = numbered(list(chain.from_iterable(pairs)))
    lines = Ragged.from_lengths([len(pair) for pair in pairs], values)
    starts = lines.offsets[:-1]
    answers = Ragged.from_lengths(lines.lengths - 1, np.delete(values, starts))
    ends = pairwise(accumulate(map(len, relations.values()), initial=0))
    given, asked = np.concatenate([np.argwhere(~np.eye(b - a, dtype=np.bool_)) + a for a, b in ends]).T
    inputs = np.column_stack((values[starts[given]], values[starts[given] + 1], values[starts[asked]]))
    sections = np.arange(len(counts)).repeat(counts)
    return AnalogySet(name, words, inputs, answers, asked, list(relations), sections, is_generated=True)
