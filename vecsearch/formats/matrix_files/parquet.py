"""Parquet, with a column of lists or a column for each dimension: one file, or a folder of parts."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vecsearch.errors import InputError, MissingPackageError, VecsearchError
from vecsearch.formats.assembly import check_shape
from vecsearch.formats.matrix_files.choice import Array, Choice, MatrixFile
from vecsearch.formats.matrix_files.columns import Column, Roles, assign
from vecsearch.store.ids import IDS_AT_ONCE, in_runs

_BATCH_ROWS = 2048
_BUFFER_BYTES = 2**20
_NO_NAME = "__index_level_0__"


def parts_in(folder: str) -> list[str]:
    """In the order of the numbers in their names. None unless the folder has nothing else, but for writers' notes.

    Folders inside stand for columns, or list the parts that no longer count.
    """
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
        paths = [entry.path for entry in entries if entry.is_dir() or not entry.name.startswith("_")]
    except (OSError, ValueError):
        return []
    if not all(path.endswith(".parquet") and os.path.isfile(path) for path in paths):  # noqa: PTH113
        return []
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda number: number[0].zfill(20), path), path))


def parts_with_column(path: str) -> list[str]:
    """The parts, if this is a path such as "parts/embedding". A name with a dot is rather that of a missing file."""
    folder, column = os.path.split(path)
    return [] if "." in column or os.path.exists(path) else parts_in(folder)  # noqa: PTH110


class Part(NamedTuple):
    path: str
    rows: int
    columns: list[Column]
    marked: str | None
    counted: range | None
    """pandas' index: its name, and its values if it has no column."""


def _opened(path: str) -> Any:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise MissingPackageError("Reading Parquet", "parquet") from None
    return ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _part(choice: Choice, path: str) -> Part:
    try:
        with _opened(path) as file:
            schema, rows = file.schema_arrow, file.metadata.num_rows
    except VecsearchError:
        raise
    except (OSError, ValueError) as error:
        raise replace(choice, name=choice.name if path == choice.path else path).damaged(error) from None
    index, counted = _pandas_index(schema, rows)
    columns = [_column(field) for field in schema]
    if index is not None and counted is not None:
        columns.append(Column(index, "integers"))
    return Part(path, rows, columns, index, counted)


def _batches(parts: list[Part], size: int, names: list[str]) -> Iterator[Any]:
    for part in parts:
        with _opened(part.path) as file:
            yield from file.iter_batches(size, columns=names)


def read(choice: Choice) -> MatrixFile:
    parts = [_part(choice, path) for path in parts_in(choice.path) or [choice.path]]
    first, *others = parts = [part for part in parts if part.rows] or parts[:1]
    for part in others:
        if part.columns != first.columns:
            raise InputError(
                f"{part.path} has other columns than {first.path}, so they are no parts of one table"
            )
    if others and first.marked == _NO_NAME and all(part.counted == range(part.rows) for part in parts):
        first = first._replace(columns=first.columns[:-1])  # Each part only counts its own rows.
    roles, rows = assign(choice, first.columns, index=first.marked), sum(part.rows for part in parts)
    matrix = roles.gather(_blocks(parts, rows, roles), rows)
    for part in parts:
        if part.counted is not None and roles.ids == len(part.columns) - 1:
            for run in in_runs(part.counted):
                roles.seen_ids.add(np.arange(run.start, run.stop, run.step))
        elif roles.ids is not None:
            _note_ids(part, roles, roles.columns[roles.ids])
    return roles.finish(matrix, roles.seen_ids)


def _blocks(parts: list[Part], rows: int, roles: Roles) -> Iterator[Array]:
    choice, done, width = roles.choice, 0, 0
    names = [roles.columns[at].name for at in roles.vectors]
    for batch in _batches(parts, _BATCH_ROWS, names):
        for name, column in zip(names, batch.columns, strict=True):
            _refuse_nulls(choice, name, column, done)
        if roles.is_packed:
            block = _unpacked(choice, names[0], batch[0], done, width)
        else:
            block = np.array([_numbers(column) for column in batch.columns]).T
        check_shape(choice.name, rows, width := block.shape[1])
        yield block
        done += len(block)
        if choice.progress is not None:
            choice.progress(done, rows)
    if done != rows:
        raise choice.damaged(f"it has {done:,} rows of the {rows:,} expected")


def _note_ids(part: Part, roles: Roles, column: Column) -> None:
    for batch in _batches([part], IDS_AT_ONCE, [column.name]):
        if roles.ids_are_sure:
            _refuse_nulls(roles.choice, column.name, batch[0], len(roles.seen_ids))
        if batch[0].null_count:
            roles.has_gaps = True
        elif column.is_numeric:
            roles.seen_ids.add(_numbers(batch[0]))
        elif column.holds == "text":
            roles.note_texts(batch[0].to_pylist())
        else:
            raise InputError(f"{roles.choice.name}: ids must be integers or strings, not {batch[0].type}")


def _pandas_index(schema: Any, rows: int) -> tuple[str | None, range | None]:
    """Its name. Evenly spaced integers get no column, but a note of their range, so those are returned too."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, str):
            if index in schema.names:
                return index, None
        elif len(range(*(bounds := (index["start"], index["stop"], index["step"])))) == rows:
            name = str(index["name"] or _NO_NAME)
            return name, None if name in schema.names else range(*bounds)
    return None, None


def _column(field: Any) -> Column:
    from pyarrow import types

    kind = (
        field.type.value_type
        if types.is_dictionary(field.type)
        else getattr(field.type, "storage_type", field.type)
    )
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        is_real = types.is_floating(kind.value_type) or types.is_integer(kind.value_type)
        return Column(field.name, "vectors" if is_real else "other")
    if types.is_floating(kind) or types.is_integer(kind):
        return Column(field.name, "decimals" if types.is_floating(kind) else "integers")
    return Column(field.name, "text" if "string" in str(kind) and not types.is_nested(kind) else "other")


def _numbers(column: Any) -> Array:
    """A view of a column without nulls. Its own `to_numpy` imports pandas."""
    return np.from_dlpack(column)


def _refuse_nulls(choice: Choice, name: str, column: Any, first: int, width: int = 1) -> None:
    if column.null_count:
        row = first + column.is_null().to_pylist().index(True) // width
        raise InputError(f"{choice.name}, row {row}: the column {name!r} has a null. Drop or fill such rows.")


def _unpacked(choice: Choice, name: str, column: Any, first: int, width: int) -> Array:
    column = getattr(column, "storage", column)
    has_offsets = hasattr(column, "offsets")
    sizes = np.diff(_numbers(column.offsets)) if has_offsets else np.full(len(column), column.type.list_size)
    width = width or int(sizes[0])
    for row in np.flatnonzero(sizes != width)[:1]:
        raise InputError(f"{choice.name}, row {first + row}: {sizes[row]:,} numbers, but row 0 has {width:,}")
    _refuse_nulls(choice, name, numbers := column.flatten(), first, width)
    return _numbers(numbers).reshape(len(column), width)
