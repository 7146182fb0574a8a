"""JSON lines: an object a line, with the vector as a list. The first object's keys are the columns."""

import json
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np

from vecsearch.errors import InputError
from vecsearch.formats.assembly import block_rows
from vecsearch.formats.matrix_files.choice import Array, Choice, MatrixFile
from vecsearch.formats.matrix_files.columns import Column, Roles, assign
from vecsearch.formats.matrix_files.delimited import lines_of
from vecsearch.text.lines import SAVE_AS_UTF8, text_pieces

Record: TypeAlias = tuple[str, dict[str, Any]]
"""A line's place for messages, and its object."""

_FIRST_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{[^\r\n]*")
_HOLDS: dict[type, Any] = {int: "integers", float: "decimals", str: "text"}


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and bool(value) and {*map(type, value)} <= {int, float}


def _holds(value: object) -> Any:
    if type(value) is int and not -(2**63) <= value < 2**63:
        return "other"
    return "vectors" if _is_vector(value) else _HOLDS.get(type(value), "other")


def starts_so(head: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        line = _FIRST_OBJECT.match(head)
        return line is not None and any(map(_is_vector, json.loads(line[0]).values()))
    return False


def read(choice: Choice) -> MatrixFile:
    with closing(text_pieces(choice.path, progress=choice.progress, remedy=SAVE_AS_UTF8)) as pieces:
        records = _records(choice.name, lines_of(choice.name, pieces))
        first = next(records)
        roles = assign(choice, [Column(key, _holds(value)) for key, value in first[1].items()])
        if not roles.is_packed:
            raise InputError(f"{choice.name}: in JSON lines, each vector must be one list of numbers")
        width, records = len(first[1][roles.columns[roles.vectors[0]].name]), chain([first], records)
        batches = iter(lambda: list(islice(records, block_rows(width))), [])
        matrix = roles.gather(_block(batch, roles, width) for batch in batches)
    return roles.finish(matrix, roles.seen_ids)


def _records(name: str, lines: Iterator[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = json.loads(line)
            except ValueError as error:
                raise InputError(
                    f"{name}, line {number}: not JSON ({getattr(error, 'msg', error)})"
                ) from None
            yield f"{name}, line {number}", record if isinstance(record, dict) else {}


def _block(batch: list[Record], roles: Roles, width: int) -> Array:
    """The vectors of some lines. Their ids go to `roles`."""
    name = roles.columns[roles.vectors[0]].name
    ids: list[Any] = []
    key = None if roles.ids is None else roles.columns[roles.ids]
    for place, record in batch:
        if not _is_vector(vector := record.get(name)) or len(record[name]) != width:
            raise InputError(
                f"{place}: {name!r} must be {width:,} numbers, as in the first line, not {vector!r:.60}"
            )
        if key is not None:
            if _holds(id := record.get(key.name)) == key.holds in ("integers", "text"):
                ids.append(id)
            elif roles.ids_are_sure:
                raise InputError(
                    f"{place}: ids must be all integers (int64) or all strings, but there is {id!r:.60}"
                )
            else:
                roles.has_gaps = True
    if key is not None and key.holds == "text":
        roles.note_texts(ids)
    else:
        roles.seen_ids.add(np.array(ids, np.int64))
    with np.errstate(over="ignore"):
        block = np.array([record[name] for _, record in batch], np.float32)
    for row in np.flatnonzero(~np.isfinite(block).all(axis=1))[:1]:
        raise InputError(f"{batch[row][0]}: the vector holds NaN or infinity as float32")
    return block
