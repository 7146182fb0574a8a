"""Pairs of words or sentences with people's scores."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from vecsearch.errors import InputError
from vecsearch.evaluation.correlation import Doubles
from vecsearch.evaluation.readers.tables import items_of
from vecsearch.runtime.files import PathLike

Entry: TypeAlias = tuple[str, str, float | None]


@dataclass(frozen=True, eq=False, repr=False)
class ScoredPairs:
    """The pairs of a set that have a score."""

    name: str
    left: list[str]
    right: list[str]
    gold: Doubles
    unscored: int
    """How many more have a blank one."""
    files: tuple[Path, ...]

    @classmethod
    def of_entries(cls, name: str, entries: list[Entry], *files: PathLike) -> "ScoredPairs":
        """The last of `files` holds the scores."""
        scored = [entry for entry in entries if entry[2] is not None]
        if not scored:
            source = files[-1] if files else "the list"
            raise InputError(f"There are no scored pairs: {source} gives no pair a score.")
        left, right, gold = map(list, zip(*scored, strict=True))
        return cls(name, left, right, np.array(gold), len(entries) - len(scored), tuple(map(Path, files)))

    @classmethod
    def of_rows(cls, rows: "ScoredPairs | Iterable[Sequence[str | float]]") -> "ScoredPairs":
        """Each row is two texts, with their score before or after them."""
        if isinstance(rows, ScoredPairs):
            return rows
        return cls.of_entries("pairs", [_entry(*item) for item in items_of(rows, "pairs with scores")])


PairSource: TypeAlias = PathLike | ScoredPairs | Iterable[Sequence[str | float]]


def _entry(place: int, row: Any) -> Entry:
    with suppress(TypeError, ValueError):
        first, second, third = row
        left, right, score = (first, second, third) if isinstance(first, str) else (second, third, first)
        if isinstance(left, str) and isinstance(right, str) and math.isfinite(float(score)):
            return left, right, float(score)
    raise InputError(f"Expected a list of pairs (text, text, finite score): item {place} is {row!r:.80}")
