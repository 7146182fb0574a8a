"""What a figure was measured on."""

import platform
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__ as CPU_FEATURES
from threadpoolctl import threadpool_info

from vecsearch.parallel import thread_count
from vecsearch.search.blas import misjudged_blas
from vecsearch.search.instructions import instruction_path

_PACKAGES = ("vecsearch", "numpy", "numba", "faiss-cpu", "gensim")
_AVX2 = ("Haswell", "Zen")


@dataclass(frozen=True)
class Machine:
    processor: str
    instructions: str
    threads: int
    blas: list[str]
    versions: dict[str, str]
    warnings: list[str]
    """One for each BLAS whose kernels are too old for the processor, which makes a peer look slow."""

    @classmethod
    def here(cls, threads: int | None = None) -> "Machine":
        import_module("faiss")  # It brings a BLAS of its own.
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        libraries = [one for one in threadpool_info() if one["user_api"] == "blas"]
        blas, warnings = sorted(map(_describe_blas, libraries)), misjudged_blas()
        if fitting_blas_kernels() == "SkylakeX" and any(
            one.get("architecture") in _AVX2 for one in libraries
        ):
            warnings.append(
                "An OpenBLAS runs its AVX2 kernels, but this processor has AVX-512. "
                "Set OPENBLAS_CORETYPE=SkylakeX in the environment before starting Python."
            )
        return cls(_processor(), instruction_path(), thread_count(threads), blas, versions, warnings)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def lines(self) -> list[str]:
        return [
            f"Processor: {self.processor}; instruction path: {self.instructions}; threads: {self.threads}",
            f"BLAS: {'; '.join(self.blas) or 'not recognized'}",
            "Versions: " + ", ".join(f"{name} {version}" for name, version in self.versions.items()),
        ]


def fitting_blas_kernels() -> str | None:
    """The OPENBLAS_CORETYPE that suits this processor, if it is an x86 with AVX2."""
    return "SkylakeX" if CPU_FEATURES.get("AVX512_SKX") else "Haswell" if CPU_FEATURES.get("AVX2") else None


def _describe_blas(library: dict[str, Any]) -> str:
    owner = re.split(r"[._]", Path(library["filepath"]).parent.name)[0]
    kernels = f", {library['architecture']} kernels" if library.get("architecture") else ""
    return f"{owner}: {library['internal_api']} {library['version']}{kernels}"


def _processor() -> str:
    with suppress(OSError, KeyError):
        fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return platform.processor() or platform.machine()
