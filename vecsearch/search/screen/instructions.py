"""Which vector instructions the scan uses in this process."""

import os
from functools import cache

from vecsearch.errors import one_of

_NEEDS = {
    "avx512": {"+avx512f", "+avx512bw", "+avx512vnni"},
    "avx2": {"+avx2", "+fma"},
    "blas": set(),
}


def _features() -> set[str]:
    from numba.core.registry import cpu_target

    return set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))


@cache
def instruction_path() -> str:
    """The best of avx512, avx2 and blas that Numba's target has, and no better than VECSEARCH_INSTRUCTIONS."""
    paths = list(_NEEDS)
    best = one_of("VECSEARCH_INSTRUCTIONS", os.environ.get("VECSEARCH_INSTRUCTIONS") or paths[0], paths)
    return next(path for path in paths[paths.index(best) :] if _NEEDS[path] <= _features())


@cache
def has_spare_adders() -> bool:
    """Whether vector additions run beside full-rate byte products, as on AMD's processors. Only they have SSE4a."""
    return "+sse4a" in _features()
