"""Any other processor: no codes. BLAS fills the table, and the scan only combines analogies from it."""

from vecsearch.search.screen.kernels.kernel import Kernel


class Blas(Kernel):
    name, ns_a_multiply, multiplies = "blas", 1 / 90, False
    needs = frozenset[str]()


KERNEL = Blas()
