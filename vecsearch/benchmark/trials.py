"""Runs a workload on several indexes, one after another. One that cannot do it is left out, with the reason."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from vecsearch.benchmark.contests import OURS, SINGLE_QUERIES, Contest, Contestant, Entry, queries_a_call
from vecsearch.benchmark.searchers import Exact, Search, Searcher, UnfitError
from vecsearch.benchmark.workload import Workload
from vecsearch.errors import VecsearchError

_LONGEST_REASON = 200
"""In characters."""


@dataclass
class Outcome:
    """One index's entries by batch size and name, and why it has no others."""

    entries: dict[tuple[int, str], Entry] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trials:
    work: Workload
    tuning: Workload
    """The same rows. Approximate indexes get other queries here than those that they are scored on."""
    batches: Sequence[int]
    recalls: Sequence[float]
    budget: float
    threads: int
    singles: int = SINGLE_QUERIES

    def run(self, kinds: Iterable[type[Searcher]], left_out: dict[str, str]) -> list[Contest]:
        """A contest for each batch size. The reasons for missing entries are added to `left_out`."""
        contests = {batch: self._contest(batch) for batch in self.batches}
        _ = self.work.exact, self.tuning.exact  # Once, for all processes.
        for kind in kinds:
            if find_spec(kind.package) is None:
                left_out[kind.name] = f"{kind.package} is not installed"
                continue
            outcome = self._apart(kind) if kind.is_apart else self._here(kind)
            left_out |= outcome.left_out
            for (batch, name), entry in outcome.entries.items():
                contests[batch].entries[name] = entry
        return list(contests.values())

    def _contest(self, batch: int) -> Contest:
        return Contest(queries_a_call(batch), batch, "queries", None, self.budget, self.threads, self.singles)

    def _here(self, kind: type[Searcher]) -> Outcome:
        """Of all its builds, the fastest for each job. Only bad input may leave one of our own engines out."""
        outcome, is_ours = Outcome(), issubclass(kind, Exact)
        excused = () if kind is Exact else VecsearchError if is_ours else Exception
        tried: list[tuple[tuple[int, str], Entry]] = []
        for build in kind.builds:
            try:
                with nullcontext() if is_ours else threadpool_limits(self.threads):
                    tried += self._entries(kind(self.tuning, self.threads, **build), outcome.left_out).items()
            except excused as error:
                outcome.left_out[kind.name] = _reason(str(error) or type(error).__name__)
        for key, _ in tried:
            best = min((entry for job, entry in tried if job == key), key=lambda one: one.timing.seconds)
            best.least_build_seconds = min(entry.build_seconds or 0 for _, entry in tried)
            outcome.entries[key] = best
            outcome.left_out.pop(key[1], None)
            outcome.left_out.pop(kind.name, None)
        return outcome

    def _entries(self, searcher: Searcher, left_out: dict[str, str]) -> dict[tuple[int, str], Entry]:
        entries: dict[tuple[int, str], Entry] = {}
        for recall in self.recalls if searcher.is_approximate else [None]:
            name = searcher.name if recall is None else f"{searcher.name} {recall}"
            try:
                entries |= {(batch, name): self._entry(searcher, batch, recall) for batch in self.batches}
            except UnfitError as error:
                left_out[name] = str(error)
        size = searcher.size()
        for entry in entries.values():
            entry.build_seconds, entry.index_bytes = searcher.build_seconds, size
        return entries

    def _entry(self, searcher: Searcher, batch: int, recall: float | None) -> Entry:
        """Queries are used again if a batch needs more than there are."""
        count = self.singles if batch == 1 else batch
        queries = self.work.queries.take(np.arange(count), axis=0, mode="wrap")

        def asking(search: Search) -> Contestant:
            return lambda some: search(queries[some])

        ways = {setting: asking(search) for setting, search in searcher.ways(batch, recall).items()}
        entry = self._contest(batch).fastest(ways, isinstance(searcher, Exact), searcher.sample())
        found, search = entry.timing.answer, ways[entry.setting]
        if recall is not None and batch == 1:  # The budget may allow too few calls to tell a recall.
            found = np.concatenate([found, *(search(slice(i, i + 1)) for i in range(len(found), count))])
        entry.setting = ", ".join(filter(None, [searcher.built, entry.setting]))
        entry.recall, entry.target = self.work.recall(found), recall
        if recall is None and searcher.name != OURS:
            entry.agreement = self.work.agreement(entry.timing.answer)
        return entry

    def _apart(self, kind: type[Searcher]) -> Outcome:
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, "job")).open("wb") as file:
                pickle.dump((self, kind), file, pickle.HIGHEST_PROTOCOL)
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            done = subprocess.run(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", path],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
            if not done.returncode:
                outcome: Outcome = pickle.loads(path.read_bytes())
                return outcome
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return Outcome({}, {kind.name: _reason(f"its process ended with status {done.returncode}. {said}")})


def serve() -> None:
    """Replace the job in the file that the command line names with its outcome."""
    with (path := Path(sys.argv[1])).open("rb") as file:
        trials, kind = pickle.load(file)
    path.write_bytes(pickle.dumps(trials._here(kind)))


def _reason(message: str) -> str:
    return " ".join(message.split())[:_LONGEST_REASON].rstrip(".")
