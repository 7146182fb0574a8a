"""Times calls in this process: warm, undisturbed by the previous contestant, as the median of repeats."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Call: TypeAlias = Callable[[], Any]

_LONGEST_SPIN = 0.5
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
        return sorted(self.runs)[-(-99 * len(self.runs) // 100) - 1]

    def scaled(self, factor: float) -> "Timing":
        """The timing of a job `factor` times as large, for a slow peer that was given a sample of it."""
        return Timing(tuple(run * factor for run in self.runs), self.answer)


def settle() -> None:
    """Wait until this process is idle. OpenBLAS and OpenMP threads spin after a call, and slow the next."""
    deadline = time.perf_counter() + _LONGEST_SPIN
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(0.012)  # Longer than the scheduler's tick, at which other threads' time is counted.
        if time.process_time() - before < 0.002:
            return


def _once(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = call(*arguments)
    return time.perf_counter() - started, answer


def measure(
    call: Call, repeats: int = 5, warm_ups: int = 3, budget: float = 3.0, least: float = 0.1
) -> Timing:
    """Time `call` `repeats` times: more until `least` seconds have passed, fewer once `budget` has.

    Three warm-ups suit an index, which builds its codes on the second search. A slow peer needs one or none.
    """
    settle()
    for _ in range(warm_ups):
        call()
    runs: list[float] = []
    spent = 0.0
    while not runs or (
        spent < budget and (len(runs) < repeats or (spent < least and len(runs) < _MOST_REPEATS))
    ):
        answer = None  # A large answer is freed outside the clock, and before the next is made.
        seconds, answer = _once(call)
        runs.append(seconds)
        spent += seconds
    return Timing(tuple(runs), answer)


def measure_peer(call: Call, repeats: int = 5, budget: float = 3.0) -> Timing:
    """`measure` with one warm-up, which counts as the only run if it alone uses up the budget."""
    settle()
    seconds, answer = _once(call)
    if seconds > max(budget, _WARM_UP_SECONDS):
        return Timing((seconds,), answer)
    return measure(call, repeats, 0, budget)


def measure_each(call: Callable[[Any], Any], inputs: Iterable[Any], budget: float = 3.0) -> Timing:
    """The latency of `call` on one input after another, until `budget` is spent. The answer is a list."""
    inputs = list(inputs)
    settle()
    for one in inputs[-3:]:
        call(one)
    runs, answers = [], []
    deadline = time.perf_counter() + budget
    for one in inputs:
        seconds, answer = _once(call, one)
        runs.append(seconds)
        answers.append(answer)
        if time.perf_counter() > deadline:
            break
    return Timing(tuple(runs), answers)


def measure_in_turns(*sides: tuple[Callable[[Any], Any], Sequence[Any]]) -> list[Timing]:
    """The latencies of calls on their own inputs, 20 each in turn, so that a drift in speed falls on all."""
    settle()
    runs: list[list[float]] = [[] for _ in sides]
    for start in range(0, len(sides[0][1]), 20):
        for (call, inputs), times in zip(sides, runs, strict=True):
            times += [_once(call, one)[0] for one in inputs[start : start + 20]]
    return [Timing(tuple(times)) for times in runs]


def best_variant(variants: Mapping[str, Call], repeats: int = 5, budget: float = 3.0) -> tuple[str, Timing]:
    """The fastest of several ways to run a peer, by name, and its timing."""
    share = budget / len(variants)
    return fastest({name: measure_peer(call, repeats, share) for name, call in variants.items()})


def fastest(timings: Mapping[str, Timing]) -> tuple[str, Timing]:
    return min(timings.items(), key=lambda item: item[1].seconds)
