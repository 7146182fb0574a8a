"""`score_pairs`: how well cosines follow people's scores for pairs of words."""

import logging
import re
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecsearch.evaluation.correlation import Doubles, correlations
from vecsearch.evaluation.matching import DEFAULT_VOCABULARY, Matches, Matching, nothing_known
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
    embeddings = contents(index)
    protocol = Matching(restrict_vocab, bool(case_sensitive)).applied_to(embeddings)
    pairs = read_pairs(pairs, encoding)
    words, numbers = numbered([word for pair in zip(pairs.left, pairs.right, strict=True) for word in pair])
    matches, both = Matches(embeddings, protocol, words), numbers.reshape(-1, 2)
    if matches.rows[both].min(axis=1).max() < 0 and all(map(_TAGGED.fullmatch, words)):
        log.warning("%s: the vectors lack the tags -n, -v and -j, so words are matched without.", pairs.name)
        matches = Matches(embeddings, protocol, [word[:-2] for word in words])
    known = matches.rows[both].min(axis=1) >= 0
    if not known.any():
        raise nothing_known(embeddings.name, f"pair of {pairs.name} ({protocol})", matches.missing(both))
    used, (first, second) = distinct_rows(matches.rows[both[known]].T.copy(), matches.stop)
    unit = embeddings.store.rows(used)
    similarities = pair_cosines(unit, first, unit, second).astype(np.float64)
    pearson, spearman = correlations(pairs.gold[known], similarities, f"{embeddings.name} on {pairs.name}")
    return PairReport(
        name=pairs.name,
        model=embeddings.name,
        is_sample=embeddings.is_sample,
        spearman=spearman,
        pearson=pearson,
        protocol=protocol,
        seconds=time.perf_counter() - started,
        pairs=pairs,
        known=known,
        similarities=similarities,
        missing_words=matches.missing(both),
    )
