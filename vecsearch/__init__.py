"""Fast, exact search and evaluation for word vectors.

Names are imported on first use, so that the command line starts without NumPy, FAISS or Numba.
"""

import time
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vecsearch.corpus.counts import count_contexts as count_contexts
    from vecsearch.corpus.matrix import ContextMatrix as ContextMatrix
    from vecsearch.corpus.training import train as train
    from vecsearch.errors import VecsearchError as VecsearchError
    from vecsearch.evaluation.analogies.scoring import score_analogies as score_analogies
    from vecsearch.evaluation.comparison import compare_analogies as compare_analogies
    from vecsearch.evaluation.comparison import compare_pairs as compare_pairs
    from vecsearch.evaluation.pairs import score_pairs as score_pairs
    from vecsearch.evaluation.readers.analogy_sets import read_analogies as read_analogies
    from vecsearch.evaluation.sts import score_sts as score_sts
    from vecsearch.explore.axis import rank_along_axis as rank_along_axis
    from vecsearch.explore.maps import map_words as map_words
    from vecsearch.index.loading import load as load
    from vecsearch.index.neighbours import Neighbours as Neighbours
    from vecsearch.index.words import Index as Index
    from vecsearch.sentences.encoder import SentenceEncoder as SentenceEncoder
    from vecsearch.sentences.finder import SentenceIndex as SentenceIndex

_HOMES = {
    "ContextMatrix": "corpus.matrix",
    "Index": "index.words",
    "Neighbours": "index.neighbours",
    "SentenceEncoder": "sentences.encoder",
    "SentenceIndex": "sentences.finder",
    "VecsearchError": "errors",
    "compare_analogies": "evaluation.comparison",
    "compare_pairs": "evaluation.comparison",
    "count_contexts": "corpus.counts",
    "load": "index.loading",
    "map_words": "explore.maps",
    "rank_along_axis": "explore.axis",
    "read_analogies": "evaluation.readers.analogy_sets",
    "score_analogies": "evaluation.analogies.scoring",
    "score_pairs": "evaluation.pairs",
    "score_sts": "evaluation.sts",
    "train": "corpus.training",
}
__all__ = list(_HOMES)
_IMPORTED_AT = time.time_ns()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'vecsearch' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"vecsearch.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
