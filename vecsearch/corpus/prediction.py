"""word2vec and fastText, trained by gensim on the same words that counting sees."""

from collections.abc import Iterator
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

from vecsearch.corpus.tokens import TokenStream
from vecsearch.errors import MissingPackageError
from vecsearch.runtime.parallel import Progress, spans

LONGEST_SENTENCE = 10_000
"""gensim ignores whatever a sentence holds beyond this, so longer lines are cut into several."""
BLOCK = 2**16
_BUCKETS_A_WORD = 10
_MOST_BUCKETS = 2_000_000


def predict_contexts(stream: TokenStream, method: str, progress: Progress | None, **settings: Any) -> Any:
    """A gensim model with these `settings`, trained, with its words in the stream's order."""
    try:
        from gensim.models import FastText, Word2Vec
    except ImportError:
        raise MissingPackageError(f"Training {method}", "gensim") from None
    if method == "fasttext":
        # fastText's own 2,000,000 buckets would make a file of 800 MB from any corpus, however small.
        settings["bucket"] = min(_BUCKETS_A_WORD * len(stream.words), _MOST_BUCKETS)
    model = (FastText if method == "fasttext" else Word2Vec)(min_count=1, sorted_vocab=0, **settings)
    model.build_vocab_from_freq(dict(zip(stream.words, stream.counts.tolist(), strict=True)))
    epochs = _Epochs(stream, model.epochs, progress)
    model.train(epochs, total_words=int(stream.counts.sum()), epochs=model.epochs)
    if epochs.error is not None:
        raise epochs.error
    return model


def sentences(stream: TokenStream, progress: Progress | None = None) -> Iterator[list[str]]:
    """Lists of words, without the rare ones."""
    rare, names = len(stream.words), np.array([*stream.words, None, None], object)  # A line's end is None.

    def blocks() -> Iterator[list[Any]]:
        for start, stop in spans(stream.length, BLOCK):
            numbers = stream.read(start, stop)
            yield names[numbers[numbers != rare]].tolist()
            if progress is not None:
                progress(stop, stream.length)

    for in_line, line in groupby(chain.from_iterable(blocks()), bool):
        while in_line and (sentence := list(islice(line, LONGEST_SENTENCE))):
            yield sentence


class _Epochs:
    """The corpus as gensim reads it: once for each epoch, from a thread of its own."""

    def __init__(self, stream: TokenStream, epochs: int, progress: Progress | None) -> None:
        self.stream, self.epoch = stream, 0
        self.progress = progress and (lambda done, total: progress(self.epoch * total + done, epochs * total))
        self.error: BaseException | None = None

    def __iter__(self) -> Iterator[list[str]]:
        try:
            yield from sentences(self.stream, self.progress) if self.error is None else ()
        except BaseException as error:  # In gensim's thread, it would leave the training waiting for ever.
            self.error = error
        self.epoch += 1
