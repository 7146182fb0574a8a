"""The result of `vecsearch bench`: one JSON object, which is saved, printed, drawn and compared."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from math import inf
from operator import itemgetter
from statistics import fmean
from typing import Any, TypeAlias

from vecsearch.benchmark.arena import Arena
from vecsearch.benchmark.contests import OURS, Contest
from vecsearch.benchmark.machine import Machine
from vecsearch.benchmark.tasks import TASKS
from vecsearch.benchmark.units import number, percent
from vecsearch.errors import InputError
from vecsearch.index.words import Index
from vecsearch.runtime.files import PathLike
from vecsearch.text.lines import open_text

Report: TypeAlias = dict[str, Any]
Figure: TypeAlias = dict[str, Any]
"""One contestant's time for one job."""

_FORMAT = 1
_LARGEST_FILE = 2**24
_FEWEST_WORDS = 20
_WORTH_A_SWITCH = 1.5
_name = itemgetter("task", "job", "engine")
_SETTING = ("vectors", "words", "dimensions", "processor", "instructions", "threads", "blas")


def run(index: Index, tasks: Iterable[str], budget: float) -> Report:
    """Time the named tasks on `index`, giving each contestant about `budget` seconds a job."""
    arena = Arena(index, budget)
    if (count := (arena.embeddings.store.norms > 0).sum()) < _FEWEST_WORDS:
        raise InputError(f"A benchmark needs at least {_FEWEST_WORDS} words with a vector, not {count}")
    figures = [one for task in tasks for contest in TASKS[task](arena) for one in _figures(task, contest)]
    return {
        "format": _FORMAT,
        "vectors": arena.embeddings.name,
        "words": len(index),
        "dimensions": index.dimensions,
        "machine": asdict(Machine.here(arena.threads)),
        "figures": figures,
        "advice": list(advice(figures)),
    }


def _figures(task: str, contest: Contest) -> Iterator[Figure]:
    """Our exact engine's speed-up is against the fastest peer, and an approximate one's against the exact."""
    single = contest.items == 1
    for name, entry in contest.entries.items():
        timing = entry.timing
        rivals = contest.peers if name == OURS else {} if name in contest.peers else {OURS: contest.ours}
        against = min(rivals, key=lambda rival: rivals[rival].seconds, default=None)
        yield {
            "task": task,
            "job": contest.job,
            "engine": name,
            "seconds": timing.seconds,
            # Each run of a single query is for another word, and the slow ones count towards throughput.
            "throughput": 1 / fmean(timing.runs) if single else contest.items / timing.seconds,
            "unit": contest.unit,
            "p99_seconds": timing.p99 if single else None,
            "peak_bytes": entry.memory,
            "agreement": entry.agreement,
            "recall": entry.recall,
            "speed_up": None if against is None else rivals[against].seconds / timing.seconds,
            "against": against,
        }


def advice(figures: list[Figure]) -> Iterator[str]:
    """Which engine to use, for single queries and for batches."""
    tuned = [one for one in figures if one["engine"].endswith(" 0.95")]
    for job in dict.fromkeys(one["job"] for one in tuned):
        best = max((one for one in tuned if one["job"] == job), key=lambda one: one["speed_up"])
        if best["speed_up"] < _WORTH_A_SWITCH:
            yield f"At {job}, keep the default exact engine: the others gain little or nothing."
        else:
            yield (
                f"At {job}, the {best['engine'].split()[1]} engine is {number(best['speed_up'])} times "
                f"as fast as the default exact one, if a recall of {percent(best['recall'])} will do."
            )


class Earlier:
    """What a comparison needs from a saved report."""

    def __init__(self, path: PathLike, encoding: str) -> None:
        with open_text(path, encoding) as file:
            text = file.read(_LARGEST_FILE)
        try:
            saved = json.loads(text)
            if saved["format"] > _FORMAT:
                raise ValueError("a later release made it")
            self.seconds = {_name(one): float(one["seconds"]) for one in saved["figures"]}
            if not all(0 < time < inf for time in self.seconds.values()):
                raise ValueError("a time is not a positive number")
            self.setting = _setting(saved)
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{path} is not a result of vecsearch bench ({error!r:.100}). Make one with --output."
            ) from None

    def compare(self, report: Report) -> None:
        """Add to `report` how many times faster each figure is than it was, and what else has changed."""
        for figure in report["figures"]:
            before = self.seconds.get(_name(figure))
            figure["against_earlier"] = before and before / figure["seconds"]
        now = _setting(report)
        changed = [name for name, was in self.setting.items() if now.get(name, was) != was]
        report["differences"] = [f"{name}: {self.setting[name]} then, {now[name]} now" for name in changed]


def _setting(report: Report) -> dict[str, Any]:
    facts = report | report["machine"]
    return {**{name: facts[name] for name in _SETTING}, **facts["versions"]}
