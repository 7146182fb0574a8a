"""The integer matrix products at the heart of the scan, written once over one instruction, `dot`.

These functions run while Numba compiles: their Python loops unroll into straight machine code, with
every sum in a register.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from vecsearch.runtime.lanes import I32, broadcast, call_llvm, pointer_to, primitive
from vecsearch.search.screen.codes import BLOCK, GROUP, STRIP
from vecsearch.search.screen.instructions import instruction_path

I8, I16, I64 = ir.IntType(8), ir.IntType(16), ir.IntType(64)
LINE = 4 * STRIP

WIDE = instruction_path() == "avx512"
FINE_QUERIES, FINE_ROWS = (8, 32) if WIDE else (4, 16)
"""The sums that fit in registers. `multiply_fine` takes this many queries and rows."""
COARSE_ROWS = 64 if WIDE else 32

_ROWS = 16 if WIDE else 8
_INTS, _BYTES = ir.VectorType(I32, _ROWS), ir.VectorType(I8, 4 * _ROWS)
_SHORTS, _FLOATS = ir.VectorType(I16, 2 * _ROWS), ir.VectorType(ir.FloatType(), _ROWS)


def _dot(builder: Any, sums: Any, *pairs: tuple[Any, Any]) -> Any:
    """Add to each 32-bit sum the products of its four (unsigned, signed) bytes, for one or two pairs of vectors."""
    if WIDE:
        for unsigned, signed in pairs:
            sums = call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", _INTS, sums, unsigned, signed)
        return sums
    # Four products of seven-bit codes fit 16 bits, so two pairs share one widening step.
    first, *rest = (call_llvm(builder, "llvm.x86.avx2.pmadd.ub.sw", _SHORTS, *pair) for pair in pairs)
    shorts = builder.add(first, rest[0]) if rest else first
    return builder.add(
        sums, call_llvm(builder, "llvm.x86.avx2.pmadd.wd", _INTS, shorts, _SHORTS([1] * 2 * _ROWS))
    )


class _Product:
    """The running sums of `queries` x `rows`, and the places of their operands."""

    def __init__(self, builder: Any, queries: int, rows: int, codes: Any, lines: Any, words: Any) -> None:
        """`codes` points at the first strip, which is `lines` cache lines long. `words` points at the first query's."""
        self.builder, self.codes, self.lines, self.words = builder, codes, lines, words
        self.queries, self.starts = range(queries), range(0, rows, _ROWS)
        self.sums = {(q, r): cgutils.alloca_once(builder, _INTS) for q in self.queries for r in self.starts}

    def place(self, step: Any, stride: int, offset: int) -> Any:
        return self.builder.add(self.builder.mul(step, I64(stride)), I64(offset))

    def rows(self, line: Any) -> dict[int, Any]:
        """Four dimensions of every row."""
        builder, vectors = self.builder, {}
        for start in self.starts:
            strip, row = divmod(start, STRIP)
            place = self.place(builder.add(line, builder.mul(self.lines, I64(strip))), LINE, 4 * row)
            vectors[start] = builder.load(pointer_to(builder, self.codes, place, _BYTES), align=1)
        return vectors

    def query(self, word: Any, number: int) -> Any:
        """Four dimensions of one query, repeated for every row."""
        value = self.builder.load(self.builder.gep(self.words, [self.place(word, GROUP, number)]))
        return self.builder.bitcast(broadcast(self.builder, value, _ROWS), _BYTES)

    def add(self, query: int, start: int, *pairs: tuple[Any, Any]) -> None:
        slot = self.sums[query, start]
        self.builder.store(_dot(self.builder, self.builder.load(slot), *pairs), slot)

    def multiply(self, *lines: Any) -> None:
        """Add the plain products of four dimensions for each of `lines`."""
        rows = [self.rows(line) for line in lines]
        for number in self.queries:
            queries = [self.query(line, number) for line in lines]
            for start in self.starts:
                self.add(
                    number, start, *((row[start], query) for row, query in zip(rows, queries, strict=True))
                )

    def multiply_paired(self, line: Any, following: Any) -> None:
        """Winograd's inner product: (x0 + q1)(x1 + q0) holds x0 q0 + x1 q1, for a single multiplication."""
        add, first, second = self.builder.add, self.rows(line), self.rows(following)
        for number in self.queries:
            early, late = self.query(line, number), self.query(following, number)
            for start in self.starts:
                self.add(number, start, (add(first[start], late), add(second[start], early)))

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int) -> Iterator[list[Any]]:
        """Yields `step` consecutive line numbers each time round."""
        with cgutils.for_range_slice(self.builder, start, stop, I64(step)) as (line, _):
            yield [self.builder.add(line, I64(i)) for i in range(step)]

    def prefetch(self, place: Any) -> None:
        address = self.builder.gep(self.codes, [place])
        call_llvm(self.builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    def by_row(self, data: Any, kind: Any) -> dict[int, Any]:
        return {
            r: self.builder.load(pointer_to(self.builder, data, I64(r), kind), align=4) for r in self.starts
        }

    def by_query(self, data: Any, query: int) -> Any:
        return broadcast(self.builder, self.builder.load(self.builder.gep(data, [I64(query)])), _ROWS)

    def begin(self, excess: Any, row_excess: Any = None) -> None:
        """Start each sum below zero, by what the way of multiplying will add to the true product."""
        by_row = (
            dict.fromkeys(self.starts, _INTS(None)) if row_excess is None else self.by_row(row_excess, _INTS)
        )
        for (query, start), slot in self.sums.items():
            self.builder.store(
                self.builder.sub(self.builder.neg(by_row[start]), self.by_query(excess, query)), slot
            )

    def write(self, scales: Any, row_scales: Any, table: Any) -> None:
        """table[query, row] = sum x row_scales[row] x scales[query]"""
        builder, by_row = self.builder, self.by_row(row_scales, _FLOATS)
        by_query = [self.by_query(scales, query) for query in self.queries]
        for (query, start), slot in self.sums.items():
            value = builder.fmul(
                builder.fmul(builder.sitofp(builder.load(slot), _FLOATS), by_row[start]), by_query[query]
            )
            builder.store(value, pointer_to(builder, table, I64(query * BLOCK + start), _FLOATS), align=4)


@primitive(types.void, *[Any] * 7, types.intp, types.intp, types.intp, types.intp)
def multiply_fine(
    builder: Any,
    codes: Any,
    row_scales: Any,
    row_excess: Any,
    words: Any,
    scales: Any,
    excess: Any,
    table: Any,
    lines: Any,
    steps: Any,
    ahead: Any,
    pace: Any,
) -> None:
    """Estimate the cosines of FINE_QUERIES x FINE_ROWS from seven-bit codes, into a table BLOCK wide.

    The first `steps` runs of twelve dimensions are taken as one paired and one plain multiplication, which
    keeps both the multipliers and the adders busy. Meanwhile the codes `ahead` bytes on are prefetched,
    `pace` bytes for each line.
    """
    product = _Product(builder, FINE_QUERIES, FINE_ROWS, codes, lines, words)
    product.begin(excess, row_excess)

    def prefetch(line: Any) -> None:
        product.prefetch(builder.add(ahead, builder.mul(line, pace)))

    paired = builder.mul(steps, I64(3))
    if WIDE:
        with product.loop(I64(0), paired, 3) as (first, second, third):
            prefetch(first)
            product.multiply_paired(first, second)
            prefetch(second)
            product.multiply(third)
            prefetch(third)
    even = builder.sub(lines, builder.and_(builder.sub(lines, paired), I64(1)))
    with product.loop(paired, even, 2) as two:
        prefetch(two[0])
        product.multiply(*two)
        prefetch(two[1])
    with product.loop(even, lines, 1) as last:
        product.multiply(*last)
    product.write(scales, row_scales, table)


@primitive(types.void, *[Any] * 6, types.intp, types.intp)
def multiply_coarse(
    builder: Any,
    codes: Any,
    row_scales: Any,
    words: Any,
    scales: Any,
    excess: Any,
    table: Any,
    lines: Any,
    ahead: Any,
) -> None:
    """The same for one query and COARSE_ROWS rows of four-bit codes: eight dimensions a line, n for 2n - 15."""
    product = _Product(builder, 1, COARSE_ROWS, codes, lines, words)
    product.begin(excess)
    one, three, doubled = (_BYTES([value] * 4 * _ROWS) for value in (1, 3, 30))
    with product.loop(I64(0), lines, 1) as (line,):
        for strip in range(COARSE_ROWS // STRIP):
            product.prefetch(
                builder.add(ahead, product.place(builder.add(line, builder.mul(lines, I64(strip))), LINE, 0))
            )
        low, high = (product.query(product.place(line, 2, i), 0) for i in (0, 1))
        for start, both in product.rows(line).items():
            lower, upper = (
                builder.and_(half, doubled) for half in (builder.shl(both, one), builder.lshr(both, three))
            )
            product.add(0, start, (lower, low), (upper, high))
    product.write(scales, row_scales, table)
