"""What an instruction set tells the scan: its tile, its one instruction, its codes and its cost."""

from collections.abc import Set
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats

STRIP = 16
"""Rows whose codes are interleaved, four dimensions at a time, in one cache line."""
BLOCK = 256
"""Rows that the scan takes at a time. Codes are padded to whole blocks."""
GROUP = 8
"""Queries that the scan multiplies at a time. Their codes are padded to whole groups."""

FINE, COARSE = 7, 4
"""Bits a number. Seven leave room to add two codes in a byte. Four halve the memory that a query reads."""

Int32s = npt.NDArray[np.int32]


class Kernel:
    """Methods that take a `products.Product` emit machine code with it, while Numba compiles."""

    name: str
    needs: Set[str]
    """LLVM's names for the processor's features."""
    ns_a_multiply: float
    multiplies = True
    """Whether the scan fills its own table from codes. If not, BLAS fills it from the floats."""
    register_rows = 8
    """The 32-bit sums in one register."""
    fine_queries, fine_rows, coarse_rows = 4, 16, 32
    """The tiles whose sums fit in the registers."""
    has_row_excess = False

    def tags(self, bits: int) -> tuple[str, ...]:
        """The layouts of codes that it can read. It writes the first."""
        return ("codes7.plain", "codes7.1") if bits == FINE else ("codes4.1",)

    def bytes_a_number(self, bits: int) -> float:
        return 4 if not self.multiplies else 1 if bits == FINE else 0.5

    def dot(self, product: Any, sums: Any, pairs: list[tuple[Any, Any]]) -> Any:
        """Add to each 32-bit sum the products of its four (unsigned, signed) bytes, for one or two pairs of vectors."""
        raise NotImplementedError

    def lead(self, product: Any) -> Any:
        """Multiply some first lines of fine codes in a way of its own. Returns how many."""
        return product.number(0)

    def row_excess(self, integers: Floats) -> Int32s | int:
        """Each row's share of what `lead` adds to a product."""
        return 0

    def shape_queries(self, integers: Floats) -> Int32s | int:
        """Change queries' codes in place for `lead`, and return their share of what it adds to a product."""
        return 0
