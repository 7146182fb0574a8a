"""Which columns of a table are the vectors, and which the ids. Parquet and CSV follow the same rules."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import compress, pairwise
from typing import Literal, NamedTuple

import numpy as np

from vecsearch.errors import InputError, MissingFileError
from vecsearch.formats.matrix_files.choice import Array, Choice, MatrixFile, listing
from vecsearch.store.ids import IdSpool, in_runs

log = logging.getLogger(__name__)

ID_NAME = re.compile(r"(?i:(.*[_ .])?ids?|key)|.*[a-z](Id|ID)")
INDEX_NAME = re.compile(r"(?i)|index|idx|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")
_LABEL_NAME = re.compile(r"(?i)labels?|class|target")
_NUMBERED = re.compile(r"(.*?)(\d{1,18})")
_FEWEST_FOR_IDS = 3
"""The rows from which distinct whole values look like ids, however they are written."""


class Column(NamedTuple):
    name: str
    holds: Literal["vectors", "decimals", "integers", "text", "other"]

    @property
    def is_numeric(self) -> bool:
        return self.holds in ("decimals", "integers")


def ids_of_text(cells: IdSpool) -> IdSpool:
    """Integers if every one is written as an int64 prints, so that "007" stays as it is. Otherwise strings."""
    ids = IdSpool()
    with suppress(ValueError, OverflowError):
        for run in in_runs(cells):
            numbers = list(map(int, texts := run.tolist()))
            if list(map(str, numbers)) != texts:
                return cells
            ids.add(np.array(numbers, np.int64))
        return ids
    return cells


@dataclass
class Roles:
    choice: Choice
    columns: list[Column]
    vectors: list[int]
    """One column of vectors, or one column for each dimension."""
    ids: int | None
    ids_are_sure: bool
    """If not, they are used only if they tell all rows apart."""
    doubtful: list[int]
    """The places in `vectors` of columns that only their values can show to be dimensions."""
    seen_ids: IdSpool = field(default_factory=IdSpool)
    has_gaps: bool = False

    @property
    def is_packed(self) -> bool:
        return self.columns[self.vectors[0]].holds == "vectors"

    def gather(self, blocks: Iterable[Array], rows: int = 0) -> Array:
        if (limit := self.choice.limit) is not None:
            blocks, rows = _first(blocks, limit), min(rows, limit)
        return self.choice.gather(self._watched(blocks), rows, None)

    def _watched(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """The same blocks. After the last, a doubtful column that had only whole numbers may be an error."""
        whole, varied, first, leading = self.doubtful, set[int](), None, IdSpool()
        for block in blocks:
            if whole:
                first, values = block[0] if first is None else first, block[:, whole]
                varied.update(compress(whole, (values != first[whole]).any(axis=0)))
                whole = list(compress(whole, (values == np.floor(values)).all(axis=0)))
                leading.add(block[:, 0])
            yield block
        has_decimals = any(self.columns[at].holds == "decimals" for at in self.vectors)
        for place in whole if len(leading) else ():
            column = self.columns[self.vectors[place]]
            stands_out = (
                has_decimals and column.holds == "integers" and (place in varied or len(leading) == 1)
            )
            may_be_ids = self.ids is None and not place and len(leading) >= _FEWEST_FOR_IDS
            if stands_out or (may_be_ids and leading.repeated() is None):
                raise _ambiguous(self.choice, column.name, "has only whole numbers")

    def note_texts(self, cells: list[str]) -> None:
        self.has_gaps |= "" in cells
        self.seen_ids.add(np.array(cells, object))

    def finish(self, matrix: Array, ids: IdSpool) -> MatrixFile:
        if self.ids is None:
            return MatrixFile(matrix)
        if not self.ids_are_sure and (self.has_gaps or ids.repeated() is not None):
            log.warning(
                "%s: the column %r has repeats or gaps, so the ids count from 0.",
                *(self.choice.name, self.columns[self.ids].name),
            )
            return MatrixFile(matrix)
        return MatrixFile(matrix, ids)


def _first(blocks: Iterable[Array], rows: int) -> Iterator[Array]:
    for block in blocks:
        yield block[:rows]
        if (rows := rows - len(block)) <= 0:
            return


def assign(choice: Choice, columns: list[Column], has_names: bool = True, index: str | None = None) -> Roles:
    """`index` is the column that the file itself marks as naming its rows."""
    names = [column.name for column in columns]
    given = names.index(choice.ids) if choice.ids in names else None
    marks = [at for at, name in enumerate(names) if name == index or INDEX_NAME.fullmatch(name)]
    keys = [at for at, name in enumerate(names) if ID_NAME.fullmatch(name)]
    labels = [at for at, name in enumerate(names) if _LABEL_NAME.fullmatch(name)]
    packed = {name: at for at, name in enumerate(names) if columns[at].holds == "vectors"}
    doubtful: list[int] = []
    if packed and "*" not in (choice.member or ""):
        vectors = [packed[choice.pick(packed, "column of vectors")]]
    else:
        aside = {given, *marks, *keys, *labels}
        numeric = [at for at, column in enumerate(columns) if column.is_numeric and at not in aside]
        vectors, doubtful = _dimensions(choice, names, numeric, has_names)
    if choice.ids is not None:
        if given is None:
            choice.need_file_of_ids()
        return Roles(choice, columns, vectors, given, True, doubtful)
    taken = set(vectors)
    usable = {at for at, one in enumerate(columns) if one.holds in ("integers", "text") and at not in taken}
    plain = [at for at in keys if names[at].lower() in ("id", "ids")]
    usable.update(at for at in plain if columns[at].holds == "decimals")
    texts = [at for at, column in enumerate(columns) if column.holds == "text"]
    own = [at for at in marks if not INDEX_NAME.fullmatch(names[at]) or columns[at].holds == "text"]
    for group in (plain, own, keys, texts, marks):
        if len(found := usable.intersection(group)) == 1:
            return Roles(choice, columns, vectors, found.pop(), group is plain, doubtful)
        if found and group is keys and choice.query_width is None:
            raise InputError(
                f"{choice.name} has more than one column of ids. Pick one with --ids (ids= in Python):"
                + listing(names[at] for at in sorted(found))
            )
    return Roles(choice, columns, vectors, None, True, doubtful)


def stems_of(names: list[str]) -> list[str | None]:
    """What stands before each name's number, or None if it ends in none."""
    return [match and match[1] for match in map(_NUMBERED.fullmatch, names)]


