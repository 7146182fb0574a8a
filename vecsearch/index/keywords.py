"""The options that every search takes."""

from collections.abc import Iterable
from math import isfinite
from numbers import Real
from typing import TypedDict

import numpy as np

from vecsearch.errors import InputError, one_of, whole_number
from vecsearch.index.lookup import as_words, find_rows, unknown_word
from vecsearch.runtime.parallel import Progress
from vecsearch.search.request import Selection
from vecsearch.store.vocabulary import Vocabulary


class SearchOptions(TypedDict, total=False):
    threshold: float | None
    """Return the neighbours that score at least this: all of them, unless `k` is given too."""
    restrict_vocab: int | None
    """Only the first N words are candidates."""
    candidates: Iterable[str] | None
    """Only these words are candidates, each in the one spelling that a query would use."""
    exclude: Iterable[str] | None
    """No spelling of these words is a candidate."""
    metric: str
    """"cosine" (the default), or "dot" for the product of the vectors at their original lengths."""
    unknown: str
    """"error" (the default), or "skip" to leave queries with an unknown word empty, and drop unknown candidates."""
    engine: str
    threads: int | None
    progress: Progress | None


def skips_unknown(options: SearchOptions) -> bool:
    return one_of("unknown", options.get("unknown", "error"), ("error", "skip")) == "skip"


def by_dot(options: SearchOptions) -> bool:
    return one_of("metric", options.get("metric", "cosine"), ("cosine", "dot")) == "dot"


def selection_for(vocabulary: Vocabulary, k: int | None, default_k: int, options: SearchOptions) -> Selection:
    """What `k` and `options` select, once they are checked."""
    for name in options.keys() - SearchOptions.__optional_keys__:
        raise TypeError(
            f"Unknown option {name!r}. The options are {', '.join(SearchOptions.__annotations__)}"
        )
    threshold, stop = options.get("threshold"), options.get("restrict_vocab")
    if threshold is not None and not (isinstance(threshold, Real) and isfinite(threshold)):
        raise InputError(f"threshold must be a finite number, not {threshold!r}")
    if k is not None:
        k = whole_number("k", k)
    elif threshold is None:
        k = default_k
    banned = None
    if (candidates := options.get("candidates")) is not None:
        words = as_words("candidates", candidates)
        rows = find_rows(vocabulary, words)
        if (rows < 0).any() and not skips_unknown(options):
            raise unknown_word(vocabulary, words[rows.argmin()])
        banned = np.ones(len(vocabulary), np.bool_)
        banned[rows[rows >= 0]] = False
    if (exclude := options.get("exclude")) is not None:
        banned = np.zeros(len(vocabulary), np.bool_) if banned is None else banned
        banned[vocabulary.spellings(as_words("exclude", exclude)).values] = True
    stop = None if stop is None else whole_number("restrict_vocab", stop)
    return Selection(k, None if threshold is None else float(threshold), stop, banned, None, by_dot(options))
