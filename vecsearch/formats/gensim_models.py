"""gensim's objects, the pickles that it saves them in, and the models that it downloads by name."""

import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from vecsearch.errors import FileError, InputError, MissingFileError, MissingPackageError
from vecsearch.formats.assembly import assemble_blocks, block_slices
from vecsearch.formats.request import Request
from vecsearch.runtime.arrays import Ints
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.subwords import Subwords
from vecsearch.store.vocabulary import Vocabulary
from vecsearch.text.streams import Stream

PICKLE_MAGIC = tuple(bytes((0x80, protocol)) for protocol in (2, 3, 4, 5))


def convert(model: Any, threads: int = 1) -> Embeddings:
    """A copy of the vectors in a KeyedVectors, Word2Vec, FastText or Doc2Vec object."""
    return _convert(model, Request(type(model).__name__, threads=threads))


def _convert(model: Any, request: Request) -> Embeddings:
    kind = type(model).__name__
    if request.documents and not hasattr(model, "dv"):
        raise InputError(f"{request.name} has no document vectors: it is a {kind}, not a Doc2Vec model")
    if not request.documents and getattr(model, "dbow", False) and not model.dbow_words:
        raise InputError(
            f"{request.name} is a Doc2Vec model that never trained its word vectors. "
            "Read its document vectors with --documents (documents=True in Python)."
        )
    keyed = model.dv if request.documents else getattr(model, "wv", model)
    if not hasattr(keyed, "index_to_key") or not hasattr(keyed, "vectors"):
        raise InputError(f"{request.name} is a {kind}, not gensim's KeyedVectors or a model that has them")
    # Room that was never filled, and the row of a repeated word, have None for a key.
    rows = np.flatnonzero([key is not None for key in keyed.index_to_key])[: request.limit]
    if not len(rows) or len(keyed.vectors) <= rows[-1]:
        raise InputError(f"{request.name} holds no vectors. Was the model trained?")
    vocabulary = Vocabulary([str(keyed.index_to_key[row]) for row in rows.tolist()])
    dimensions = keyed.vectors.shape[1]
    blocks = (keyed.vectors[rows[part]] for part in block_slices(len(rows), dimensions))
    subwords = None
    if getattr(keyed, "bucket", 0) and keyed.max_n >= max(keyed.min_n, 1):
        buckets = np.array(keyed.vectors_ngrams, np.float32, order="C")
        subwords = Subwords(buckets, int(keyed.min_n), int(keyed.max_n))
    return assemble_blocks(
        request,
        vocabulary,
        blocks,
        dimensions,
        counts=None if request.documents else _real_counts(keyed, rows),
        subwords=subwords,
        format=f"gensim {kind}",
        integer_keys=any(isinstance(key, int | np.integer) for key in keyed.index_to_key),
    )


def _real_counts(keyed: Any, rows: Ints) -> Ints | None:
    """gensim makes up counts that fall by one a word when its source has none."""
    counts = np.asarray(keyed.expandos.get("count", ()))
    if len(counts) <= rows[-1] or counts.dtype.kind not in "iu":
        return None
    known = counts[: len(keyed.index_to_key)].astype(np.int64)
    invented = (np.diff(known[known > 0]) == -1).all()
    return None if invented or known[rows].min() <= 0 else known[rows]


def _gensim(module: str) -> Any:
    try:
        return getattr(__import__("gensim", fromlist=[module]), module)
    except ImportError:
        raise MissingPackageError("Reading gensim's own files and models", "gensim") from None


def read_pickle(stream: Stream, request: Request) -> Embeddings:
    if request.allow_pickle is None:
        raise InputError(
            f"{request.name} is a pickle, and loading one runs any code in it. Save its vectors as .npy or Parquet, "
            "or convert a gensim model with vecsearch index --allow-pickle."
        )
    if not request.allow_pickle:
        raise InputError(
            f"{request.name} is a pickle, as gensim saves them. Loading one runs any code in it. "
            "If you trust its source, pass --allow-pickle (allow_pickle=True in Python)."
        )
    load = _gensim("utils").SaveLoad.load
    try:
        # An absolute path cannot be taken for a URL. Large arrays lie in files beside it.
        path = str(Path(stream.name).absolute())
        model = load(path, mmap=None if path.endswith((".gz", ".bz2")) else "c")
    except MemoryError:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"{request.name} needs {error.filename}, saved beside it") from None
    except Exception as error:  # Unpickling can raise anything.
        raise InputError(
            f"gensim cannot load {request.name}: {error!r}. If an older gensim wrote it, "
            "save it with that one in word2vec format."
        ) from None
    return _convert(model, request)


def local_copy(name: str) -> Path:
    """Where gensim keeps a model of gensim-data."""
    return Path(os.environ.get("GENSIM_DATA_DIR") or Path.home() / "gensim-data", name, f"{name}.gz")


def fetch(name: str) -> Path:
    """The file of a gensim-data model, downloaded unless it is there. The code beside it is not run."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise MissingFileError(f"{name!r} is not the name of a model, such as gensim:glove-wiki-gigaword-100")
    if local_copy(name).is_file():
        return local_copy(name)
    downloader = _gensim("downloader")
    try:
        with redirect_stdout(sys.stderr):  # Its progress must not mix with results.
            models = downloader.info()["models"]
            if name in models:
                return Path(downloader.load(name, return_path=True))
    except Exception as error:  # It raises plain Exception for a wrong checksum.
        raise FileError(f"Cannot download gensim:{name}: {error}") from None
    known = ", ".join(sorted(model for model in models if not model.startswith("_")))
    raise MissingFileError(f"gensim has no model {name!r}. It has: {known}")
