"""The BLAS libraries in this process: how many threads they use, and whether they fit the processor."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__ as CPU_FEATURES
from threadpoolctl import ThreadpoolController, threadpool_info

# OpenBLAS's x86 kernels without AVX2, to which it falls back on a processor that it does not know.
_OLD_KERNELS = {"katmai", "prescott", "core2", "penryn", "nehalem", "opteron", "barcelona", "sandybridge"}


def fitting_blas_kernels() -> str | None:
    """The OPENBLAS_CORETYPE that suits this processor, if it is an x86 with AVX2."""
    return "SkylakeX" if CPU_FEATURES.get("AVX512_SKX") else "Haswell" if CPU_FEATURES.get("AVX2") else None


def misjudged_blas(owner: str = "") -> list[str]:
    """A message for each loaded OpenBLAS, with `owner` in its path, whose kernels are too old for the processor."""
    if (fitting := fitting_blas_kernels()) is None:
        return []
    return [
        f"The OpenBLAS {library['version']} in {Path(library['filepath']).parent.name} runs its "
        f"{library['architecture']} kernels, which are several times slower than this processor allows. "
        f"Set OPENBLAS_CORETYPE={fitting} in the environment before starting Python."
        for library in threadpool_info()
        if owner in library["filepath"] and str(library.get("architecture")).lower() in _OLD_KERNELS
    ]


@cache
def _pooled_libraries() -> Any:
    """The BLAS libraries with one thread count for the process. FAISS's follows OpenMP, thread by thread."""
    controller = ThreadpoolController().select(user_api="blas")
    return controller.select(
        filepath=[one["filepath"] for one in controller.info() if "faiss" not in one["filepath"]]
    )


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_pooled_libraries().lib_controllers, counts, strict=True):
        library.set_num_threads(count)
        # threadpoolctl lets only the first thread that sets a limit change it, until that thread gives way.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


class _Limit:
    """Counts the searches that need BLAS on one thread. The last to leave restores the user's setting."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.before: list[int] = []

    def after_fork(self) -> None:
        if self.users:
            _set_threads(self.before)
        self.users = 0
        self.lock.release()


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_limit.lock.acquire, after_in_parent=_limit.lock.release, after_in_child=_limit.after_fork
    )

threaded_blas = _limit.lock
"""Hold this around a short product on BLAS's own threads. A child that was forked during one would hang."""


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep NumPy's products on the thread that calls them, so that `threads` means what it says."""
    with _limit.lock:
        if not _limit.users:
            _limit.before = [library.num_threads for library in _pooled_libraries().lib_controllers]
            _set_threads([1] * len(_limit.before))
        _limit.users += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.users -= 1
            if not _limit.users:
                _set_threads(_limit.before)
