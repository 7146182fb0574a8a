"""`train`: text -> an index, by counting or by prediction."""

import logging
from dataclasses import replace

from vecsearch.corpus.counts import MAX_WINDOW, at_most, count_stream
from vecsearch.corpus.pieces import Corpus
from vecsearch.corpus.prediction import predict_contexts, sentences
from vecsearch.corpus.tokens import TokenStream, read_tokens
from vecsearch.corpus.weighting import WEIGHTINGS
from vecsearch.errors import InputError, one_of, whole_number
from vecsearch.formats.gensim_models import convert
from vecsearch.index.words import Index, contents, index_of
from vecsearch.runtime.parallel import Progress, thread_count

log = logging.getLogger(__name__)

METHODS = ("svd", "word2vec", "fasttext")
MAX_DIMENSIONS = 10_000
_SMALL_CORPUS = 1_000_000
_SMOOTHING = 0.75
_GENSIM_SEEDS = 2**32


def train(
    corpus: Corpus,
    method: str = "svd",
    *,
    dimensions: int = 100,
    window: int = 4,
    min_count: int = 5,
    max_words: int | None = None,
    keep_case: bool = False,
    weighting: str | None = None,
    epochs: int | None = None,
    cbow: bool = False,
    seed: int = 0,
    encoding: str = "utf-8",
    threads: int | None = None,
    progress: Progress | None = None,
) -> Index:
    """Make word vectors from a file or from lines of text. The index keeps each word's count.

    "svd" reduces the `weighting` ("ppmi") of `count_contexts`. "word2vec" and "fasttext" train skip-gram,
    or `cbow`, for `epochs` (5). `progress` starts again for each stage.
    """
    if one_of("method", method, METHODS) == "svd":
        if epochs is not None or cbow:
            raise InputError("epochs and cbow are for the methods word2vec and fasttext, not for svd")
    elif weighting is not None:
        raise InputError(f"weighting is for the method svd, not for {method}")
    weighting = one_of("weighting", "ppmi" if weighting is None else weighting, WEIGHTINGS)
    epochs = 5 if epochs is None else whole_number("epochs", epochs)
    dimensions = at_most("dimensions", dimensions, MAX_DIMENSIONS)
    window = at_most("window", window, MAX_WINDOW)
    seed, workers = whole_number("seed", seed, 0), thread_count(threads)

    with read_tokens(corpus, min_count, max_words, keep_case, encoding, workers, progress) as stream:
        _check_size(stream, dimensions, min_count)
        if method == "svd":
            smoothing = _SMOOTHING if weighting == "ppmi" else None
            cells = count_stream(stream, window, "both", workers, progress)
            cells = cells.weighted(weighting, smoothing=smoothing)
            embeddings = contents(cells.to_index(dimensions, seed=seed, progress=progress))
        else:
            settings = {"vector_size": dimensions, "window": window, "epochs": epochs, "sg": not cbow}
            seed %= _GENSIM_SEEDS
            model = predict_contexts(stream, method, progress, seed=seed, workers=workers, **settings)
            embeddings = convert(model, threads=workers)
    return index_of(replace(embeddings, name=method, counts=stream.counts), threads)


def _check_size(stream: TokenStream, dimensions: int, min_count: int) -> None:
    """Say what a corpus lacks, before any time is spent on it."""
    if (words := len(stream.words)) <= dimensions:
        raise InputError(
            f"The vocabulary is too small. {dimensions:,} dimensions need {dimensions + 1:,} different words "
            f"with a count of {min_count:,} or more. It has {words:,} (in {stream.tokens:,} words of text). "
            "Add text, lower --min-count or --dimensions, or raise --max-words (in Python, with _ for -)."
        )
    if all(len(sentence) < 2 for sentence in sentences(stream)):
        raise InputError(
            "No line of the corpus has two words of the vocabulary, so no word has a context. "
            "Put a sentence or a paragraph on each line."
        )
    if stream.tokens < _SMALL_CORPUS:
        log.warning(
            "The corpus has only %s words, so the vectors will be rough. Good ones take millions.",
            f"{stream.tokens:,}",
        )
