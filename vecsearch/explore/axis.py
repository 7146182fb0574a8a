"""Words ranked along a direction that pairs of opposites give."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecsearch.errors import InputError, whole_number
from vecsearch.index.inputs import as_list, as_words
from vecsearch.index.lookup import Lookup
from vecsearch.index.words import Index, contents
from vecsearch.runtime.arrays import Floats

_NO_DIRECTION = 1e-5


@dataclass(frozen=True, eq=False, repr=False)
class AxisRanking:
    """Words with their cosines to an axis, highest first. Iterating gives (word, score) pairs."""

    pairs: list[tuple[str, str]]
    """The opposites, as the vocabulary spells them. The first of each marks the positive end."""
    direction: Floats
    """The axis, at unit length."""
    words: list[str]
    scores: Floats

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return zip(self.words, self.scores.tolist(), strict=True)

    def to_dict(self) -> dict[str, Any]:
        return {"pairs": list(map(list, self.pairs)), "words": self.words, "scores": self.scores.tolist()}

    def __repr__(self) -> str:
        lines = [f"  {score:+.3f} {word!r}" for word, score in self]
        if len(lines) > 20:
            lines[10:-10] = ["  ..."]
        return "\n".join([f"{len(self):,} words from {self.pairs[0][0]!r} to {self.pairs[0][1]!r}", *lines])


def pair_words(pairs: Any) -> list[str]:
    """The words of a list of pairs, flat: first, second, first, second and so on."""
    words = []
    for place, pair in enumerate(as_list("pairs", pairs)):
        if len(both := as_words("The words of a pair", pair)) != 2:
            raise InputError(f'pairs must be like [("good", "bad")], but item {place} is {pair!r:.60}')
        words += both
    return words


def rank_along_axis(
    index: Index,
    pairs: Iterable[Sequence[str]],
    words: str | Iterable[str] | None = None,
    *,
    k: int | None = None,
    restrict_vocab: int | None = None,
) -> AxisRanking:
    """Rank `words` by their cosine with the mean of first - second over `pairs`, all at unit length.

    Without `words`, return the `k` (10) words of the vocabulary at each end, leaving out the pairs' own.
    """
    embeddings = contents(index)
    poles = Lookup(embeddings, pair_words(pairs))
    if not poles.words:
        raise InputError('An axis needs at least one pair of opposites, such as ("good", "bad")')
    unit = poles.unit(np.arange(len(poles.words)))
    direction = (unit[::2] - unit[1::2]).mean(axis=0)
    length = np.linalg.norm(direction)
    if length < _NO_DIRECTION:
        raise InputError(
            "The pairs cancel out, so they give no direction. "
            "Each needs two different words, with the positive one first."
        )
    direction /= length

    if words is None:
        own = embeddings.names.take(embeddings.names.spellings(poles.words).values)
        k = 10 if k is None else whole_number("k", k)
        high, low = index.search([direction, -direction], k, restrict_vocab=restrict_vocab, exclude=own).words
        words = high + low
    elif k is not None or restrict_vocab is not None:
        raise InputError("k and restrict_vocab pick words to rank: give either them or the words")
    ranked = Lookup(embeddings, list(dict.fromkeys(as_words("words", words))))
    scores = np.vecdot(ranked.unit(np.arange(len(ranked.words))), direction).clip(-1, 1)
    order = np.argsort(-scores, kind="stable")
    spelled, ends = ranked.spelled(), poles.spelled()
    opposites = list(zip(ends[::2], ends[1::2], strict=True))
    return AxisRanking(opposites, direction, [spelled[place] for place in order], scores[order])
