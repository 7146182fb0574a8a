"""`SentenceIndex`: the nearest sentences of a corpus, and its near-duplicates, by the exact engine."""

import copy
import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vecsearch.errors import InputError, one_of
from vecsearch.index.found import Duplicates, within_limit
from vecsearch.index.keywords import RunOptions, Wanted
from vecsearch.index.neighbours import Neighbours
from vecsearch.index.rows import Questions, RowIndex
from vecsearch.runtime.arrays import Floats, Ints, Mask, Ragged
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.parallel import Progress
from vecsearch.search.engines import ENGINES
from vecsearch.search.request import Filter, Queries
from vecsearch.search.result import Hits
from vecsearch.sentences.batches import Sentences, as_sentences
from vecsearch.sentences.encoder import Coverage, SentenceEncoder
from vecsearch.sentences.line_files import as_corpus
from vecsearch.sentences.twins import Twins, twin_keys
from vecsearch.store.segment import Segment, allocate, by_blocks, normalize
from vecsearch.store.snapshot import Store
from vecsearch.text.word_table import Hashes

MOST_ALIKE = 0.998
"""The highest score of lines that are not twins, however alike their vectors are."""


@dataclass(frozen=True, eq=False, repr=False)
class SentenceDuplicates(Duplicates):
    """Their ids are the sentences' places in the corpus."""

    _corpus: list[Any]

    @property
    def sentences(self) -> list[tuple[str, str]]:
        return list(zip(_texts(self._corpus, self.first), _texts(self._corpus, self.second), strict=True))

    @cached_property
    def identical(self) -> Mask:
        """Whether each pair's texts are equal. A score of 1 allows another order of the words."""
        same: Mask = self.scores == 1
        texts = _texts(self._corpus, self.first[same]), _texts(self._corpus, self.second[same])
        same[same] = list(map(operator.eq, *texts))
        return same

    def to_dict(self) -> dict[str, Any]:
        pairs = [list(pair) for pair in self.sentences]
        return {**super().to_dict(), "identical": self.identical.tolist(), "sentences": pairs}


