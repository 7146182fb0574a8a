"""The file of a saved encoder: NumPy's .npz, uncompressed and with no pickle. See docs/sentences.md."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.embeddings import Embeddings
from vecsearch.errors import InputError, VecsearchError, file_error
from vecsearch.files import PathLike, replacing
from vecsearch.sentences.fitting import Fitted
from vecsearch.sentences.frequencies import Tally
from vecsearch.sentences.projection import Whitening

FORMAT = "vecsearch sentence encoder"
VERSION = 1


def write(path: PathLike, embeddings: Embeddings, options: dict[str, Any], fitted: Fitted) -> None:
    tally, whitening, remover = fitted
    header = {
        "format": FORMAT,
        "version": VERSION,
        "vectors": _identity(embeddings),
        "options": options,
        "sentences": tally and tally.sentences,
    }
    text = json.dumps(header, default=lambda number: number.item())
    arrays: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), "probe": _probe(embeddings)}
    if tally is not None:
        arrays["tally"] = np.stack([tally.rows, tally.occurrences, tally.holders])
    if whitening is not None:
        arrays["centre"], arrays["whitening"] = whitening
    if remover is not None:
        arrays["remover"] = remover
    with replacing(path) as file:
        np.savez(file, **arrays)


def read(path: str, embeddings: Embeddings) -> tuple[dict[str, Any], Fitted]:
    """The options and the fitted arrays, if the file was saved with these vectors."""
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


def _contents(path: str, saved: Any, embeddings: Embeddings) -> tuple[dict[str, Any], Fitted]:
    header = json.loads(saved["header"].tobytes())
    if header["format"] != FORMAT:
        raise ValueError("another format")
    if header["version"] > VERSION:
        raise InputError(
            f"{path} is in version {header['version']} of its format. Upgrade vecsearch to open it."
        )
    was, probe = header["vectors"], _probe(embeddings)
    if was != _identity(embeddings) or not np.allclose(saved["probe"], probe, rtol=1e-3, atol=1e-3):
        raise InputError(
            f"{path} was saved with other vectors ({was['words']:,} words, {was['dimensions']} dimensions) "
            f"than those of {embeddings.name} ({len(embeddings.store):,} words). Load it with the same ones."
        )

    def array(name: str, kind: type, *shape: int) -> npt.NDArray[Any]:
        found: npt.NDArray[Any] = saved[name]
        if found.dtype != kind or found.shape != shape or not np.isfinite(found).all():
            raise ValueError(f"a wrong {name}")
        return found

    width, fitted = embeddings.store.dimensions, Fitted()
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
    return dict(header["options"]), fitted


def _identity(embeddings: Embeddings) -> dict[str, Any]:
    digest = hashlib.sha256(embeddings.vocabulary.blob.data).hexdigest()
    return {"words": len(embeddings.store), "dimensions": embeddings.store.dimensions, "digest": digest}


def _probe(embeddings: Embeddings) -> npt.NDArray[np.float32]:
    """A few of the vectors, which tell models with one vocabulary apart, but not two formats of one model."""
    return embeddings.store.unit[np.arange(8) * len(embeddings.store) // 8]
