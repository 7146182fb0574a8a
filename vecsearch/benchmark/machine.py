"""What a figure was measured on."""

import os
import platform
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

from vecsearch.runtime.blas import fitting_blas_kernels, is_misjudged
from vecsearch.runtime.parallel import processors, thread_count
from vecsearch.search.screen.kernels import active_kernel

_PACKAGES = (
    "vecsearch",
    "numpy",
    "numba",
    "faiss-cpu",
    "gensim",
    "scikit-learn",
    "scann",
    "rabitqlib",
    "usearch",
)
_AVX2 = ("Haswell", "Zen")
_PEERS = {"faiss": "the FAISS peer", "numpy": "the NumPy and gensim peers", "scipy": "SciPy"}
_TOLERATED_SHARE = 0.2
"""Of the time of a contestant's threads, which other programs may take."""
_TICK_SECONDS = 0.01
"""The unit of /proc/stat. Each processor's count may be off by one."""


@dataclass(frozen=True)
class Machine:
    processor: str
    instructions: str
    threads: int
    blas: list[str]
    versions: dict[str, str]
    warnings: list[str]
    """Of any BLAS whose kernels are too old for the processor, which makes a peer look slow."""

    @classmethod
    def here(cls, threads: int | None = None) -> "Machine":
        import_module("faiss")  # It brings a BLAS of its own.
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        libraries = [one for one in threadpool_info() if one["user_api"] == "blas"]
        blas = sorted(map(_describe_blas, libraries))
        warnings = _warnings(libraries)
        return cls(_processor(), active_kernel().name, thread_count(threads), blas, versions, warnings)

    def lines(self) -> list[str]:
        return [
            f"Processor: {self.processor}; instruction path: {self.instructions}; threads: {self.threads}",
            f"BLAS: {'; '.join(self.blas) or 'not recognized'}",
            "Versions: " + ", ".join(f"{name} {version}" for name, version in self.versions.items()),
        ]


class Bystanders:
    """The time that other programs, and other guests of a hypervisor, take on our processors from now on."""

    def __init__(self) -> None:
        self._started, self._taken = time.perf_counter(), _seconds_of_others()

    def crowd_out(self, threads: int) -> bool:
        """Whether they left too little for this many threads. Only Linux tells."""
        seconds, taken = time.perf_counter() - self._started, _seconds_of_others()
        if taken is None or self._taken is None:
            return False
        spare = max(processors() - threads, 0) + _TOLERATED_SHARE * min(threads, processors())
        return taken - self._taken > spare * seconds + 2 * _TICK_SECONDS * processors()


def _seconds_of_others() -> float | None:
    with suppress(OSError, AttributeError):
        ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        # User, nice, system, then after idle and waiting: interrupts of both kinds, and stolen time.
        ticks = sum(int(count) for line in lines if line[0] in ours for count in line[1:4] + line[6:9])
        return ticks * _TICK_SECONDS - time.process_time()
    return None


def _owner(library: dict[str, Any]) -> str:
    return re.split(r"[._]", Path(library["filepath"]).parent.name)[0]


def _describe_blas(library: dict[str, Any]) -> str:
    kernels = f", {library['architecture']} kernels" if library.get("architecture") else ""
    return f"{_owner(library)}: {library['internal_api']} {library['version']}{kernels}"


def _warnings(libraries: list[dict[str, Any]]) -> list[str]:
    """Which peers their BLAS holds back, if any, and what to do about it."""
    fitting = fitting_blas_kernels()
    slow = sorted(
        f"{_PEERS.get(_owner(one), 'the peers')} ({one.get('architecture')})"
        for one in libraries
        if is_misjudged(one) or (fitting == "SkylakeX" and one.get("architecture") in _AVX2)
    )
    if not slow:
        return []
    return [
        f"OpenBLAS runs slower kernels than this processor allows for {', '.join(slow)}, "
        "so speed-ups over those are overstated. "
        f"Set OPENBLAS_CORETYPE={fitting} in the environment before starting Python. "
        f"It is now {os.environ.get('OPENBLAS_CORETYPE', 'not set')}."
    ]


def _processor() -> str:
    with suppress(OSError, KeyError):
        fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return platform.processor() or platform.machine()
