"""Gives every pair its final score. For a few queries, any formula, and rows that all but tie."""

from collections.abc import Iterator

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.parallel import spans
from vecsearch.search.engines.engine import NS_TO_READ_A_BYTE, Pass, Plan, Task
from vecsearch.search.job import LOWEST, Job

_NS_A_MULTIPLY = 1 / 25
_CHUNK = 64
_TILE_SCORES = 2**16
_GROUPS_A_NEIGHBOUR = 8
_ROWS_A_SPARE_SURVIVOR = 64


def offers(task: Task) -> Iterator[Plan]:
    terms = 1 if task.linear or task.queries.terms is None else task.queries.terms.shape[1]
    cost = task.rows * task.width * (4 * NS_TO_READ_A_BYTE + task.count * terms * _NS_A_MULTIPLY)
    yield Plan(lambda job: Exhaustive, cost, _CHUNK, products=4 * terms)


class Exhaustive(Pass):
    def scan(self, start: int, stop: int) -> None:
        job = self.job
        for first, last in spans(stop, max(_TILE_SCORES // max(len(job), len(job.vectors)), 64), start):
            scores = job.score_all(slice(first, last))
            lines, queries = survivors(job, scores, np.maximum(job.floor, self.finalists.bar), 0)
            self.finalists.add(queries, lines + first, scores[lines, queries])


def survivors(job: Job, scores: Floats, floor: Floats, slack: float | Floats) -> tuple[Ints, Ints]:
    """The (line, query) of each score that could reach `floor`, where each lies within `slack` of its final one."""
    with np.errstate(over="ignore"):
        alive = scores >= np.maximum(floor - slack, LOWEST)
        if job.k and np.count_nonzero(alive) > len(job) * (2 * job.k + len(scores) // _ROWS_A_SPARE_SURVIVOR):
            np.maximum(job.floor, _reached_by(job.k, scores) - slack, out=job.floor)
            alive &= scores >= job.floor - slack
    if alive.flags.c_contiguous:  # Either way is several times faster than `alive.nonzero()`.
        return np.divmod(alive.ravel().nonzero()[0], alive.shape[1])
    queries, lines = np.divmod(alive.T.ravel().nonzero()[0], len(alive))
    return lines, queries


def _reached_by(k: int, scores: Floats) -> Floats:
    """For each column, a score that k of its lines reach."""
    # Selecting is slow, so do it among the maxima of some groups, which nearly always hold the best k.
    groups = 1 if k == 1 else _GROUPS_A_NEIGHBOUR * k
    if (depth := len(scores) // groups) > 1:
        scores = scores[: depth * groups].reshape(depth, groups, -1).max(axis=0)
    ordered = scores.T.copy()
    ordered.partition(-k)
    return ordered[:, -k]
