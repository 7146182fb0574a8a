"""`score_pairs`: how well cosines follow people's scores for pairs of words."""

import logging
import re
import time
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from vecsearch.evaluation.correlation import Doubles, pearson, spearman
from vecsearch.evaluation.matching import DEFAULT_VOCABULARY, Matching, missing_words
from vecsearch.evaluation.readers.questions import numbered
from vecsearch.evaluation.readers.scored_pairs import PairSource, ScoredPairs
from vecsearch.evaluation.readers.word_pairs import read_pairs
from vecsearch.index.words import Index, contents
from vecsearch.runtime.arrays import Mask, distinct_rows
from vecsearch.search.metrics import pair_cosines

log = logging.getLogger(__name__)

_TAGGED = re.compile(r".+-[njv]")


@dataclass(frozen=True, eq=False, repr=False)
class PairReport:
    """One model's result on one set of word pairs, whose name is `name`."""

    name: str
    model: str
    is_sample: bool
    spearman: float
    pearson: float
    protocol: Matching
    seconds: float
    pairs: ScoredPairs
    known: Mask
    """For each scored pair, whether both words have a vector."""
    similarities: Doubles
    """The cosines of the known pairs."""
    missing_words: tuple[str, ...]

    @property
    def answered(self) -> int:
        return len(self.similarities)

    @property
    def total(self) -> int:
        return len(self.known)

    @property
    def coverage(self) -> float:
        return self.answered / self.total

    @property
    def unscored(self) -> int:
        return self.pairs.unscored

    def __repr__(self) -> str:
        return (
            f"<PairReport {self.name!r}: Spearman {self.spearman:.4f}, Pearson {self.pearson:.4f}, "
            f"on {self.answered:,} of {self.total:,} pairs>"
        )

    def to_dict(self) -> dict[str, Any]:
        names = ("spearman", "pearson", "coverage", "answered", "total", "unscored", "is_sample", "seconds")
        fields = {name: getattr(self, name) for name in names} | {"candidates": self.protocol.candidates}
        return {"model": self.model, "set": self.name, **fields, "protocol": self.protocol.to_dict()}


def score_pairs(
    index: Index,
    pairs: PairSource = "simlex999",
    *,
    restrict_vocab: int | None = DEFAULT_VOCABULARY,
    case_sensitive: bool = False,
    encoding: str = "utf-8",
) -> PairReport:
    """Correlate cosines with gold scores: a built-in name, a table, or a list of (word, word, score).

    The defaults are gensim's protocol. Pairs with an unknown word are left out, and lower the coverage.
    """
    started = time.perf_counter()
    protocol = Matching(restrict_vocab, bool(case_sensitive)).applied_to(index)
    pairs = read_pairs(pairs, encoding)
    words, numbers = numbered(list(chain.from_iterable(zip(pairs.left, pairs.right, strict=True))))
    both = numbers.reshape(-1, 2)
    rows, _ = protocol.match(index, words)
    if rows[both].min(axis=1).max() < 0 and all(map(_TAGGED.fullmatch, words)):
        log.warning("%s: the vectors lack the tags -n, -v and -j, so words are matched without.", pairs.name)
        rows, _ = protocol.match(index, [word[:-2] for word in words])
    missing = missing_words(words, both, rows)
    known = rows[both].min(axis=1) >= 0
    if not known.any():
        raise protocol.nothing_known(index, f"pair of {pairs.name}", missing)
    first, second = rows[both[known]].T
    used, places = distinct_rows(np.stack((first, second)), len(index))
    unit = contents(index).store.rows(used)
    similarities = pair_cosines(unit, places[0], unit, places[1]).astype(np.float64)
    name, gold = f"{contents(index).name} on {pairs.name}", pairs.gold[known]
    return PairReport(
        name=pairs.name,
        model=contents(index).name,
        is_sample=contents(index).is_sample,
        spearman=spearman(gold, similarities, name),
        pearson=pearson(gold, similarities, name),
        protocol=protocol,
        seconds=time.perf_counter() - started,
        pairs=pairs,
        known=known,
        similarities=similarities,
        missing_words=missing,
    )
