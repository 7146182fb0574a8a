"""The BLAS libraries in this process: how many threads they use, and whether they fit the processor."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from numpy._core._multiarray_umath import __cpu_features__ as CPU_FEATURES
from threadpoolctl import ThreadpoolController, threadpool_info

from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import temporarily

P = ParamSpec("P")
R = TypeVar("R")

# OpenBLAS's x86 kernels without AVX2, to which it falls back on a processor that it does not know.
_OLD_KERNELS = {"katmai", "prescott", "core2", "penryn", "nehalem", "opteron", "barcelona", "sandybridge"}


def fitting_blas_kernels() -> str | None:
    """The OPENBLAS_CORETYPE that suits this processor, if it is an x86 with AVX2."""
    return "SkylakeX" if CPU_FEATURES.get("AVX512_SKX") else "Haswell" if CPU_FEATURES.get("AVX2") else None


def is_misjudged(library: dict[str, Any]) -> bool:
    """Whether an OpenBLAS, as threadpoolctl describes it, runs kernels that are too old for the processor."""
    return fitting_blas_kernels() is not None and str(library.get("architecture")).lower() in _OLD_KERNELS


def misjudged_blas(owner: str) -> list[str]:
    """A message for each such library in a folder whose name starts with `owner`."""
    return [
        f"The OpenBLAS {library['version']} in {folder} runs its {library['architecture']} kernels, "
        "which are several times slower than this processor allows. "
        f"Set OPENBLAS_CORETYPE={fitting_blas_kernels()} in the environment before starting Python."
        for library in threadpool_info()
        if (folder := Path(library["filepath"]).parent.name).startswith(owner) and is_misjudged(library)
    ]


@cache
def _pooled_libraries() -> list[Any]:
    """The BLAS libraries with one thread count for the process. FAISS's follows OpenMP, thread by thread."""
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if getattr(library, "threading_layer", None) != "openmp"]


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_pooled_libraries(), counts, strict=True):
        library.set_num_threads(count)
        # threadpoolctl lets only the first thread that sets a limit change it, until that thread gives way.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


threaded_blas = new_lock()
"""Hold this around a short product on BLAS's own threads. A child that was forked during one would hang."""

_calls: set[object] = set()
_users_counts: list[int] = []


def _limit(call: object) -> None:
    with threaded_blas:
        _calls.add(call)
        if not _users_counts:
            _users_counts.extend([library.num_threads for library in _pooled_libraries()])
            _set_threads([1] * len(_users_counts))


def _lift_limit(*calls: object) -> None:
    """The last call to leave restores the user's setting."""
    with threaded_blas:
        _calls.difference_update(calls)
        if _users_counts and not _calls:
            _set_threads(_users_counts)
            _users_counts.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _lift_limit(*_calls))


def single_threaded_blas(function: Callable[P, R]) -> Callable[P, R]:
    """`function` with NumPy's products kept on the thread that calls them, so that `threads` means what it says."""

    def limited(*arguments: P.args, **keywords: P.kwargs) -> R:
        work = partial(function, *arguments, **keywords)
        return temporarily(partial(_limit, work), partial(_lift_limit, work), work)

    return limited
