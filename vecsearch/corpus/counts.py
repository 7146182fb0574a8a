"""`count_contexts`: text -> how often each word occurs near each other word."""

from vecsearch.corpus.matrix import ContextMatrix
from vecsearch.corpus.pieces import Corpus
from vecsearch.corpus.tokens import TokenStream, read_tokens
from vecsearch.corpus.windows import count_windows
from vecsearch.errors import InputError, one_of, whole_number
from vecsearch.runtime.parallel import Progress, thread_count

MAX_WINDOW = 1000
SIDES = ("both", "after")


def count_contexts(
    corpus: Corpus,
    window: int = 4,
    *,
    side: str = "both",
    min_count: int = 1,
    max_words: int | None = None,
    keep_case: bool = False,
    encoding: str = "utf-8",
    threads: int | None = None,
    progress: Progress | None = None,
) -> ContextMatrix:
    """Count, for each word, the words up to `window` places from it in the same line.

    `corpus` is a file's path, or lines of text. `side="after"` counts only the words that follow, so with
    `window=1` it gives bigrams. The vocabulary is the `max_words` most frequent words that occur `min_count`
    times. Words left out keep their places, so no count depends on those two. `progress` runs twice:
    for reading, and for counting.
    """
    window, side = at_most("window", window, MAX_WINDOW), one_of("side", side, SIDES)
    threads = thread_count(threads)
    with read_tokens(corpus, min_count, max_words, keep_case, encoding, threads, progress) as stream:
        return count_stream(stream, window, side, threads, progress)


def at_most(name: str, value: int, most: int) -> int:
    if whole_number(name, value) > most:
        raise InputError(f"{name} can be at most {most:,}, not {value:,}")
    return int(value)


def count_stream(
    stream: TokenStream, window: int, side: str, threads: int, progress: Progress | None
) -> ContextMatrix:
    matrix = count_windows(stream, window if side == "both" else 0, window, threads, progress)
    return ContextMatrix(stream.words, stream.words, matrix, stream.counts, stream.tokens, threads=threads)
