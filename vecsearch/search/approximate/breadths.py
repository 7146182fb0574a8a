"""How many lists a query has to scan, by two *signs* that its first look gives.

A low k-th score means that the neighbours are far, and so may be in many lists. A small *lead* of that score over the
centres around means that many lists are as good as the first, as for a mean of many vectors. The breadth grows
exponentially as either falls: it is the larger of `exp(height - slope x sign)` for the two.
"""

from bisect import bisect_left
from math import inf
from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.search.approximate.tuning import Doubles, Sample, Setting, assured

_HARD_SHARE = 1 / 2
"""Those of a sample that score lowest must reach the recall by themselves, or easy ones would make up for them."""
_WEIGHT_OF_OTHERS = 0.02
"""In the cost, beside the first sample."""
_STRIDES = np.geomspace(0.8, 0.03, 400)
"""Of the random search for the curves."""
_SPARE_FOR_THE_HARDEST = 1.5
_SHARE_PAST_THE_CUT = 0.02
"""Of the made-up samples. Their few lowest scores say little about queries that are harder still."""
_NEVER = -1e3


class Look(NamedTuple):
    """What a first look showed of a sample."""

    sample: Sample
    signs: Floats
    """Each query's k-th score and its lead, at unit length. Where it found too few, -inf."""
    needs: Ints
    """For each true neighbour, the breadth that finds it."""


class _Misses:
    """The neighbours that a first look missed, apart from those of queries that the exact engine gets anyway."""

    def __init__(self, look: Look, target: float, first: int, most: int) -> None:
        owners, self.is_seen = look.sample.exact.rows.owners, look.signs[:, 0] > -inf
        self.signs = np.where(self.is_seen[:, None], look.signs, 0).astype(np.float64)
        is_missed, self.sample, self.target = (look.needs > first) & self.is_seen[owners], look.sample, target
        self.owners, self.logs = owners[is_missed], np.log(np.minimum(look.needs[is_missed], most + 1))
        is_hard = look.signs[:, 0].argsort().argsort() < _HARD_SHARE * len(self.signs)
        self.hard = is_hard[self.owners].nonzero()[0], int((1 - target) * is_hard[owners].sum())
        """Their misses, and how many may stay so."""
        self.spare = self._spare(self.logs)
        """The same for all, about."""

    def curve(self, heights: Doubles, slopes: Doubles) -> Doubles:
        """The logarithm of each query's breadth."""
        return np.maximum(*(heights - slopes * self.signs).T)  # type: ignore[no-any-return]

    def lift(self, curve: Doubles, roughly: bool = False) -> float:
        """How far the curve has to rise to assure the recall."""
        lifts = self.logs - curve[self.owners]
        groups = (lifts, self.spare if roughly else self._spare(lifts)), (lifts[self.hard[0]], self.hard[1])
        return max(
            np.partition(own, ~spare).item(~spare) if len(own) > spare else _NEVER for own, spare in groups
        )

    def _spare(self, lifts: Doubles) -> int:
        """How many of the misses that take the most lifting may stay."""
        owners = self.owners[lifts.argsort()[::-1]]

        def falls_short(count: int) -> bool:
            return bool(assured(1 - self.sample.shares(owners[:count], None, 0)) < self.target)

        return bisect_left(range(1, len(owners) + 1), True, key=falls_short)


def setting_for(looks: list[Look], target: float, first: int, most: int) -> Setting | None:
    """The cheapest curves that assure each sample of `target`. Past `most` lists, the exact engine answers."""
    samples = [_Misses(look, target, first, most) for look in looks]
    if not len(usual := samples[0].signs[samples[0].is_seen]):
        return None
    # No query need go much further than would do for all. If that is too far, the exact engine takes those that would.
    flat = max(sample.lift(np.zeros(len(sample.signs))) for sample in samples)
    widest = min(max(int(_SPARE_FOR_THE_HARDEST * np.exp(flat)) + 1, first), most + 1)
    for sample in samples:
        sample.logs[sample.logs > np.log(widest + 0.5)] = -_NEVER
    low, middle, high = np.quantile(usual, (0.16, 0.5, 0.84), axis=0)
    spreads = np.where(high > low, (high - low) / 2, inf)

    def shaped(shape: Doubles) -> tuple[Doubles, Doubles]:
        slopes = np.abs(shape[:2]) / spreads
        return slopes * middle + (0, shape[2]), slopes

    def breadths(curves: list[Doubles], lift: float) -> list[float]:
        return [
            float(np.exp(np.clip(curve + lift, np.log(first), np.log(widest))).mean()) for curve in curves
        ]

    def cost(shape: Doubles) -> float:
        curves = [sample.curve(*shaped(shape)) for sample in samples]
        lift = max(sample.lift(curve, roughly=True) for sample, curve in zip(samples, curves, strict=True))
        main, *others = breadths(curves, lift)
        return main + _WEIGHT_OF_OTHERS * sum(others)

    random, least = np.random.default_rng(0), cost(best := np.array((1.0, 1.0, 0.0)))
    for stride in _STRIDES:
        if (tried := cost(shape := best + stride * random.standard_normal(3))) < least:
            best, least = shape, tried
    heights, slopes = shaped(best)
    curves = [sample.curve(heights, slopes) for sample in samples]
    lift = max(sample.lift(curve) for sample, curve in zip(samples, curves, strict=True)) + 1e-6
    scores = [own for sample in samples[1:] if len(own := sample.signs[sample.is_seen, 0])]
    cut = min([float(usual[:, 0].min()), *(float(np.quantile(own, _SHARE_PAST_THE_CUT)) for own in scores)])
    pairs = tuple(zip((heights + lift).tolist(), slopes.tolist(), strict=True))
    return Setting(first, cut, pairs, widest, round(breadths(curves, lift)[0]))
