"""What a `VectorIndex` finds."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, NotAPairError
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.caching import cached_property
from vecsearch.store.ids import Ids

MAX_PAIRS = 20_000_000


def by_query(offsets: Ints, flat: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """A matrix if every query has as many results, and otherwise an array of arrays."""
    count = len(offsets) - 1
    if count <= 1 or (np.diff(offsets) == offsets[1]).all():
        return flat.reshape(count, len(flat) // max(count, 1))
    return np.fromiter((flat[start:stop] for start, stop in pairwise(offsets.tolist())), object, count)


@dataclass(frozen=True, eq=False, repr=False)
class Found:
    """One row for each query, best first. Equal scores are in the order in which the items were added.

    `ids` and `scores` are matrices when every query has as many neighbours, and otherwise arrays of arrays.
    """

    offsets: Ints
    """Query i has `flat_ids[offsets[i]:offsets[i + 1]]`."""
    flat_ids: Ids
    flat_scores: Floats

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def ids(self) -> npt.NDArray[Any]:
        return by_query(self.offsets, self.flat_ids)

    @cached_property
    def scores(self) -> npt.NDArray[Any]:
        return by_query(self.offsets, self.flat_scores)

    def to_dict(self) -> dict[str, Any]:
        return {"ids": [one.tolist() for one in self.ids], "scores": [one.tolist() for one in self.scores]}

    def __iter__(self) -> NoReturn:
        raise NotAPairError(
            "A result has .ids and .scores, and is no pair. For FAISS's `D, I = index.search(queries, k)`, "
            "use vecsearch.adapters.IndexFlatIP or IndexFlatL2."
        )

    def __getitem__(self, place: object) -> NoReturn:
        self.__iter__()

    def __repr__(self) -> str:
        lines = [f"Found for {len(self):,} {'query' if len(self) == 1 else 'queries'}"]
        for ids, scores in zip(self.ids[:5], self.scores[:5], strict=True):
            shown = [f"{one!r} {score:.3f}" for one, score in zip(ids[:5].tolist(), scores, strict=False)]
            lines.append("  " + (", ".join(shown + ["..."] * (len(ids) > 5)) or "none"))
        return "\n".join(lines + ["  ..."] * (len(self) > 5))


@dataclass(frozen=True, eq=False)
class Duplicates:
    """Pairs of ids, the most alike first. Each `first` was added before its `second`."""

    first: Ids
    second: Ids
    scores: Floats
    _rows: Ints

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"<Duplicates: {len(self):,} pairs>"

    @cached_property
    def groups(self) -> list[Ids]:
        """The ids that chains of pairs link. Groups and their members are in the order of adding."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        rows, places, ends = np.unique(self._rows, return_index=True, return_inverse=True)
        links = coo_array((np.ones(len(self), np.bool_), tuple(ends.reshape(2, -1))), (len(rows), len(rows)))
        labels = connected_components(links, directed=False)[1]
        members = np.concatenate((self.first, self.second))[places[labels.argsort(kind="stable")]]
        return [members[start:stop] for start, stop in pairwise([0, *np.bincount(labels).cumsum().tolist()])]

    def to_dict(self) -> dict[str, Any]:
        pairs = {name: getattr(self, name).tolist() for name in ("first", "second", "scores")}
        return {**pairs, "groups": [group.tolist() for group in self.groups]}


def within_limit(pairs: int, threshold: float) -> int:
    if pairs > MAX_PAIRS:
        raise InputError(
            f"More than {MAX_PAIRS:,} pairs meet the threshold {threshold:g}. Make it stricter, "
            "or keep only the best for each with k=1 (-k 1 on the command line)."
        )
    return pairs
