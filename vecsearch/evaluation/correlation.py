"""Pearson's and Spearman's correlations, without the second that importing scipy.stats takes."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError

Doubles: TypeAlias = npt.NDArray[np.float64]


def weighted_ranks(values: Doubles, weights: Doubles) -> Doubles:
    """Ranks from 1, ties at their mean, when each value occurs `weights` (... x values) times."""
    order = np.argsort(values)
    _, starts, levels = np.unique(values[order], return_index=True, return_inverse=True)
    sizes = np.add.reduceat(weights[..., order], starts, axis=-1)
    ranks = np.empty(weights.shape)
    ranks[..., order] = (sizes.cumsum(axis=-1) - (sizes - 1) / 2)[..., levels]
    return ranks


def weighted_pearson(first: Doubles, second: Doubles, weights: Doubles) -> Doubles:
    """The correlation along the last axis. NaN where either side is constant."""
    with np.errstate(all="ignore"):
        shares = weights / weights.sum(axis=-1, keepdims=True)
        x, y = (side - np.vecdot(shares, side)[..., None] for side in (first, second))
        spread = np.sqrt(np.vecdot(shares, x * x) * np.vecdot(shares, y * y))
        return np.asarray(np.vecdot(shares, x * y) / spread).clip(-1, 1)


def correlations(gold: Doubles, predicted: Doubles, name: str) -> tuple[float, float]:
    """Pearson's and Spearman's. Never NaN: where no correlation exists, an error that starts with `name`."""
    if len(gold) < 2:
        raise InputError(f"{name}: a correlation needs at least two scored pairs, not {len(gold)}")
    for what, side in (("gold score", gold), ("similarity", predicted)):
        if side.min() == side.max():
            raise InputError(f"{name}: every pair has the {what} {side[0]:g}, so there is no correlation")
    once = np.ones(len(gold))
    linear = weighted_pearson(gold / np.abs(gold).max(), predicted / np.abs(predicted).max(), once)
    ranked = weighted_pearson(weighted_ranks(gold, once), weighted_ranks(predicted, once), once)
    return float(linear), float(ranked)
