"""The decorators for Numba kernels, and their disk cache. Importing this imports Numba, so do it only where needed.

- Decorate with `kernel`, and helpers with `inlined`. A cached kernel is named by the package's whole
  source, the libraries' versions and the processor, so any edit compiles anew. The cache builds on Numba's private
  classes, hence its upper bound.
- State that outlives a call is guarded by `runtime.locks.new_lock`, for which a fork waits. A plain lock may only
  live within one call.
- Numba cannot type `:=` inside a kernel.
- Read-only and writable arrays compile separately, so hand a kernel the same kind every time.
- `direct_kernel` skips Numba's check of the arguments, for calls where a microsecond counts. Wrong types are
  then read as garbage, so give it only arrays that the package made.
- An instruction that the processor lacks aborts the process. Name it in its kernel's `needs`, and add the kernel to
  `tests/search/test_instruction_paths.py` or `tools/arm.py`.
- Arm orders memory weakly, and QEMU on x86 does not show that. Hand data to another thread only through
  `runtime.atomics`.
- Small jobs and `--help` must not load Numba, so import kernel modules only where they are used.
"""

import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from vecsearch.runtime.files import replacing

F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger(__name__)

_PACKAGE = sys.modules["vecsearch"]
_DIGEST_BYTES = sha256().digest_size


@cache
def _sources() -> tuple[list[Path], str]:
    """The package's files, and their digest. A constant from any of them can be frozen into a kernel."""
    paths = sorted(Path(_PACKAGE.__path__[0]).rglob("*.py"))
    return paths, sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()[:16]


@cache
def _announce_compiling() -> None:
    log.info("Compiling kernels for this processor. This takes a few seconds, and is kept for later runs.")


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """One file for each compiled kernel, named by all that shapes it, and led by a digest of its name and content.

    Numba's own files notice neither damage nor an edit to another module. Its choice of folder is kept.
    """

    def __init__(self, function: Callable[..., Any], variant: str) -> None:
        super().__init__(function)
        self._kernel, self._variant = f"{function.__module__}.{function.__name__}", variant

    def _entry(self, signature: Any, codegen: Any) -> Path:
        paths, digest = _sources()
        if any(path.stat().st_ctime_ns > _PACKAGE._IMPORTED_AT for path in paths):
            raise OSError("The package was upgraded under this process, so its files are not what runs.")
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
        shape = repr((str(signature), self._variant, codegen.magic_tuple(), versions, settings))
        variant = sha256(shape.encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._kernel}.{digest}.{variant}.kernel")

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler (0.3 s). Machine code needs only the runtime.
        rtsys.initialize(context)
        with suppress(OSError):
            entry = self._entry(signature, context.codegen())
            content = entry.read_bytes()
            if content == _sealed(entry, content[_DIGEST_BYTES:]):
                return self._impl.rebuild(context, pickle.loads(content[_DIGEST_BYTES:]))
        _announce_compiling()
        context.refresh()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk costs the next run its head start, and nothing more.
            entry = self._entry(signature, compiled.codegen)
            for other in entry.parent.glob(f"{self._kernel}.*.kernel"):
                if _sources()[1] not in other.name:
                    other.unlink(missing_ok=True)
            if self._impl.check_cachable(compiled):
                with replacing(entry) as file:
                    file.write(_sealed(entry, dumps(self._impl.reduce(compiled))))


def _sealed(entry: Path, code: bytes) -> bytes:
    return sha256(entry.name.encode() + code).digest() + code


def kernel(function: F, variant: str = "", allocates: bool = True, nogil: bool = True) -> F:
    """Compile a function that Python calls. It releases the GIL, and is cached where a folder is writable.

    `variant` names any setting outside the source that changes the machine code. A kernel that makes no array
    counts no references to those that it is given, and starts sooner.
    """
    dispatcher = numba.njit(nogil=nogil, error_model="numpy", no_cfunc_wrapper=True, _nrt=allocates)(function)
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(function, variant)
    return cast(F, dispatcher)


def direct_kernel(function: F, variant: str = "", allocates: bool = True, nogil: bool = True) -> F:
    """A kernel that is called without Numba's look at the arguments, which takes microseconds for named tuples.

    Nothing checks that their types, dimensions and layouts are those of the first call. Only Python can call it.
    """
    dispatcher: Any = kernel(function, variant, allocates=allocates, nogil=nogil)
    entry = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        if entry is None:
            entry = dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return entry(*arguments)

    return cast(F, call)


def gil_kernel(function: F) -> F:
    """A direct kernel that keeps the GIL, and so may read Python's objects. It must be brief."""
    return direct_kernel(function, nogil=False)


def inlined(function: F) -> F:
    """Compile a function that only kernels call, into each of its callers. It may not allocate."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True, "_nrt": False}
    return cast(F, numba.njit(error_model="numpy", **options)(function))
