"""The scan's integer products. Each module here but `kernel` has one `KERNEL`, for one instruction set."""

import os
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from vecsearch.errors import one_of
from vecsearch.search.screen.kernels.kernel import Kernel

_VARIABLE = "VECSEARCH_INSTRUCTIONS"


@cache
def all_kernels() -> list[Kernel]:
    """The fastest first."""
    modules = [
        import_module(f"{__name__}.{one.name}") for one in iter_modules(__path__) if one.name != "kernel"
    ]
    return sorted((module.KERNEL for module in modules), key=lambda kernel: kernel.ns_a_multiply)


@cache
def active_kernel() -> Kernel:
    """The fastest that Numba's target can run, and no better than VECSEARCH_INSTRUCTIONS. This imports Numba."""
    from numba.core.registry import cpu_target

    features = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
    names = [kernel.name for kernel in all_kernels()]
    cap = one_of(_VARIABLE, os.environ.get(_VARIABLE) or names[0], dict.fromkeys(names))
    return next(kernel for kernel in all_kernels()[names.index(cap) :] if kernel.needs <= features)
