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
        result: Doubles = np.vecdot(shares, x * y) / np.sqrt(
            np.vecdot(shares, x * x) * np.vecdot(shares, y * y)
        )
    return result.clip(-1, 1)


def _sides(gold: npt.ArrayLike, predicted: npt.ArrayLike, name: object) -> tuple[Doubles, Doubles]:
    sides = np.asarray(gold, np.float64), np.asarray(predicted, np.float64)
    if len(sides[0]) < 2:
        raise InputError(f"{name}: a correlation needs at least two scored pairs, not {len(sides[0])}")
    for what, side in zip(("gold score", "similarity"), sides, strict=True):
        if side.min() == side.max():
            raise InputError(f"{name}: every pair has the {what} {side[0]:g}, so there is no correlation")
    return sides


def pearson(gold: npt.ArrayLike, predicted: npt.ArrayLike, name: object = "The test set") -> float:
    """Never NaN: where no correlation exists, an error that starts with `name`."""
    x, y = (side / np.abs(side).max() for side in _sides(gold, predicted, name))
    return float(weighted_pearson(x, y, np.ones(len(x))))


def spearman(gold: npt.ArrayLike, predicted: npt.ArrayLike, name: object = "The test set") -> float:
    """`pearson` of the ranks."""
    x, y = (weighted_ranks(side, np.ones(len(side))) for side in _sides(gold, predicted, name))
    return pearson(x, y)
