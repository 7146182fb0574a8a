"""The integer matrix products at the heart of the scan, written once over a kernel's one instruction, `dot`.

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
from vecsearch.search.screen.kernels import active_kernel
from vecsearch.search.screen.kernels.kernel import BLOCK, GROUP, STRIP

KERNEL = active_kernel()
LINE = 4 * STRIP
"""The bytes of a cache line, which holds four dimensions of a strip."""

_I64, _ROWS = ir.IntType(64), KERNEL.register_rows
_INTS, _BYTES = ir.VectorType(I32, _ROWS), ir.VectorType(ir.IntType(8), 4 * _ROWS)
_FLOATS = ir.VectorType(ir.FloatType(), _ROWS)


class Product:
    """The running sums of a tile of queries x rows, and the places of their operands."""

    number = _I64

    def __init__(self, builder: Any, tile: tuple[int, int], rows: Any, queries: Any, walk: Any) -> None:
        """`rows` points at (codes, scales, excess, biases), and `queries` at (codes, scales, excess).

        `walk` is the cache lines in a strip, the bytes ahead at which to prefetch, and the bytes a line to go on by.
        """
        self.builder, self.queries, self.starts = builder, range(tile[0]), range(0, tile[1], _ROWS)
        self.codes, self.row_scales, self.row_excess, self.biases = rows
        self.words, self.query_scales, self.query_excess = queries
        self.lines, self.ahead, self.pace = walk
        self.sums = {(q, r): cgutils.alloca_once(builder, _INTS) for q in self.queries for r in self.starts}

    def call(self, name: str, bits: int, *values: Any) -> Any:
        """An LLVM intrinsic that fills a register with integers of so many bits."""
        return call_llvm(self.builder, name, ir.VectorType(ir.IntType(bits), 32 * _ROWS // bits), *values)

    def place(self, step: Any, stride: int, offset: int) -> Any:
        return self.builder.add(self.builder.mul(step, _I64(stride)), _I64(offset))

    def line_of(self, line: Any, strip: int) -> Any:
        return self.builder.add(line, self.builder.mul(self.lines, _I64(strip)))

    def rows(self, line: Any) -> dict[int, Any]:
        """Four dimensions of every row."""
        places = {r: self.place(self.line_of(line, r // STRIP), LINE, 4 * (r % STRIP)) for r in self.starts}
        return {r: self._load(self.codes, at, _BYTES) for r, at in places.items()}

    def query(self, word: Any, number: int) -> Any:
        """Four dimensions of one query, repeated for every row."""
        value = self.builder.load(self.builder.gep(self.words, [self.place(word, GROUP, number)]))
        return self.builder.bitcast(broadcast(self.builder, value, _ROWS), _BYTES)

    def add(self, query: int, start: int, *pairs: tuple[Any, Any]) -> None:
        slot = self.sums[query, start]
        self.builder.store(KERNEL.dot(self, self.builder.load(slot), list(pairs)), slot)

    def multiply(self, *lines: Any) -> None:
        """Add the plain products of four dimensions for each of `lines`."""
        rows = [self.rows(line) for line in lines]
        for number in self.queries:
            queries = [self.query(line, number) for line in lines]
            for start in self.starts:
                self.add(number, start, *zip([row[start] for row in rows], queries, strict=True))

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int) -> Iterator[list[Any]]:
        """Yields `step` consecutive line numbers each time round."""
        with cgutils.for_range_slice(self.builder, start, stop, _I64(step)) as (line, _):
            yield [self.builder.add(line, _I64(i)) for i in range(step)]

    def prefetch_for(self, line: Any) -> None:
        place = self.builder.add(self.ahead, self.builder.mul(line, self.pace))
        address = self.builder.gep(self.codes, [place])
        call_llvm(self.builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    def _load(self, data: Any, place: Any, kind: Any) -> Any:
        return self.builder.load(pointer_to(self.builder, data, place, kind), align=4)

    def _by_row(self, data: Any, kind: Any) -> dict[int, Any]:
        return {r: self._load(data, _I64(r), kind) for r in self.starts}

    def _by_query(self, data: Any, query: int) -> Any:
        return broadcast(self.builder, self.builder.load(self.builder.gep(data, [_I64(query)])), _ROWS)

    def begin(self, has_row_excess: bool) -> None:
        """Start each sum below zero, by what the way of multiplying will add to the true product."""
        by_row = self._by_row(self.row_excess, _INTS)
        for (query, start), slot in self.sums.items():
            excess = self._by_query(self.query_excess, query)
            own = self.builder.neg(by_row[start]) if has_row_excess else _INTS(None)
            self.builder.store(self.builder.sub(own, excess), slot)

    def write(self, table: Any) -> None:
        """table[query, row] = sum x row_scales[row] x query_scales[query] + biases[row]"""
        builder, fused = self.builder, ("contract",)
        scales, biases = self._by_row(self.row_scales, _FLOATS), self._by_row(self.biases, _FLOATS)
        by_query = [self._by_query(self.query_scales, query) for query in self.queries]
        for (query, start), slot in self.sums.items():
            value = builder.fmul(builder.sitofp(builder.load(slot), _FLOATS), scales[start])
            value = builder.fmul(value, by_query[query], flags=fused)
            value = builder.fadd(value, biases[start], flags=fused)
            builder.store(value, pointer_to(builder, table, _I64(query * BLOCK + start), _FLOATS), align=4)


@primitive(types.void, Any, Any, Any, Any)
def multiply_fine(builder: Any, rows: Any, queries: Any, table: Any, walk: Any) -> None:
    """Estimate the scores of the kernel's fine tile from seven-bit codes, into a table BLOCK wide."""
    product = Product(builder, (KERNEL.fine_queries, KERNEL.fine_rows), rows, queries, walk)
    product.begin(KERNEL.has_row_excess)
    first = KERNEL.lead(product)
    even = builder.sub(product.lines, builder.and_(builder.sub(product.lines, first), _I64(1)))
    with product.loop(first, even, 2) as two:
        product.prefetch_for(two[0])
        product.multiply(*two)
        product.prefetch_for(two[1])
    with product.loop(even, product.lines, 1) as last:
        product.multiply(*last)
    product.write(table)


@primitive(types.void, Any, Any, Any, Any)
def multiply_coarse(builder: Any, rows: Any, queries: Any, table: Any, walk: Any) -> None:
    """The same for one query and four-bit codes: eight dimensions a line, n for 2n - 15."""
    product = Product(builder, (1, KERNEL.coarse_rows), rows, queries, walk)
    product.begin(has_row_excess=False)
    one, three, doubled = (_BYTES([value] * 4 * _ROWS) for value in (1, 3, 30))
    with product.loop(_I64(0), product.lines, 1) as (line,):
        for strip in range(KERNEL.coarse_rows // STRIP):
            product.prefetch_for(product.line_of(line, strip))
        low, high = (product.query(product.place(line, 2, i), 0) for i in (0, 1))
        for start, both in product.rows(line).items():
            lower = builder.and_(builder.shl(both, one), doubled)
            upper = builder.and_(builder.lshr(both, three), doubled)
            product.add(0, start, (lower, low), (upper, high))
    product.write(table)