def _dimensions(
    choice: Choice, names: list[str], numeric: list[int], has_names: bool
) -> tuple[list[int], list[int]]:
    """The columns that are dimensions, and the places among them that are in doubt."""
    if not numeric:
        raise InputError(
            f"{choice.name} has no column of vectors, and none of numbers. It has:{listing(names)}"
        )
    if choice.member is not None:
        if picked := [at for at in numeric if fnmatchcase(names[at], choice.member)]:
            return picked, []
        raise MissingFileError(
            f"{choice.name} has no column of numbers named {choice.member!r}. A * stands for any part of these:"
            + listing(names[at] for at in numeric)
        )
    numbered = [match for at in numeric if (match := _NUMBERED.fullmatch(names[at]))]
    for before, after in pairwise(numbered):
        if before[1] == after[1] and int(before[2]) > int(after[2]):
            raise InputError(
                f"{choice.name}: the column {after[0]!r} stands after {before[0]!r}. Put the dimensions in order, "
                f"or read '{choice.name}/{after[1]}*' to take them as they stand."
            )
    if len(numeric) == choice.query_width:
        return numeric, []
    if not has_names:  # Text between numbers is a faulty number.
        between = [at for at in range(numeric[0], numeric[-1] + 1) if names[at] != choice.ids]
        return between, [0, len(between) - 1]
    stems = stems_of(names)
    stem, count = Counter(stems[at] for at in numeric).most_common(1)[0]
    if stem is None or count < 2:
        return numeric, list(range(len(numeric)))
    for at in numeric:
        if stems[at] != stem:
            raise _ambiguous(choice, names[at], "is named unlike the others", stem or "[0-9]")
    return [at for at, name in enumerate(names) if stems[at] == stem and name != choice.ids], []


def _ambiguous(choice: Choice, column: str, why: str, stem: str | None = None) -> InputError:
    others = "remove it" if stem is None else f"read '{choice.name}/{stem}*'"
    return InputError(
        f"{choice.name}: the column {column!r} {why}, so it may be no dimension. If it holds the ids, say "
        f"--ids {column} (ids={column!r} in Python). If it is a dimension, read '{choice.name}/*'. "
        f"If it is neither, {others}."
    )
