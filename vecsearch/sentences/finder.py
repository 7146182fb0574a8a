"""`SentenceIndex`: the nearest sentences of a corpus, and its near-duplicates, by the exact engine."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from vecsearch.arrays import Floats, Ints, Ragged
from vecsearch.errors import InputError, one_of
from vecsearch.files import PathLike
from vecsearch.neighbours import Neighbours
from vecsearch.options import selection_for
from vecsearch.parallel import Progress, run_tasks, spans
from vecsearch.search import planner
from vecsearch.search.queries import Hits, Queries, Selection
from vecsearch.sentences.batches import Sentences, as_sentences
from vecsearch.sentences.encoder import Coverage, SentenceEncoder
from vecsearch.sentences.streams import as_corpus
from vecsearch.store import Store, allocate, normalize

MAX_PAIRS = 20_000_000

_ROUNDING = 1e-6
"""Equal float32 vectors can have a cosine this far below 1."""
_QUERIES_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Duplicates:
    """Pairs of sentences by their places in the corpus, with `first < second`, the most alike first."""

    first: Ints
    second: Ints
    scores: Floats
    _corpus: list[Any] = field(repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def sentences(self) -> list[tuple[str, str]]:
        return list(zip(_texts(self._corpus, self.first), _texts(self._corpus, self.second), strict=True))

    def to_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).tolist() for name in ("first", "second", "scores")}
        return {**arrays, "sentences": [list(pair) for pair in self.sentences]}


class SentenceIndex:
    """Sentences, or a file's lines, ready to search by cosine. One with no known word is never found."""

    def __init__(
        self, encoder: SentenceEncoder, sentences: Sentences | PathLike, *, progress: Progress | None = None
    ) -> None:
        if not isinstance(encoder, SentenceEncoder):
            raise InputError(f"encoder must be a SentenceEncoder, not {type(encoder).__name__}")
        self.sentences = list(as_sentences("sentences", as_corpus(sentences)))
        if not self.sentences:
            raise InputError("The corpus has no sentences")
        self.encoder = encoder.snapshot()
        self.store, self.coverage = self._encoded(self.sentences, "sentences of the corpus", progress)

    def __len__(self) -> int:
        return len(self.sentences)

    def __repr__(self) -> str:
        return f"<SentenceIndex: {len(self):,} sentences, {self.store.dimensions} dimensions>"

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
        known word has no neighbours, and is listed in `skipped`.
        """
        listed, selection = as_sentences("queries", queries), self._selection(k, threshold)
        asked, _ = self._encoded(listed, "queries")
        usable = asked.norms > 0
        hits = self._search(asked.unit[usable], selection, engine, progress).spread(usable)
        texts, skipped = _texts(listed, np.arange(len(listed))), tuple(np.flatnonzero(~usable).tolist())
        return Neighbours(hits, partial(_texts, self.sentences), partial(list, texts), skipped)

    def duplicates(
        self,
        threshold: float = 0.95,
        k: int | None = None,
        *,
        engine: str = "auto",
        progress: Progress | None = None,
    ) -> Duplicates:
        """Every pair whose cosine is at least `threshold`. With `k`, each sentence's best `k` before it."""
        if threshold is None:
            raise InputError("threshold must be a finite number, not None")
        selection = self._selection(k, threshold)
        found, count = [], 0
        # Each block of sentences searches only up to itself, which halves the work.
        for start, stop in spans(len(self), _QUERIES_AT_ONCE):
            rows = start + np.flatnonzero(self.store.norms[start:stop])
            part = replace(selection, stop=stop, excluded=None if k is None else _from_each_on(rows, stop))
            hits = self._search(self.store.unit[rows], part, engine)
            later = rows[hits.rows.owners]
            earlier = hits.rows.values < later
            found.append((hits.rows.values[earlier], later[earlier], hits.scores[earlier]))
            count += len(found[-1][0])
            if count > MAX_PAIRS:
                raise InputError(
                    f"More than {MAX_PAIRS:,} pairs score at least {threshold:g}. Raise the threshold, "
                    "or keep only each sentence's best with -k 1 (k=1 in Python)."
                )
            if progress is not None:
                progress(stop**2, len(self) ** 2)
        first, second, scores = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((second, first, -scores))
        return Duplicates(first[order], second[order], scores[order], self.sentences)

    def _selection(self, k: int | None, threshold: float | None) -> Selection:
        selection = selection_for(self.encoder.index.vocabulary, k, 10, {"threshold": threshold})
        if threshold is None:
            return selection
        if threshold > 1:
            raise InputError(f"threshold is a cosine, so it can be at most 1, not {threshold:g}")
        return replace(selection, floor=min(threshold, 1 - _ROUNDING))

    def _search(
        self, unit: Floats, selection: Selection, engine: str, progress: Progress | None = None
    ) -> Hits:
        one_of("engine", engine, planner.ENGINES)
        hits = planner.search(self.store, Queries(unit), selection, engine, self.encoder.threads, progress)
        return Hits(hits.rows, hits.scores.clip(-1, 1))

    def _encoded(
        self, sentences: list[Any], what: str, progress: Progress | None = None
    ) -> tuple[Store, Coverage]:
        """Encoded straight into a store's memory, so that a large corpus is held only once."""
        width = self.encoder.dimensions
        image, vectors = allocate(len(sentences), width)
        coverage = self.encoder.encode_into(sentences, vectors, progress=progress)
        coverage.warn(what)
        parts = [vectors[start:stop] for start, stop in spans(len(vectors), 2**18 // width + 1)] or [vectors]
        norms = run_tasks(lambda part: normalize(part, part), parts, self.encoder.threads)
        return Store.adopt(image, np.concatenate(norms), width), coverage


def _texts(sentences: list[Any], places: Ints) -> list[str]:
    chosen = (sentences[place] for place in places.tolist())
    return [one if isinstance(one, str) else " ".join(one) for one in chosen]


def _from_each_on(rows: Ints, stop: int) -> Ragged:
    """For each row, the rows from it to `stop`."""
    lengths = stop - rows
    return Ragged.from_lengths(lengths, np.arange(lengths.sum()) - (lengths.cumsum() - stop).repeat(lengths))
