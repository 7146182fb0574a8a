"""Fast, exact search for embeddings, and evaluation for word vectors.

Names are imported on first use, so that the command line starts without NumPy, FAISS or Numba.
"""

import time
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vecsearch.corpus.counts import count_contexts as count_contexts
    from vecsearch.corpus.matrix import ContextMatrix as ContextMatrix
    from vecsearch.corpus.matrix import SharedContext as SharedContext
    from vecsearch.corpus.training import train as train
    from vecsearch.errors import FileError as FileError
    from vecsearch.errors import InputError as InputError
    from vecsearch.errors import MissingFileError as MissingFileError
    from vecsearch.errors import MissingPackageError as MissingPackageError
    from vecsearch.errors import UnknownIdError as UnknownIdError
    from vecsearch.errors import UnknownOptionError as UnknownOptionError
    from vecsearch.errors import UnknownWordError as UnknownWordError
    from vecsearch.errors import VecsearchError as VecsearchError
    from vecsearch.evaluation.analogies.results import AnalogyReport as AnalogyReport
    from vecsearch.evaluation.analogies.scoring import score_analogies as score_analogies
    from vecsearch.evaluation.comparison import Comparison as Comparison
    from vecsearch.evaluation.comparison import compare_analogies as compare_analogies
    from vecsearch.evaluation.comparison import compare_pairs as compare_pairs
    from vecsearch.evaluation.pairs import PairReport as PairReport
    from vecsearch.evaluation.pairs import score_pairs as score_pairs
    from vecsearch.evaluation.readers.analogy_sets import read_analogies as read_analogies
    from vecsearch.evaluation.readers.questions import AnalogySet as AnalogySet
    from vecsearch.evaluation.sts import StsReport as StsReport
    from vecsearch.evaluation.sts import score_sts as score_sts
    from vecsearch.explore.axis import AxisRanking as AxisRanking
    from vecsearch.explore.axis import rank_along_axis as rank_along_axis
    from vecsearch.explore.maps import WordMap as WordMap
    from vecsearch.explore.maps import map_words as map_words
    from vecsearch.index.found import Duplicates as Duplicates
    from vecsearch.index.found import Found as Found
    from vecsearch.index.loading import load as load
    from vecsearch.index.neighbours import Neighbours as Neighbours
    from vecsearch.index.sharded.index import ShardedFound as ShardedFound
    from vecsearch.index.sharded.index import ShardedIndex as ShardedIndex
    from vecsearch.index.subsets import Subset as Subset
    from vecsearch.index.vectors import VectorIndex as VectorIndex
    from vecsearch.index.words import Index as Index
    from vecsearch.search.approximate.tuning import Tuning as Tuning
    from vecsearch.sentences.encoder import Coverage as Coverage
    from vecsearch.sentences.encoder import SentenceEncoder as SentenceEncoder
    from vecsearch.sentences.finder import SentenceIndex as SentenceIndex

# The lines above are the one list of public names.
_IMPORTS = [
    line.split() for line in Path(__file__).read_text("utf-8").splitlines() if line.startswith("    from ")
]
_HOMES = {name: module for _, module, _, name, *_ in _IMPORTS}
__all__ = sorted(_HOMES)
_IMPORTED_AT = time.time_ns()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'vecsearch' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