class SentenceIndex:
    """Sentences, or a file's lines, ready to search. Twins score 1, and other lines their cosine, short of 1."""

    def __init__(
        self, encoder: SentenceEncoder, sentences: Sentences | PathLike, *, progress: Progress | None = None
    ) -> None:
        if not isinstance(encoder, SentenceEncoder):
            raise InputError(f"encoder must be a SentenceEncoder, not {type(encoder).__name__}")
        self.sentences = list(as_sentences("sentences", as_corpus(sentences)))
        if not self.sentences:
            raise InputError("The corpus has no sentences")
        self.encoder = copy.copy(encoder)  # A later fit of the original must not reach the queries.
        segment, self._keys, self.coverage = self._encoded(
            self.sentences, "sentences of the corpus", progress
        )
        self._rows = RowIndex(Store(segment), self.encoder.threads)

    def __len__(self) -> int:
        return len(self.sentences)

    def __repr__(self) -> str:
        return f"<SentenceIndex: {len(self):,} sentences, {self.encoder.dimensions} dimensions>"

    def nearest(
        self,
        queries: Sentences,
        k: int | None = None,
        *,
        threshold: float | None = None,
        engine: str = "auto",
        progress: Progress | None = None,
    ) -> Neighbours:
        """The `k` (10) nearest sentences to each query or, with `threshold`, all that score at least that.

        The result's `words` are the sentences, and its `ids` their places in the corpus. A query with no
        known word finds only its twins. If it has none, it is listed in `skipped`.
        """
        listed, wanted = as_sentences("queries", queries), self._wanted(k, threshold, engine, progress)
        asked, keys, _ = self._encoded(listed, "queries")
        twins = Twins.find(self._keys, keys, wanted.k)
        usable = _needs_search(asked.norms, twins.counts, wanted)
        questions = Questions(usable, lambda places: (Queries(asked.rows(places)), None))
        hits = self._rows.answer(questions, wanted, Filter())
        hits = self._after_twins(twins.of(slice(None)), hits, keys, wanted.k)
        skipped = tuple(np.flatnonzero((asked.norms == 0) & (twins.counts == 0)).tolist())
        return Neighbours(hits, partial(_texts, self.sentences), partial(list, _as_texts(listed)), skipped)

    def duplicates(
        self,
        threshold: float = 0.95,
        k: int | None = None,
        *,
        engine: str = "auto",
        progress: Progress | None = None,
    ) -> SentenceDuplicates:
        """Every pair that scores at least `threshold`. With `k`, each sentence's best `k` before it."""
        if threshold is None:
            raise InputError("threshold must be a finite number, not None")
        wanted = self._wanted(k, threshold, engine, progress)
        twins = Twins.find(self._keys, None, wanted.k)
        found, count = [], within_limit(int(twins.counts.sum()), threshold)
        asked = _needs_search(self._rows.store.norms, twins.counts, wanted)
        for block, hits in self._rows.earlier(asked, wanted):
            found.append(self._after_twins(twins.of(block), hits, self._keys[block], wanted.k))
            count = within_limit(count + len(found[-1].scores) - int(twins.counts[block].sum()), threshold)
        rows, scores = Hits.join(found).as_pairs()
        return SentenceDuplicates(rows[0], rows[1], scores, rows, self.sentences)

    def _wanted(
        self, k: int | None, threshold: float | None, engine: str, progress: Progress | None
    ) -> Wanted:
        options = {"threshold": threshold, "engine": one_of("engine", engine, ENGINES), "progress": progress}
        wanted = Wanted.of(k, 10, options, RunOptions)
        if threshold is not None and threshold > 1:
            raise InputError(f"threshold is a cosine, so it can be at most 1, not {threshold:g}")
        return wanted

    def _after_twins(self, twins: Ragged, hits: Hits, keys: Hashes, k: int | None) -> Hits:
        """For each line of these `keys`, its twins and then its other hits, `k` in all."""
        others = hits.only(self._keys[hits.rows.values] != keys[hits.rows.owners])
        scores = np.minimum(others.scores, MOST_ALIKE)
        both = Hits.join([Hits(twins, np.ones(len(twins.values), np.float32)), Hits(others.rows, scores)])
        both = both.take(np.arange(2 * len(keys)).reshape(2, -1).T)
        ranks = np.arange(len(both.scores)) - both.rows.offsets[both.rows.owners]
        return both if k is None else both.only(ranks < k)

    def _encoded(
        self, sentences: list[Any], what: str, progress: Progress | None = None
    ) -> tuple[Segment, Hashes, Coverage]:
        """Encoded straight into a store's memory, so that a large corpus is held only once."""
        width = self.encoder.dimensions
        image, vectors = allocate(len(sentences), width)
        coverage = self.encoder._encode(sentences, vectors, progress=progress)
        coverage.warn(what)
        norms, keys = np.empty(len(vectors), np.float32), np.empty(len(vectors), np.uint64)

        def finish(part: slice) -> None:
            norms[part] = normalize(vectors[part], vectors[part])
            keys[part] = twin_keys(_as_texts(sentences[part]), vectors[part])

        by_blocks(finish, len(vectors), width, self.encoder.threads)
        return Segment.adopt(image, norms, width), keys, coverage


def _needs_search(norms: Floats, twins: Ints, wanted: Wanted) -> Mask:
    """Which lines may have results besides their twins."""
    reachable = wanted.threshold is None or wanted.threshold <= MOST_ALIKE
    needs: Mask = (norms > 0) & (twins < (wanted.k or np.inf)) & reachable
    return needs


def _as_texts(sentences: list[Any]) -> list[str]:
    return [one if isinstance(one, str) else " ".join(one) for one in sentences]


def _texts(sentences: list[Any], places: Ints) -> list[str]:
    return _as_texts([sentences[place] for place in places.tolist()])
