"""The result of a search."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.index.found import by_query
from vecsearch.runtime.arrays import Ints
from vecsearch.runtime.caching import cached_property
from vecsearch.search.result import Hits

Spelling = str | tuple[str, ...] | None


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours:
    """One row for each query, best first. Equal scores are in the order of the vocabulary.

    `ids` and `scores` are matrices when every query has as many neighbours. Otherwise (a threshold, a skipped
    query, too few candidates) they are arrays of arrays, so that `ids[i]` is always query i's, with no padding.
    """

    _hits: Hits
    _words_at: Callable[[Ints], list[str]]
    _spell: Callable[[], list[Spelling]] | None = None
    skipped: tuple[int, ...] = ()
    """The places of the queries that `unknown="skip"` left unanswered."""

    def __len__(self) -> int:
        return len(self._hits.rows.offsets) - 1

    @cached_property
    def ids(self) -> npt.NDArray[Any]:
        """The neighbours' rows in the index."""
        return by_query(self._hits.rows.offsets, self._hits.rows.values)

    @cached_property
    def scores(self) -> npt.NDArray[Any]:
        return by_query(self._hits.rows.offsets, self._hits.scores)

    @cached_property
    def words(self) -> list[list[str]]:
        words = self._words_at(self._hits.rows.values)
        return [words[start:stop] for start, stop in self._spans()]

    @cached_property
    def queries(self) -> list[Spelling]:
        """The spelling that was used for each query's word or words. None for a vector or a skipped query."""
        return [None] * len(self) if self._spell is None else self._spell()

    def __getitem__(self, query: int) -> list[tuple[str, float]]:
        """One query's (word, score) pairs."""
        query = range(len(self))[query]
        part = slice(*self._hits.rows.offsets[query : query + 2])
        words = self._words_at(self._hits.rows.values[part])
        return list(zip(words, self._hits.scores[part].tolist(), strict=True))

    def __iter__(self) -> Iterator[list[tuple[str, float]]]:
        return map(self.__getitem__, range(len(self)))

    def to_dict(self) -> dict[str, Any]:
        ids, scores = self._hits.rows.values.tolist(), self._hits.scores.tolist()
        return {
            "queries": [list(query) if isinstance(query, tuple) else query for query in self.queries],
            "words": self.words,
            "ids": [ids[start:stop] for start, stop in self._spans()],
            "scores": [scores[start:stop] for start, stop in self._spans()],
            "skipped": list(self.skipped),
        }

    def __repr__(self) -> str:
        lines = [f"Neighbours of {len(self):,} {'query' if len(self) == 1 else 'queries'}"]
        for query in range(min(len(self), 5)):
            found = self[query]
            shown = ", ".join(f"{word!r} {score:.3f}" for word, score in found[:5]) + ", ..." * (
                len(found) > 5
            )
            lines.append(f"  {self.queries[query] or query!r}: {shown or 'none'}")
        return "\n".join(lines + ["  ..."] * (len(self) > 5))

    def __reduce__(self) -> tuple[Any, ...]:
        # Results travel between processes with the words that they name, not with the whole vocabulary.
        rows = np.unique(self._hits.rows.values)
        named = dict(zip(rows.tolist(), self._words_at(rows), strict=True))
        return Neighbours, (self._hits, partial(_look_up, named), partial(list, self.queries), self.skipped)

    def _spans(self) -> Iterator[tuple[int, int]]:
        return pairwise(self._hits.rows.offsets.tolist())


def _look_up(words: dict[int, str], rows: Ints) -> list[str]:
    return [words[row] for row in rows.tolist()]
