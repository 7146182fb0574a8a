"""What a figure was measured on."""

import platform
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

from vecsearch.parallel import thread_count
from vecsearch.search.blas import misjudged_blas
from vecsearch.search.instructions import instruction_path

_PACKAGES = ("vecsearch", "numpy", "numba", "faiss-cpu", "gensim")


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
        blas = sorted(_describe_blas(one) for one in threadpool_info() if one["user_api"] == "blas")
        return cls(_processor(), instruction_path(), thread_count(threads), blas, versions, misjudged_blas())

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def lines(self) -> list[str]:
        return [
            f"Processor: {self.processor}; instruction path: {self.instructions}; threads: {self.threads}",
            f"BLAS: {'; '.join(self.blas) or 'not recognized'}",
            "Versions: " + ", ".join(f"{name} {version}" for name, version in self.versions.items()),
        ]


def _describe_blas(library: dict[str, Any]) -> str:
    owner = re.split(r"[._]", Path(library["filepath"]).parent.name)[0]
    return f"{owner}: {library['internal_api']} {library['version']}, {library.get('architecture', 'own')} kernels"


def _processor() -> str:
    with suppress(OSError, KeyError):
        fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return platform.processor() or platform.machine()
