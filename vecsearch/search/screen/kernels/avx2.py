"""AVX2: bytes are multiplied into 16 bits, and those are widened to 32."""

from typing import Any

from vecsearch.search.screen.kernels.kernel import Kernel


class Avx2(Kernel):
    name, ns_a_multiply = "avx2", 1 / 200
    needs = frozenset({"+avx2", "+fma"})

    def dot(self, product: Any, sums: Any, pairs: list[tuple[Any, Any]]) -> Any:
        # Four products of seven-bit codes fit 16 bits, so two pairs share one widening step.
        first, *rest = (product.call("llvm.x86.avx2.pmadd.ub.sw", 16, *pair) for pair in pairs)
        shorts = product.builder.add(first, rest[0]) if rest else first
        ones = shorts.type([1] * shorts.type.count)
        return product.builder.add(sums, product.call("llvm.x86.avx2.pmadd.wd", 32, shorts, ones))


KERNEL = Avx2()
