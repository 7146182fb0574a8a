"""The result of `vecsearch bench`: its figures, its advice, and its saved form."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from math import isfinite
from statistics import fmean
from typing import Any

from vecsearch.benchmark.arena import Arena
from vecsearch.benchmark.contests import OURS, Contest
from vecsearch.benchmark.machine import Machine
from vecsearch.benchmark.tasks import TASKS
from vecsearch.benchmark.units import number, percent
from vecsearch.errors import InputError
from vecsearch.index.words import Index
from vecsearch.runtime.files import PathLike
from vecsearch.text.lines import open_text

_FORMAT = 1
_LARGEST_FILE = 2**24
_FEWEST_WORDS = 20
_WORTH_A_SWITCH = 1.5


@dataclass(frozen=True)
class Figure:
    """One contestant's time for one job."""

    task: str
    job: str
    engine: str
    seconds: float
    """The median."""
    throughput: float
    unit: str
    """What `throughput` counts in a second."""
    p99_seconds: float | None = None
    """For single queries."""
    peak_bytes: int | None = None
    """The most memory that it took at once, beyond what was already in use."""
    agreement: float | None = None
    recall: float | None = None
    speed_up: float | None = None
    """For our own rows: against the fastest peer, or for an approximate engine against our exact one."""
    against: str | None = None


@dataclass(frozen=True)
class Report:
    vectors: str
    words: int
    dimensions: int
    machine: Machine
    figures: list[Figure]

    def to_dict(self) -> dict[str, Any]:
        return {"format": _FORMAT, **asdict(self), "advice": self.advice()}

    def advice(self) -> list[str]:
        """Which engine to use, for single queries and for batches."""
        lines = []
        figures = [one for one in self.figures if one.task == "approximate"]
        for exact in (one for one in figures if one.engine == OURS):
            tuned = [one for one in figures if one.job == exact.job and one.engine.endswith(" 0.95")]
            best = max(tuned, key=lambda one: one.speed_up or 0)
            gain = best.speed_up or 0
            advice = "keep the default exact engine: the others gain little or nothing"
            if gain >= _WORTH_A_SWITCH:
                advice = (
                    f"the {best.engine.split()[1]} engine is {number(gain)} times as fast "
                    f"as the default exact one, if a recall of {percent(best.recall)} will do"
                )
            lines.append(f"At {exact.job}, {advice}.")
        return lines


def run(index: Index, tasks: Iterable[str], budget: float) -> Report:
    """Time the named tasks on `index`, giving each contestant about `budget` seconds a job."""
    arena = Arena(index, budget)
    if (count := (arena.embeddings.store.norms > 0).sum()) < _FEWEST_WORDS:
        raise InputError(
            f"A benchmark needs at least {_FEWEST_WORDS} words with a vector, but there are {count}"
        )
    figures = [one for task in tasks for contest in TASKS[task](arena) for one in _figures(task, contest)]
    return Report(arena.embeddings.name, len(index), index.dimensions, Machine.here(arena.threads), figures)


def _figures(task: str, contest: Contest) -> Iterator[Figure]:
    single = contest.items == 1
    for name, entry in contest.entries.items():
        timing = entry.timing
        rivals = contest.peers if name == OURS else {} if name in contest.peers else {OURS: contest.ours}
        against = min(rivals, key=lambda rival: rivals[rival].seconds, default=None)
        yield Figure(
            task,
            contest.job,
            name,
            timing.seconds,
            # Each run of a single query is for another word, and the slow ones count towards throughput.
            throughput=1 / fmean(timing.runs) if single else contest.items / timing.seconds,
            unit=contest.unit,
            p99_seconds=timing.p99 if single else None,
            peak_bytes=entry.memory,
            agreement=entry.agreement,
            recall=entry.recall,
            speed_up=None if against is None else rivals[against].seconds / timing.seconds,
            against=against,
        )


@dataclass(frozen=True)
class Earlier:
    """What a comparison needs from a saved report."""

    seconds: dict[tuple[str, str, str], float]
    setting: dict[str, Any]

    @classmethod
    def read(cls, path: PathLike, encoding: str = "utf-8") -> "Earlier":
        with open_text(path, encoding) as file:
            text = file.read(_LARGEST_FILE)
        try:
            saved = json.loads(text)
            if saved["format"] > _FORMAT:
                raise ValueError("a later release made it")
            seconds = {
                (one["task"], one["job"], one["engine"]): float(one["seconds"]) for one in saved["figures"]
            }
            if not all(isfinite(time) and time > 0 for time in seconds.values()):
                raise ValueError("a time is not a positive number")
            return cls(seconds, _setting(saved))
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{path} is not a result of vecsearch bench ({error!r:.100}). Make one with --output."
            ) from None

    def gain(self, figure: Figure) -> float | None:
        """How many times faster `figure` is than it was."""
        before = self.seconds.get((figure.task, figure.job, figure.engine))
        return None if before is None else before / figure.seconds

    def differences(self, report: Report) -> list[str]:
        """What, besides speed, has changed since."""
        now = _setting(asdict(report))
        return [
            f"{name}: {was} then, {now[name]} now"
            for name, was in self.setting.items()
            if now.get(name, was) != was
        ]


def _setting(report: dict[str, Any]) -> dict[str, Any]:
    machine = report["machine"]
    return {
        **{name: report[name] for name in ("vectors", "words", "dimensions")},
        **{name: machine[name] for name in ("processor", "instructions", "threads", "blas")},
        **machine["versions"],
    }
