"""The kernel that every weighting shares: weighted sums of a table's rows."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from vecsearch.runtime.arrays import Floats, Ints, aligned_empty
from vecsearch.runtime.jit import kernel
from vecsearch.text.word_table import Ids

LANES = 64
"""The columns that are summed at once, in registers. LLVM cuts them into the processor's own vectors."""
RUN = 256
"""Terms are summed in runs, which keeps a long document's rows in cache and its rounding error small."""
_GROUP = 4
_TINY = np.float32(1e-22)
"""The least number that has a square."""
_INDEX = ir.IntType(64)


def empty_table(rows: int, dimensions: int) -> Floats:
    """Room for vectors in the layout that `pool` reads: aligned, and padded to whole steps."""
    width = -(-dimensions // LANES) * LANES
    return aligned_empty(rows * width * 4).view(np.float32).reshape(rows, width)


def as_table(matrix: np.ndarray[Any, Any]) -> Floats:
    table = empty_table(*matrix.shape)
    table[:, : matrix.shape[1]], table[:, matrix.shape[1] :] = matrix, 0
    return table


def pool(
    table: Floats,
    rows: Ids,
    weights: Floats,
    offsets: Ints,
    out: Floats,
    *,
    mean: bool,
    maximum: bool = False,
    by_column: bool = False,
    totals: Floats | None = None,
) -> None:
    """`out[i]` = the sum of `weights[t] * table[rows[t]]` for `t` from `offsets[i]` to `offsets[i + 1]`.

    `mean` divides by the number of terms. With `maximum`, the second half of `out[i]` gets the terms'
    greatest value in each column. `by_column` divides each column by its length over the line's unweighted
    rows. No terms give zeros. Each line's bits depend on its own terms alone.

    A line may come in pieces of whole `RUN`s. Its offsets then lie outside `rows`, and `totals`, three rows
    as wide as the table, carries it from call to call.
    """
    totals = np.empty((3, table.shape[1]), np.float32) if totals is None else totals
    _pool(table, rows, weights, offsets, mean, maximum, by_column, totals, out)


def multiply(vectors: Floats, table: Floats) -> Floats:
    """`vectors @ table` for a square matrix. Unlike BLAS, it gives a row the same bits in any batch."""
    count, dimensions = vectors.shape
    padded = np.zeros((-(-count // _GROUP) * _GROUP, dimensions), np.float32)
    padded[:count] = vectors
    out = empty_table(len(padded), dimensions)
    _multiply(padded, table, out)
    return out[:count, :dimensions]


class _Lanes:
    """Emits arithmetic on `LANES` floats at once, for an intrinsic whose arrays come first."""

    kind = ir.VectorType(ir.FloatType(), LANES)

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def variable(self, value: float) -> Any:
        return cgutils.alloca_once_value(self.builder, ir.Constant(self.kind, [value] * LANES))

    def element(self, array: Any, column: Any, row: Any = None) -> Any:
        if row is not None:
            column = self.builder.add(
                self.builder.mul(row, self.builder.extract_value(array.shape, 1)), column
            )
        return self.builder.gep(array.data, [column])

    def load(self, element: Any) -> Any:
        return self.builder.load(self.builder.bitcast(element, self.kind.as_pointer()), align=4)

    def store(self, variable: Any, element: Any) -> None:
        self.builder.store(
            self.builder.load(variable), self.builder.bitcast(element, self.kind.as_pointer()), 4
        )

    def times(self, element: Any, values: Any) -> Any:
        builder, undefined = self.builder, ir.Constant(self.kind, None)
        first = builder.insert_element(undefined, builder.load(element), _INDEX(0))
        spread = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))
        return builder.fmul(spread, values, flags=["contract"])

    def fold(self, variable: Any, values: Any, maximum: bool = False) -> None:
        builder, old = self.builder, self.builder.load(variable)
        if maximum:
            builder.store(builder.select(builder.fcmp_ordered(">", values, old), values, old), variable)
        else:
            builder.store(builder.fadd(values, old, flags=["contract"]), variable)


def _reduction(maximum: bool = False, squares: bool = False) -> Any:
    """An intrinsic that folds terms `start` to `stop` into `totals[column:]`, which starts anew if `fresh`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _Lanes(context, builder, signature, arguments)
        table, rows, weights, totals, start, stop, column, fresh = lanes.arguments
        total = lanes.variable(-np.inf if maximum else 0.0)
        with cgutils.for_range(builder, stop, start) as loop:
            row = builder.sext(builder.load(lanes.element(rows, loop.index)), _INDEX)
            values = lanes.load(lanes.element(table, column, row))
            if squares:
                lanes.fold(total, builder.fmul(values, values))
            else:
                lanes.fold(total, lanes.times(lanes.element(weights, loop.index), values), maximum)
        with builder.if_then(builder.not_(fresh), likely=False):
            lanes.fold(total, lanes.load(lanes.element(totals, column)), maximum)
        lanes.store(total, lanes.element(totals, column))

    def reduce(
        _: Any,
        table: Any,
        rows: Any,
        weights: Any,
        totals: Any,
        start: Any,
        stop: Any,
        column: Any,
        fresh: Any,
    ) -> Any:
        return types.void(table, rows, weights, totals, *[types.int64] * 3, types.boolean), generate

    return intrinsic(reduce)


_add_terms = _reduction()
_add_squares = _reduction(squares=True)
_maximize_terms = _reduction(maximum=True)


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_group(_: Any, vectors: Any, table: Any, out: Any, first: Any, column: Any) -> Any:
    """One step of `out`'s columns for `_GROUP` rows, which share each load from `table`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _Lanes(context, builder, signature, arguments)
        vectors, table, out, first, column = lanes.arguments
        totals = [(builder.add(first, _INDEX(row)), lanes.variable(0.0)) for row in range(_GROUP)]
        with cgutils.for_range(builder, builder.extract_value(vectors.shape, 1)) as loop:
            values = lanes.load(lanes.element(table, column, loop.index))
            for row, total in totals:
                lanes.fold(total, lanes.times(lanes.element(vectors, loop.index, row), values))
        for row, total in totals:
            lanes.store(total, lanes.element(out, column, row))

    return types.void(vectors, table, out, types.int64, types.int64), generate


@kernel
def _multiply(vectors: Floats, table: Floats, out: Floats) -> None:
    for column in range(0, out.shape[1], LANES):
        for first in range(0, len(out), _GROUP):
            _multiply_group(vectors, table, out, first, column)


@kernel
def _pool(
    table: Floats,
    rows: Ids,
    weights: Floats,
    offsets: Ints,
    mean: bool,
    maximum: bool,
    by_column: bool,
    totals: Floats,
    out: Floats,
) -> None:
    dimensions = out.shape[1] // 2 if maximum else out.shape[1]
    sums, peaks, squares = totals[0], totals[1], totals[2]
    for line in range(len(out)):
        first, last = offsets[line], offsets[line + 1]
        if first == last:
            for column in range(out.shape[1]):
                out[line, column] = 0
            continue
        for start in range(max(first, 0), min(last, len(rows)), RUN):
            stop = min(start + RUN, last)
            for column in range(0, dimensions, LANES):
                _add_terms(table, rows, weights, sums, start, stop, column, start == first)
                if maximum:
                    _maximize_terms(table, rows, weights, peaks, start, stop, column, start == first)
                if by_column:
                    _add_squares(table, rows, weights, squares, start, stop, column, start == first)
        scale = np.float32(1 / (last - first) if mean else 1)
        for column in range(dimensions):
            out[line, column] = sums[column] * scale
        if maximum:
            for column in range(dimensions):
                out[line, np.uint64(dimensions + column)] = peaks[column]
        if by_column:
            for start in range(0, out.shape[1], dimensions):
                part = out[line, start : start + dimensions]
                for column in range(dimensions):
                    part[column] /= max(np.sqrt(squares[column]), _TINY)
