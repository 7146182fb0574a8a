"""AVX-512 on AMD, where vector additions run beside full-rate byte products. Only its processors have SSE4a.

By Winograd's inner product, (x0 + q1)(x1 + q0) holds x0 q0 + x1 q1, for a single multiplication. Of each twelve
dimensions, eight are paired so and four are multiplied plainly, which keeps both the adders and the multipliers busy.
"""

from typing import Any

import numpy as np

from vecsearch.runtime.arrays import Floats
from vecsearch.search.screen.kernels.avx512 import Avx512
from vecsearch.search.screen.kernels.kernel import FINE, Int32s

_SHIFTS = np.repeat(np.array([-64, 64, 0], np.float32), 4)
"""What makes one of a paired multiplication's two sums an unsigned byte, and the other a signed one."""
_STEPS_EXACT_IN_FLOAT32 = 1000


class Paired(Avx512):
    ns_a_multiply, needs, has_row_excess = 1 / 500, Avx512.needs | {"+sse4a"}, True

    def tags(self, bits: int) -> tuple[str, ...]:
        return ("codes7.1",) if bits == FINE else super().tags(bits)

    def lead(self, product: Any) -> Any:
        builder, three = product.builder, product.number(3)
        lines = builder.mul(builder.udiv(product.lines, three), three)
        with product.loop(product.number(0), lines, 3) as (first, second, third):
            product.prefetch_for(first)
            early_rows, late_rows = product.rows(first), product.rows(second)
            for query in product.queries:
                early, late = product.query(first, query), product.query(second, query)
                for start in product.starts:
                    sums = builder.add(early_rows[start], late), builder.add(late_rows[start], early)
                    product.add(query, start, sums)
            product.prefetch_for(second)
            product.multiply(third)
            product.prefetch_for(third)
        return lines

    def row_excess(self, integers: Floats) -> Int32s:
        _, second, cross = _sums(integers)
        return cross + 128 * second

    def shape_queries(self, integers: Floats) -> Int32s:
        first, second, cross = _sums(integers)
        steps = integers.shape[1] // 12
        integers[:, : steps * 12].reshape(len(integers), steps, 12)[:] += _SHIFTS
        return cross + 64 * (first - second)


def _sums(integers: Floats) -> list[Int32s]:
    """Over all runs of twelve dimensions: the sums of the first four, the second four, and their products."""
    steps = integers.shape[1] // 12
    runs = integers.view(np.complex128)[:, : steps * 3]  # Four dimensions are copied as one item.
    exact = np.float32 if steps <= _STEPS_EXACT_IN_FLOAT32 else np.float64
    first, second = (runs[:, i::3].copy().view(np.float32).astype(exact, copy=False) for i in (0, 1))
    ones = np.ones(steps * 4, exact)
    return [np.vecdot(a, b).astype(np.int32) for a, b in ((first, ones), (second, ones), (first, second))]


KERNEL = Paired()
