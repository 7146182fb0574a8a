"""What a call costs this process in time and memory: warm, and undisturbed by the previous contestant."""

import ctypes
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, Self

_LONGEST_SPIN_SECONDS = 0.5
_NAP_SECONDS = 0.012
"""Longer than the scheduler's tick, at which other threads' time is counted."""
_IDLE_SECONDS = 0.002
_WARM_UP_SECONDS = 0.5
_MOST_REPEATS = 2000


@dataclass(frozen=True)
class Timing:
    """The seconds that each run took, and what the last one returned."""

    runs: tuple[float, ...]
    answer: Any = field(default=None, repr=False)

    @property
    def seconds(self) -> float:
        return statistics.median(self.runs)

    @property
    def p99(self) -> float:
        """The time that 99% of the runs kept to."""
        return sorted(self.runs)[ceil(99 * len(self.runs) / 100) - 1]

    def scaled(self, factor: float) -> "Timing":
        """The timing of a job `factor` times as large, for a slow peer that was given a sample of it."""
        return Timing(tuple(run * factor for run in self.runs), self.answer)


def settle() -> None:
    """Wait until this process is idle. OpenBLAS and OpenMP threads spin after a call, and slow the next."""
    deadline = time.perf_counter() + _LONGEST_SPIN_SECONDS
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _IDLE_SECONDS:
            return


def once(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = call(*arguments)
    return time.perf_counter() - started, answer


def measure(
    call: Callable[[], Any], repeats: int = 5, warm_ups: int = 3, budget: float = 3.0, least: float = 0.1
) -> Timing:
    """Time `call` `repeats` times: more until `least` seconds have passed, fewer once `budget` has.

    Three warm-ups suit an index, which builds its codes once it is asked again. A slow peer needs one or none.
    """
    settle()
    for _ in range(warm_ups):
        call()
    runs: list[float] = []
    spent = 0.0
    while not runs or (spent < budget and len(runs) < (_MOST_REPEATS if spent < least else repeats)):
        answer = None  # A large answer is freed outside the clock, and before the next is made.
        seconds, answer = once(call)
        runs.append(seconds)
        spent += seconds
    return Timing(tuple(runs), answer)


def measure_peer(call: Callable[[], Any], repeats: int = 5, budget: float = 3.0) -> Timing:
    """`measure` with one warm-up, which counts as the only run if it alone uses up the budget."""
    settle()
    seconds, answer = once(call)
    if seconds > max(budget, _WARM_UP_SECONDS):
        return Timing((seconds,), answer)
    return measure(call, repeats, 0, budget)


def measure_each(call: Callable[[Any], Any], inputs: Sequence[Any], budget: float = 3.0) -> Timing:
    """The latency of `call` on one input after another, until `budget` is spent. The answer is a list."""
    settle()
    for one in inputs[-3:]:
        call(one)
    runs, answers = [], []
    deadline = time.perf_counter() + budget
    for one in inputs:
        seconds, answer = once(call, one)
        runs.append(seconds)
        answers.append(answer)
        if time.perf_counter() > deadline:
            break
    return Timing(tuple(runs), answers)


class MemoryGrowth:
    """How far this process's resident memory rises within a block. `size` is None except on Linux."""

    size: int | None = None

    def __enter__(self) -> Self:
        self._before = None
        with suppress(OSError, AttributeError, TypeError):
            ctypes.CDLL(None).malloc_trim(0)  # Or memory that an earlier block freed would be used unseen.
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            self._before = self._peak()
        return self

    def __exit__(self, *error: object) -> None:
        if self._before is not None:
            self.size = max(self._peak() - self._before, 0)

    @staticmethod
    def _peak() -> int:
        return int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0]) * 1024
