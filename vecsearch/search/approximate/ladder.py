"""How many lists a query has to scan, by what its first look finds.

A low k-th score means that the neighbours are far, and so may be in many lists. A small *lead* of that score over the
centres around means that many lists are as good as the first, as for a mean of many vectors.
"""

from math import inf
from typing import NamedTuple, TypeAlias

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.search.approximate.tuning import QUERIES_A_BAND, Sample, Setting, assured

_HALVINGS = 10
_WEIGHT_OF_OTHERS = 0.02

_Steps: TypeAlias = list[tuple[int, float, int]]
"""A sign (0 for the score, 1 for the lead), a value of it, and the breadth for the queries that are no higher."""


class Look(NamedTuple):
    """What a first look showed of a sample."""

    sample: Sample
    signs: Floats
    """Each query's k-th score and its lead, at unit length. Where it found too few, -inf."""
    needs: Ints
    """For each true neighbour, the breadth that finds it."""


def setting_for(looks: list[Look], target: float, first: int, most: int) -> Setting | None:
    """The steps at which each sample is assured of `target`. It is mostly the first whose cost counts."""

    def usual(steps: _Steps, look: Look) -> float:
        return float(np.minimum(_breadths(steps, look.signs, first), most).mean())

    def cost(steps: _Steps) -> float:
        return usual(steps, looks[0]) + _WEIGHT_OF_OTHERS * sum(usual(steps, look) for look in looks[1:])

    steps: _Steps = []
    for look in reversed(looks):  # The first adds only what it still lacks.
        steps = min((_assuring(steps, look, sign, first, target) for sign in (0, 1)), key=cost)
    scores = np.concatenate([look.signs[:, 0] for look in looks])
    if not np.isfinite(scores).any():
        return None
    by_score, by_lead = (tuple(sorted(step[1:] for step in steps if step[0] == sign)) for sign in (0, 1))
    return Setting(
        first, float(scores[np.isfinite(scores)].min()), by_score, by_lead, round(usual(steps, looks[0]))
    )


def ladders(setting: Setting, first: int, most: int, widening: float = 1) -> tuple[Floats, Floats]:
    """For the first look and for what follows, as `probing.widen` takes them. Past `most` lists, it gives up."""
    steps = [(score, inf, breadth) for score, breadth in (*setting.by_score, (setting.cut, inf))]
    steps += [(inf, lead, breadth) for lead, breadth in setting.by_lead]
    later = np.array(steps, np.float32)
    later[:, 2] *= widening
    later[later[:, 2] > max(most, first), 2] = inf
    return np.array([(inf, inf, first)], np.float32), later


def _breadths(steps: _Steps, signs: Floats, first: int) -> Ints:
    breadths = np.where(signs[:, 0] > -inf, first, np.iinfo(np.int64).max)
    for sign, value, breadth in steps:
        np.maximum(breadths, breadth, out=breadths, where=signs[:, sign] <= value)
    return breadths


def _assuring(steps: _Steps, look: Look, sign: int, first: int, target: float) -> _Steps:
    """`steps` and more, so that no band of like queries misses more than one share, the largest that will do."""
    needs, order = look.sample.exact.rows._replace(values=look.needs), look.signs[:, sign].argsort()[::-1]
    bands = [(band, needs.take(band)) for band in np.array_split(order, max(len(order) // QUERIES_A_BAND, 1))]

    def raised(share: float) -> _Steps:
        more = list(steps)
        for band, own in bands:
            missed = own.values[own.values > _breadths(more, look.signs[band], first).repeat(own.lengths)]
            if (surplus := len(missed) - int(share * len(own.values))) > 0:
                more.append((sign, look.signs.item(band[0], sign), np.sort(missed).item(surplus - 1)))
        return more

    low, high = 0.0, 1 - target
    for _ in range(_HALVINGS):
        are_found = (
            needs.values <= _breadths(raised(share := (low + high) / 2), look.signs, first)[needs.owners]
        )
        is_assured = assured(look.sample.shares(needs.owners, are_found)) >= target
        low, high = (share, high) if is_assured else (low, share)
    return raised(low)
