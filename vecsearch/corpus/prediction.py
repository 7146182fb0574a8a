"""word2vec and fastText, trained by gensim on the same words that counting sees."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from vecsearch.corpus.tokens import TokenStream
from vecsearch.errors import MissingPackageError
from vecsearch.runtime.parallel import Progress, spans
from vecsearch.text.word_table import Ids

LONGEST_SENTENCE = 10_000
"""gensim ignores whatever a sentence holds beyond this, so longer lines are cut into several."""
BLOCK = 2**16
_BUCKETS_A_WORD = 10
_MOST_BUCKETS = 2_000_000


class Settings(NamedTuple):
    """The keywords of gensim's models that `train` sets."""

    vector_size: int
    window: int
    epochs: int
    sg: bool
    seed: int
    workers: int


def predict_contexts(stream: TokenStream, method: str, settings: Settings, progress: Progress | None) -> Any:
    """A trained gensim model, with its words in the stream's order."""
    try:
        from gensim.models import FastText, Word2Vec
    except ImportError:
        raise MissingPackageError(f"Training {method}", "gensim") from None
    options = {
        **settings._asdict(),
        "min_count": 1,
        "sorted_vocab": 0,
    }  # The vocabulary is chosen and sorted.
    if method == "fasttext":
        # fastText's own 2,000,000 buckets would make a file of 800 MB from any corpus, however small.
        options["bucket"] = min(_BUCKETS_A_WORD * len(stream.words), _MOST_BUCKETS)
    model = (FastText if method == "fasttext" else Word2Vec)(**options)
    model.build_vocab_from_freq(dict(zip(stream.words, stream.counts.tolist(), strict=True)))
    sentences = _Sentences(stream, settings.epochs, progress)
    try:
        model.train(sentences, total_words=int(stream.counts.sum()), epochs=settings.epochs)
    finally:
        sentences.stopped = True
    if sentences.error is not None:
        raise sentences.error
    return model


def has_neighbours(stream: TokenStream) -> bool:
    """Whether some line has two words of the vocabulary."""
    return any(stop - start > 1 for _, numbers, cuts in _blocks(stream) for start, stop in cuts)


def _blocks(stream: TokenStream) -> Iterator[tuple[int, Ids, list[tuple[int, int]]]]:
    """Blocks of whole sentences, without rare words: the stream's position, the words, each (start, stop)."""
    held = np.empty(0, np.int32)
    for start, stop in spans(stream.length, BLOCK):
        block = np.empty(stop - start, np.int32)
        stream.read(start, block)
        block = np.concatenate([held, block[block != stream.rare]])
        ends = np.flatnonzero(block == stream.line_end)
        numbers, cuts = np.delete(block, ends), [0, *(ends - np.arange(len(ends))).tolist()]
        cuts.append(len(numbers) - (len(numbers) - cuts[-1]) % LONGEST_SENTENCE)
        held = numbers[cuts[-1] :]
        yield stop, numbers, [span for a, b in pairwise(cuts) for span in spans(b, LONGEST_SENTENCE, a)]


class _Sentences:
    """The corpus as gensim reads it: lists of words, once for each epoch, from a thread of its own."""

    def __init__(self, stream: TokenStream, epochs: int, progress: Progress | None) -> None:
        self.stream, self.epochs, self.progress = stream, epochs, progress
        self.words = np.array(stream.words, object)
        self.epoch = 0
        self.stopped = False
        self.error: BaseException | None = None

    def __iter__(self) -> Iterator[list[str]]:
        length = self.stream.length
        try:
            for done, numbers, cuts in _blocks(self.stream):
                words = self.words[numbers].tolist()
                for start, stop in cuts:
                    if self.stopped:
                        return
                    yield words[start:stop]
                if self.progress is not None:
                    self.progress(self.epoch * length + done, self.epochs * length)
        except GeneratorExit:
            raise
        except BaseException as error:  # In gensim's thread, it would leave the training waiting for ever.
            self.error = self.error or error
            self.stopped = True
        self.epoch += 1
