"""How many lists a query has to scan, by the k-th score that its first look finds: the lower, the more."""

from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.search.approximate.tuning import Sample, Setting, assured

_QUERIES_A_BAND = 400
_HALVINGS = 12

Steps = list[tuple[float, int]]


class Look(NamedTuple):
    """What a first look showed of a sample."""

    sample: Sample
    scores: Floats
    """Each query's k-th, at unit length. Where it found too few, -inf."""
    needs: Ints
    """For each true neighbour, the breadth that finds it."""


def setting_for(looks: list[Look], target: float, first: int, most: int) -> Setting | None:
    """The steps at which each sample is assured of `target`. Queries that need over `most` lists are cut off."""
    steps: Steps = []
    for look in looks:
        low, high, best = 0.0, 1 - target, _raised(steps, look, first, 0)
        if not _assures(best, look, first, target):
            return None
        for _ in range(_HALVINGS):
            tried = _raised(steps, look, first, middle := (low + high) / 2)
            low, high, best = (
                (middle, high, tried) if _assures(tried, look, first, target) else (low, middle, best)
            )
        steps = best
    scores = np.concatenate([look.scores for look in looks])
    if not np.isfinite(scores).any():
        return None
    cut = max(
        [float(scores[np.isfinite(scores)].min()), *(score for score, breadth in steps if breadth > most)]
    )
    return Setting(first, cut, tuple(sorted(step for step in steps if step[0] > cut)))


def _breadths(steps: Steps, scores: Floats, first: int) -> Ints:
    breadths = np.where(scores > -np.inf, first, np.iinfo(np.int64).max)
    for score, breadth in steps:
        np.maximum(breadths, breadth, out=breadths, where=scores <= score)
    return breadths


def _assures(steps: Steps, look: Look, first: int, target: float) -> bool:
    owners = look.sample.exact.rows.owners
    are_found = look.needs <= _breadths(steps, look.scores, first)[owners]
    return bool(assured(look.sample.shares(owners, are_found)) >= target)


def _raised(steps: Steps, look: Look, first: int, share: float) -> Steps:
    """With a step more for each band of like scores that would miss over this share of its neighbours."""
    steps, scores, needs = list(steps), look.scores, look.sample.exact.rows._replace(values=look.needs)
    order = scores.argsort()[::-1]
    for band in np.array_split(order, max(len(order) // _QUERIES_A_BAND, 1)):
        own = needs.take(band)
        missed = own.values[own.values > _breadths(steps, scores[band], first).repeat(own.lengths)]
        if (surplus := len(missed) - int(share * len(own.values))) > 0:
            steps.append((float(scores[band[0]]), int(np.partition(missed, surplus - 1)[surplus - 1])))
    return steps
