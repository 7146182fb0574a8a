"""The file of a saved encoder: NumPy's .npz, uncompressed and with no pickle.

It holds a versioned JSON header with the options, the fitted arrays, and a 16-byte sketch of each word vector, by
which loading knows the vectors again.
"""

import hashlib
import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, VecsearchError, file_error
from vecsearch.formats.sources import SAMPLE
from vecsearch.index.words import Index, contents
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.files import PathLike, replacing
from vecsearch.sentences.fitting import Fitted
from vecsearch.sentences.frequencies import Tally
from vecsearch.sentences.recipe import Recipe
from vecsearch.sentences.settings import Settings
from vecsearch.sentences.workspace import Model
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.snapshot import Store
from vecsearch.text.signatures import ENCODER_FORMAT

VERSION = 2

_FIRST_SAMPLE = SAMPLE.with_name("sample-0.1.0.npz")
"""The `words` and `vectors` that today's sample lacks, and `rows`: each old row's place in both together."""
_DIRECTIONS = 6
_ROUNDING = 0.02
"""How far another format may move a vector, as a share of its length. 300 numbers at 3 decimals: 0.005."""


def write(path: PathLike, recipe: Recipe, options: dict[str, Any]) -> None:
    """The options go without the index and the threads, and with the contents of any files that they name."""
    store, settings, tally = recipe.embeddings.store, recipe.settings, recipe.fitted.tally
    options = {name: value for name, value in options.items() if name not in ("index", "threads")}
    options["stop_words"] = None if options["stop_words"] is None else sorted(settings.stop_words)
    header = {
        "format": ENCODER_FORMAT,
        "version": VERSION,
        "vectors": _identity(recipe.embeddings),
        "options": {**options, "counts": settings.counts},
        "by_column": settings.by_column,
        "sentences": tally and tally.sentences,
    }
    text = json.dumps(header, default=lambda number: number.item())
    directions = np.random.default_rng(0).standard_normal((store.dimensions, _DIRECTIONS), np.float32)
    arrays: dict[str, Any] = {
        "header": np.frombuffer(text.encode(), np.uint8),
        "directions": directions,
        "sketch": _sketch(store, directions).astype(np.float16),
        "norms": store.norms,
        **{name: step for name, step in recipe.fitted._asdict().items() if isinstance(step, np.ndarray)},
    }
    if tally is not None:
        arrays["tally"] = np.stack([tally.rows, tally.occurrences, tally.holders])
    with replacing(path) as file:
        np.savez(file, **arrays)


def read(path: PathLike, defaults: dict[str, Any]) -> tuple[dict[str, Any], Model]:
    """The options and the model, if the file was saved with the vectors of the index among `defaults`."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            if any(member.compress_type != zipfile.ZIP_STORED for member in zipfile.ZipFile(file).infolist()):
                raise ValueError("it is compressed")
            return _contents(path, saved, defaults)
    except VecsearchError:
        raise
    except OSError as error:
        raise file_error(error, path) from None
    except Exception as error:  # Damage reaches zipfile, NumPy and json, which raise errors of every kind.
        raise InputError(f"{path} is not a saved sentence encoder, or is damaged ({error}).") from None


def _contents(path: PathLike, saved: Any, defaults: dict[str, Any]) -> tuple[dict[str, Any], Model]:
    header, embeddings = json.loads(saved["header"].tobytes()), contents(defaults["index"])
    if header["format"] != ENCODER_FORMAT:
        raise ValueError("another format")
    if header["version"] > VERSION:
        raise InputError(f"{path} is in version {header['version']} of its format. Upgrade vecsearch.")

    def array(name: str, kind: type, *shape: int) -> npt.NDArray[Any]:
        found: npt.NDArray[Any] = saved[name]
        if found.dtype != kind or found.shape != shape or not np.isfinite(found).all():
            raise ValueError(f"a wrong {name}")
        return found

    was, tally, centre, whitening = header["vectors"], None, None, None
    if embeddings.is_sample and was != _identity(embeddings):
        embeddings = _first_sample(len(embeddings.store))
    store = embeddings.store
    rows, width = len(store), store.dimensions
    if was != _identity(embeddings):
        same = False
    elif header["version"] == 1:
        same = np.allclose(saved["probe"], store.rows(np.arange(8) * rows // 8), rtol=1e-3, atol=1e-3)
    else:
        now = _sketch(store, array("directions", np.float32, width, _DIRECTIONS))
        then = array("sketch", np.float16, rows, _DIRECTIONS).astype(np.float32)
        same = _only_rounded(then, array("norms", np.float32, rows), now, store.norms)
    if not same:
        raise InputError(
            f"{path} was saved with other vectors ({was['words']:,} words, {was['dimensions']} dimensions) "
            f"than those of {embeddings.name} ({rows:,} words). Load it with the same ones."
        )
    if "tally" in saved:
        counted = array("tally", np.int64, 3, saved["tally"].shape[-1])
        if counted.min() < 0 or counted[0].max() >= rows or min(counted[1:].min(), header["sentences"]) < 1:
            raise ValueError("a wrong tally")
        tally = Tally(counted[0], counted[1], counted[2], header["sentences"])
    if "whitening" in saved:
        centre, whitening = array("centre", np.float32, width), array("whitening", np.float32, width, width)
    remover = array("remover", np.float32, width, width) if "remover" in saved else None
    options = defaults | header["options"]
    settings = replace(Settings.check(options, width), by_column=bool(header.get("by_column")))
    return options, Model(embeddings, settings, Fitted(tally, centre, whitening, remover))


def _first_sample(size: int) -> Embeddings:
    """The first rows of the sample of version 0.1.0. It had some other words, and weights follow from ranks."""
    with np.load(_FIRST_SAMPLE) as changes:
        rows = changes["rows"][:size]
        words = SAMPLE.with_suffix(".words.txt").read_text("utf-8").split() + changes["words"].tolist()
        index = Index([words[row] for row in rows], np.vstack((np.load(SAMPLE), changes["vectors"]))[rows])
    return replace(contents(index), name="sample", is_sample=True)


def _identity(embeddings: Embeddings) -> dict[str, Any]:
    digest = hashlib.sha256(embeddings.vocabulary.blob.data).hexdigest()
    return {"words": len(embeddings.store), "dimensions": embeddings.store.dimensions, "digest": digest}


@single_threaded_blas
def _sketch(store: Store, directions: Floats) -> Floats:
    """Each row along a few random directions. Unlike a hash, it changes only as much as the row does."""
    return store.unit @ directions


def _only_rounded(then: Floats, old_norms: Floats, now: Floats, norms: Floats) -> bool:
    """Whether every row is as it was. Fixed decimals move a very short row by a larger share of its length."""
    turns = np.sqrt(np.vecdot(then - now, then - now) / _DIRECTIONS)
    moves = np.hypot(turns * norms, norms - old_norms)
    return bool((moves <= _ROUNDING * np.maximum(norms, np.median(norms) / 10)).all())
