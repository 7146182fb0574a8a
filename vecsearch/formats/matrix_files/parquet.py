"""Parquet, with a column of lists or a column for each dimension."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vecsearch.errors import InputError, MissingPackageError
from vecsearch.formats.assembly import check_shape
from vecsearch.formats.matrix_files.choice import Array, Choice, MatrixFile
from vecsearch.formats.matrix_files.columns import Column, Roles, assign
from vecsearch.store.ids import IDS_AT_ONCE, in_runs

_BATCH_ROWS = 2048
_BUFFER_BYTES = 2**20


def read(choice: Choice) -> MatrixFile:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise MissingPackageError("Reading Parquet", "parquet") from None
    with ParquetFile(choice.path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        index, counted = _pandas_index(schema, rows)
        columns = [_column(field) for field in schema]
        if index is not None and index not in schema.names:
            columns.append(Column(index, "integers"))
        roles = assign(choice, columns, index=index)
        matrix = roles.gather(_blocks(file, roles), rows)
        if roles.ids == len(schema):
            for run in in_runs(counted):
                roles.seen_ids.add(np.arange(run.start, run.stop, run.step))
        elif roles.ids is not None:
            _note_ids(file, roles, roles.columns[roles.ids])
        return roles.finish(matrix, roles.seen_ids)


def _blocks(file: Any, roles: Roles) -> Iterator[Array]:
    choice, rows, done, width = roles.choice, file.metadata.num_rows, 0, 0
    names = [roles.columns[at].name for at in roles.vectors]
    for batch in file.iter_batches(_BATCH_ROWS, columns=names):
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


def _note_ids(file: Any, roles: Roles, column: Column) -> None:
    for batch in file.iter_batches(IDS_AT_ONCE, columns=[column.name]):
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
            return str(index["name"] or "__index_level_0__"), range(*bounds)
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
