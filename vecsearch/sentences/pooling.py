"""The kernel that every weighting shares: weighted sums of a table's rows."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from vecsearch.arrays import Floats, Ints
from vecsearch.jit import kernel
from vecsearch.sentences.word_table import Ids
from vecsearch.store import aligned_empty

LANES = 64
"""The columns that are summed at once, in registers. LLVM cuts them into the processor's own vectors."""
_RUN = 256
"""Terms are summed in runs, which keeps a long document's rows in cache and its rounding error small."""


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
) -> None:
    """`out[i]` = the sum of `weights[t] * table[rows[t]]` for `t` from `offsets[i]` to `offsets[i + 1]`.

    `mean` divides by the number of terms. With `maximum`, the second half of `out[i]` gets the terms'
    greatest value in each column. No terms give zeros. Each line's bits depend on its own terms alone.
    """
    _pool(table, rows, weights, offsets, mean, maximum, empty_table(2, table.shape[1]), out)


def multiply(vectors: Floats, table: Floats) -> Floats:
    """`vectors @ table` for a square matrix. Unlike BLAS, it gives a row the same bits in any batch."""
    count, dimensions = vectors.shape
    out = np.empty((count, dimensions), np.float32)
    rows = np.tile(np.arange(dimensions, dtype=np.int32), count)
    pool(table, rows, vectors.ravel(), np.arange(count + 1) * dimensions, out, mean=False)
    return out


def _reduction(maximum: bool) -> Any:
    """An intrinsic that folds terms `start` to `stop`, `LANES` columns wide, into `totals[column:]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table, rows, weights, totals = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], arguments[:4], strict=True)
        )
        start, stop, column, fresh = arguments[4:]
        lanes, index = ir.VectorType(ir.FloatType(), LANES), ir.IntType(64)
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        neutral = ir.Constant(lanes, [-np.inf if maximum else 0.0] * LANES)

        def at(array: Any, place: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [place]), lanes.as_pointer())

        def combine(first: Any, second: Any) -> Any:
            if maximum:
                return builder.select(builder.fcmp_ordered(">", first, second), first, second)
            return builder.fadd(first, second, flags=["contract"])

        total = cgutils.alloca_once_value(builder, neutral)
        width = builder.extract_value(table.shape, 1)
        with cgutils.for_range(builder, stop, start) as loop:
            row = builder.sext(builder.load(builder.gep(rows.data, [loop.index])), index)
            weight = builder.load(builder.gep(weights.data, [loop.index]))
            spread = builder.insert_element(ir.Constant(lanes, None), weight, index(0))
            spread = builder.shuffle_vector(spread, spread, everywhere)
            values = builder.load(at(table, builder.add(builder.mul(row, width), column)), align=4)
            term = builder.fmul(spread, values, flags=["contract"])
            builder.store(combine(term, builder.load(total)), total)
        with builder.if_then(builder.not_(fresh), likely=False):
            builder.store(combine(builder.load(at(totals, column), align=4), builder.load(total)), total)
        builder.store(builder.load(total), at(totals, column), align=4)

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
        whole = types.int64
        return types.void(table, rows, weights, totals, whole, whole, whole, types.boolean), generate

    return intrinsic(reduce)


_add_terms = _reduction(maximum=False)
_maximize_terms = _reduction(maximum=True)


@kernel
def _pool(
    table: Floats,
    rows: Ids,
    weights: Floats,
    offsets: Ints,
    mean: bool,
    maximum: bool,
    totals: Floats,
    out: Floats,
) -> None:
    dimensions = out.shape[1] // 2 if maximum else out.shape[1]
    sums, peaks = totals[0], totals[1]
    for line in range(len(out)):
        first, last = offsets[line], offsets[line + 1]
        if first == last:
            for column in range(out.shape[1]):
                out[line, column] = 0
            continue
        for start in range(first, last, _RUN):
            stop = min(start + _RUN, last)
            for column in range(0, dimensions, LANES):
                _add_terms(table, rows, weights, sums, start, stop, column, start == first)
                if maximum:
                    _maximize_terms(table, rows, weights, peaks, start, stop, column, start == first)
        scale = np.float32(1 / (last - first) if mean else 1)
        for column in range(dimensions):
            out[line, column] = sums[column] * scale
        if maximum:
            for column in range(dimensions):
                out[line, np.uint64(dimensions + column)] = peaks[column]
