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
from vecsearch.benchmark.tasks import ON_VECTORS, ON_WORDS, Job
from vecsearch.benchmark.units import number, percent
from vecsearch.errors import InputError
from vecsearch.runtime.files import PathLike
from vecsearch.text.lines import open_text

Report: TypeAlias = dict[str, Any]
Figure: TypeAlias = dict[str, Any]
"""One contestant's time for one job."""

_FORMAT = 1
_LARGEST_FILE = 2**24
_USUAL_RECALL = 0.95
_WORTH_A_SWITCH = 1.5
_name = itemgetter("task", "job", "engine")
_SETTING = ("vectors", "words", "dimensions", "processor", "instructions", "threads", "blas")
_WORKLOAD = {"metric": "cosine", "k": 10, "queries": "words of the index"}
"""That of a result which states none."""


def run(job: Job, tasks: Iterable[str]) -> Report:
    """Time the named tasks."""
    work = job.work
    figures: list[Figure] = []
    left_out: dict[str, str] = {}
    for task in tasks:
        contests: Iterable[Contest] = ()
        if task in ON_VECTORS and work is not None:
            contests = ON_VECTORS[task](job, work, left_out)
        elif job.words is not None:
            contests = ON_WORDS[task](Arena(job.words, job.budget))
        figures += [one for contest in contests for one in _figures(task, contest)]
    return {
        "format": _FORMAT,
        "vectors": job.name,
        "words": job.shape[0],
        "dimensions": job.shape[1],
        "metric": work and work.metric,
        "k": work and work.k,
        "queries": work and work.describe(),
        "machine": asdict(Machine.here(job.threads)),
        "figures": figures,
        "left_out": left_out,
        "advice": list(advice(figures)),
    }


def _figures(task: str, contest: Contest) -> Iterator[Figure]:
    """Our exact engines' speed-up is against the fastest exact peer, and an approximate index's against our exact."""
    single = contest.items == 1
    exact_peers = {name: one for name, one in contest.peers.items() if contest.entries[name].target is None}
    for name, entry in contest.entries.items():
        timing = entry.timing
        rivals = {OURS: contest.ours} if entry.target else {} if name in exact_peers else exact_peers
        against = min(rivals, key=lambda rival: rivals[rival].seconds, default=None)
        yield {
            "task": task,
            "job": contest.job,
            "engine": name,
            "setting": entry.setting,
            "seconds": timing.seconds,
            # Each run of a single query is for another one, and the slow ones count towards throughput.
            "throughput": 1 / fmean(timing.runs) if single else contest.items / timing.seconds,
            "unit": contest.unit,
            "p99_seconds": timing.p99 if single else None,
            "peak_bytes": entry.memory,
            "build_seconds": entry.build_seconds,
            "index_bytes": entry.index_bytes,
            "agreement": entry.agreement,
            "recall": entry.recall,
            "target": entry.target,
            "speed_up": None if against is None else rivals[against].seconds / timing.seconds,
            "against": against,
            "disturbed": entry.is_disturbed,
        }


def advice(figures: list[Figure]) -> Iterator[str]:
    """Which index to use, for single queries and for batches, at the recall nearest to the usual one."""
    target = min(
        {one["target"] for one in figures} - {None}, key=lambda one: abs(one - _USUAL_RECALL), default=0
    )
    tuned = sorted(
        (one for one in figures if one["target"] == target), key=itemgetter("speed_up"), reverse=True
    )
    for job in dict.fromkeys(one["job"] for one in figures if one["target"] == target):
        ranked = [one for one in tuned if one["job"] == job and one["speed_up"] >= _WORTH_A_SWITCH]
        ours = next((one for one in ranked if one["engine"].startswith(OURS)), None)
        line = f"At {job}, keep the default exact engine: our others gain little or nothing."
        if ours is not None:
            line = (
                f"At {job}, the {ours['engine'].split()[1]} engine is {number(ours['speed_up'])} times "
                f"as fast as the default exact one, if a recall of {percent(ours['recall'])} will do."
            )
        if ranked and (best := ranked[0]) is not ours:
            line += (
                f" {best['engine'].rpartition(' ')[0]} is the fastest: {number(best['speed_up'])} times "
                f"the exact engine, at {percent(best['recall'])}."
            )
        yield line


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
        changed = [name for name, was in self.setting.items() if was and (now.get(name) or was) != was]
        report["differences"] = [f"{name}: {self.setting[name]} then, {now[name]} now" for name in changed]


def _setting(report: Report) -> dict[str, Any]:
    facts = _WORKLOAD | report | report["machine"]
    return {**{name: facts[name] for name in (*_SETTING, *_WORKLOAD)}, **facts["versions"]}
