"""The decorators for Numba kernels. Importing this module imports Numba, so do it only where needed."""

import hashlib
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger(__name__)


@cache
def _source_digest(folder: Path) -> str:
    """A digest of the folder's files that hold Numba code."""
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    numba_code = (source for source in sources if b"vecsearch.jit" in source or b"from numba" in source)
    return hashlib.sha256(b"".join(numba_code)).hexdigest()


@cache
def _announce_compiling() -> None:
    log.info("Compiling kernels for this processor. This takes a few seconds, and is kept for later runs.")


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, made to notice edits to helpers in neighbouring files, and to load sooner."""

    def __init__(self, function: Callable[..., Any], variant: str) -> None:
        super().__init__(function)
        digest = _source_digest(Path(inspect.getfile(function)).parent)
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base + variant, digest)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler (0.3 s). Machine code needs only the runtime.
        rtsys.initialize(context)
        compiled = None
        with suppress(OSError):
            compiled = self._load_overload(signature, context)
        if compiled is None:
            _announce_compiling()
            context.refresh()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk costs the next run its head start, and nothing more.
            super().save_overload(signature, compiled)


def kernel(function: F, variant: str = "") -> F:
    """Compile a function that Python calls. It releases the GIL, and is cached where a folder is writable.

    `variant` names any setting outside the source that changes the machine code.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(function, variant)
    return cast(F, dispatcher)


def inlined(function: F) -> F:
    """Compile a function that only kernels call, into each of its callers. It may not allocate."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True, "_nrt": False}
    return cast(F, numba.njit(error_model="numpy", **options)(function))
