"""Times whole processes, start-up included, and reads their peak memory."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vecsearch.benchmark.timing import Timing, settle
from vecsearch.runtime.files import PathLike

VECSEARCH = (sys.executable, "-m", "vecsearch")

# A child's peak memory starts at its parent's, so the command is started by a process that holds nothing.
_LAUNCHER = """
import json, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:])
seconds = time.perf_counter() - started
try:
    from resource import RUSAGE_CHILDREN, getrusage
    peak = getrusage(RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
except ImportError:
    peak = None
print("\\n" + json.dumps([seconds, peak]), file=sys.stderr)
sys.exit(status)
"""


@dataclass(frozen=True)
class ProcessTiming(Timing):
    """`answer` is the last run's standard output."""

    peak_bytes: int | None = None
    """The most resident memory in any run, mapped files included. None on Windows."""


def measure_process(
    command: Sequence[PathLike],
    repeats: int = 3,
    warm_ups: int = 1,
    environment: Mapping[str, str] | None = None,
    stdin: str = "",
) -> ProcessTiming:
    """Run `command`, with `environment` added to ours. Warm-ups fill the disk cache and the kernel cache."""
    settle()
    runs, peaks = [], []
    for _ in range(warm_ups + repeats):
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, *command],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, **(environment or {})},
        )
        if done.returncode:
            raise RuntimeError(f"{list(command)} ended with status {done.returncode}:\n{done.stderr}")
        seconds, peak = json.loads(done.stderr.splitlines()[-1])
        runs.append(seconds)
        peaks.append(peak)
    return ProcessTiming(tuple(runs[warm_ups:]), done.stdout, peak and max(peaks[warm_ups:]))


def python(code: str, *arguments: PathLike) -> list[PathLike]:
    """The command that runs `code` in a new interpreter."""
    return [sys.executable, "-c", code, *arguments]
