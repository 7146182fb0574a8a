"""The file of a saved encoder: NumPy's .npz, uncompressed and with no pickle. See docs/sentences.md."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, VecsearchError, file_error
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.files import PathLike, replacing
from vecsearch.sentences.fitting import Fitted
from vecsearch.sentences.frequencies import Tally
from vecsearch.sentences.projection import Whitening
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.snapshot import Store

FORMAT = "vecsearch sentence encoder"
VERSION = 2

_DIRECTIONS = 6
_ROUNDING = 0.02
"""How far another format may move a vector, as a share of its length. 300 numbers at 3 decimals: 0.005."""


def write(
    path: PathLike, embeddings: Embeddings, options: dict[str, Any], fitted: Fitted, by_column: bool
) -> None:
    tally, whitening, remover = fitted
    header = {
        "format": FORMAT,
        "version": VERSION,
        "vectors": _identity(embeddings),
        "options": options,
        "by_column": by_column,
        "sentences": tally and tally.sentences,
    }
    text = json.dumps(header, default=lambda number: number.item())
    store = embeddings.store
    directions = np.random.default_rng(0).standard_normal((store.dimensions, _DIRECTIONS), np.float32)
    arrays: dict[str, Any] = {
        "header": np.frombuffer(text.encode(), np.uint8),
        "directions": directions,
        "sketch": _sketch(store, directions).astype(np.float16),
        "norms": store.norms,
    }
    if tally is not None:
        arrays["tally"] = np.stack([tally.rows, tally.occurrences, tally.holders])
    if whitening is not None:
        arrays["centre"], arrays["whitening"] = whitening
    if remover is not None:
        arrays["remover"] = remover
    with replacing(path) as file:
        np.savez(file, **arrays)


def read(path: str, embeddings: Embeddings) -> tuple[dict[str, Any], Fitted, bool]:
    """The options, the fitted arrays and `Settings.by_column`, if the file was saved with these vectors."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            if any(member.compress_type != zipfile.ZIP_STORED for member in zipfile.ZipFile(file).infolist()):
                raise ValueError("it is compressed")
            return _contents(path, saved, embeddings)
    except VecsearchError:
        raise
    except OSError as error:
        raise file_error(error, path) from None
    except (
        zipfile.BadZipFile,
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        MemoryError,
        NotImplementedError,
        RuntimeError,
    ) as error:
        raise InputError(
            f"{path} is not a saved sentence encoder, or is damaged ({error}). Save it again."
        ) from None


def _contents(path: str, saved: Any, embeddings: Embeddings) -> tuple[dict[str, Any], Fitted, bool]:
    header = json.loads(saved["header"].tobytes())
    if header["format"] != FORMAT:
        raise ValueError("another format")
    if header["version"] > VERSION:
        raise InputError(
            f"{path} is in version {header['version']} of its format. Upgrade vecsearch to open it."
        )

    def array(name: str, kind: type, *shape: int) -> npt.NDArray[Any]:
        found: npt.NDArray[Any] = saved[name]
        if found.dtype != kind or found.shape != shape or not np.isfinite(found).all():
            raise ValueError(f"a wrong {name}")
        return found

    was, store, fitted = header["vectors"], embeddings.store, Fitted()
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
        tally = array("tally", np.int64, 3, saved["tally"].shape[-1])
        if (
            tally[0].min() < 0
            or tally[0].max() >= len(embeddings.store)
            or tally[1:].min() < 1
            or header["sentences"] < 1
        ):
            raise ValueError("a wrong tally")
        fitted = Fitted(Tally(tally[0], tally[1], tally[2], header["sentences"]))
    if "whitening" in saved:
        centre, matrix = array("centre", np.float32, width), array("whitening", np.float32, width, width)
        fitted = fitted._replace(whitening=Whitening(centre, matrix))
    if "remover" in saved:
        fitted = fitted._replace(remover=array("remover", np.float32, width, width))
    return dict(header["options"]), fitted, bool(header.get("by_column"))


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
