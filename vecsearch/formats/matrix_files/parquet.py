"""Parquet, with a column of lists or a column for each dimension."""

from typing import Any

import numpy as np

from vecsearch.errors import InputError, MissingPackageError
from vecsearch.formats.assembly import check_shape
from vecsearch.formats.matrix_files.choice import Array, Choice, MatrixFile
from vecsearch.formats.matrix_files.columns import Column, assign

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
        names = [schema.names[at] for at in roles.vectors]
        matrix, done = np.empty((0, 0), np.float32), 0
        for batch in file.iter_batches(_BATCH_ROWS, columns=names):
            for name, column in zip(names, batch.columns, strict=True):
                _refuse_nulls(choice, name, column, done)
            if roles.is_packed:
                block = _unpacked(choice, names[0], batch[0], done, matrix.shape[1])
            else:
                block = np.array([_numbers(column) for column in batch.columns]).T
            if not done:
                check_shape(choice.name, rows, block.shape[1])
                matrix = np.empty((rows, block.shape[1]), np.float32)
            with np.errstate(over="ignore"):
                matrix[done : done + len(block)] = block
            done += len(block)
            if choice.progress is not None:
                choice.progress(done, rows)
        if done != rows:
            raise choice.damaged(f"it has {done:,} rows of the {rows:,} expected")
        if roles.ids is None or roles.ids == len(schema):
            return roles.finish(matrix, None if roles.ids is None else counted)
        name = schema.names[roles.ids]
        ids = file.read([name])[0]
        if roles.ids_are_sure:
            _refuse_nulls(choice, name, ids, 0)
        is_plain = roles.columns[roles.ids].holds == "integers" and not ids.null_count
        return roles.finish(
            matrix, _numbers(ids.combine_chunks()) if is_plain else np.array(ids.to_pylist(), object)
        )


def _pandas_index(schema: Any, rows: int) -> tuple[str | None, Array | None]:
    """Its name. Evenly spaced integers get no column, but a note of their range, so those are returned too."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, str):
            if index in schema.names:
                return index, None
        elif len(range(*(bounds := (index["start"], index["stop"], index["step"])))) == rows:
            return str(index["name"] or "__index_level_0__"), np.arange(*bounds)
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
