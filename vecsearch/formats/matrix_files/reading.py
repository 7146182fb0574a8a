"""From a path to its vectors and their ids."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from vecsearch.errors import InputError, MissingFileError, VecsearchError, file_error
from vecsearch.formats import npy, saved_items, sources
from vecsearch.formats.assembly import block_slices
from vecsearch.formats.matrix_files import arrays, delimited, json_lines, kinds, parquet
from vecsearch.formats.matrix_files.choice import Array, Choice, Gather, MatrixFile, joined
from vecsearch.formats.matrix_files.columns import ids_of_text
from vecsearch.formats.request import Request
from vecsearch.runtime.parallel import Progress, thread_count
from vecsearch.store import spools
from vecsearch.store.ids import IDS_AT_ONCE, IdSpool, Numbers
from vecsearch.store.snapshot import Store
from vecsearch.text.lines import SAVE_AS_UTF8, text_pieces
from vecsearch.text.streams import open_stream

_WITH_MEMBERS = {
    kinds.NPZ: arrays.read_npz,
    kinds.HDF5: arrays.read_hdf5,
    kinds.SAFETENSORS: arrays.read_safetensors,
    kinds.PARQUET: parquet.read,
    kinds.TABLE: delimited.read,
    kinds.JSON: json_lines.read,
}
_READERS = {
    **_WITH_MEMBERS,
    kinds.NPY: arrays.read_npy,
    kinds.VECS: arrays.read_vecs,
    kinds.FAISS: arrays.read_faiss,
}
_NEED_A_PLAIN_FILE = (kinds.HDF5, kinds.SAFETENSORS, kinds.PARQUET, kinds.FAISS)
_PIECE_BYTES = 2**20


def read(
    path: str,
    ids: str | None = None,
    progress: Progress | None = None,
    query_width: int | None = None,
    gather: Gather = joined,
    limit: int | None = None,
) -> MatrixFile:
    """`ids` names a column or an array of the file, or a file of ids. With `query_width`, the rows are queries.

    The vectors may be a map of the file, of any real type. Whoever takes them checks that they are finite.
    """
    with ExitStack() as stack:
        is_piped = kinds.is_piped(path)
        kind, file, member = kinds.kind_of(stack.enter_context(_plain_copy(path)) if is_piped else path)
        name = ("Standard input" if path == "-" else path) if is_piped else file
        if member is not None and kind not in _WITH_MEMBERS:
            raise MissingFileError(f"Cannot read {path}: {name} has no arrays or columns to pick from")
        if kind in _NEED_A_PLAIN_FILE and not Path(file).is_dir():
            with open_stream(file) as stream:
                file = file if stream.size is not None else stack.enter_context(_plain_copy(file))
        choice = Choice(name, file, member, ids, progress, query_width, gather, limit)
        try:
            found = _READERS.get(kind, _read_saved if kind == kinds.SAVED else _read_words)(choice)
        except (VecsearchError, MemoryError):
            raise
        except Exception as error:  # Each library has errors of its own.
            raise choice.damaged(error) from None
    if found.ids is None and ids:
        choice.need_file_of_ids()
        found = found._replace(ids=_listed_ids(ids, name, len(found.vectors), limit))
    elif (
        found.ids is ids is None
        and kind in (kinds.NPY, kinds.FAISS)
        and (words := npy.word_list_of(name)).is_file()
    ):
        found = found._replace(ids=npy.listed_words(words, len(found.vectors), Request(name)).words)
    if found.ids is not None and (limit or (isinstance(found.ids, IdSpool) and spools.folder.get() is None)):
        found = found._replace(ids=found.ids[:limit])
    return found._replace(vectors=found.vectors[:limit]) if limit else found


@contextmanager
def _plain_copy(path: str) -> Iterator[str]:
    """What is piped or compressed, as a file that can be mapped and read twice."""
    import tempfile

    try:
        with (
            tempfile.TemporaryDirectory(dir=spools.folder.get()) as folder,
            Path(folder, "vectors").open("wb") as file,
        ):
            if path == "-":
                shutil.copyfileobj(sys.stdin.buffer, file)
            else:
                with open_stream(path) as stream:
                    file.writelines(iter(lambda: stream.read(_PIECE_BYTES), b""))
                    stream.check()
            file.flush()
            yield file.name
    except VecsearchError:
        raise
    except OSError as error:
        raise file_error(error, path, "make a temporary copy of") from None


def _read_words(choice: Choice) -> MatrixFile:
    if os.path.isdir(choice.path) and not any(Path(choice.path).glob("**/*.safetensors")):  # noqa: PTH112
        raise InputError(
            f"{choice.name} is a folder without a model, and not of Parquet parts alone. Name one file. To join a "
            "partitioned dataset, use pandas.read_parquet(folder).to_parquet(file)."
        )
    request = Request(choice.name, None, thread_count(None), choice.progress, allow_pickle=None)
    words = sources.read(choice.path, request)
    return MatrixFile(_originals(choice, words.store), None if choice.ids else words.names.words)


def _read_saved(choice: Choice) -> MatrixFile:
    if choice.ids is not None:
        raise InputError(f"{choice.name} is a saved index, which has its own ids")
    items, metric, _, _ = saved_items.read(choice.path)
    ids = keys.values if isinstance(keys := items.keys[0], Numbers) else keys.words
    return MatrixFile(_originals(choice, items.store, metric), ids, metric)


def _originals(choice: Choice, store: Store, metric: str | None = None) -> Array:
    return choice.gather(map(store.originals, block_slices(len(store), store.dimensions)), len(store), metric)


def _listed_ids(path: str, name: str, rows: int, limit: int | None) -> Any:
    """The ids in a .npy file, or in text with one a line."""
    ids: Any
    kind = kinds.WORDS if kinds.is_piped(path) else kinds.kind_of(path)[0]
    if kind in _NEED_A_PLAIN_FILE:
        raise InputError(
            f"A separate file of ids must be .npy, or text with one id a line, but {path} is {kind}"
        )
    if kind in (kinds.NPY, kinds.NPZ):
        with open_stream(path) as stream:
            ids = arrays.as_ids(arrays.npy_array(stream), path)
    else:
        lines = delimited.lines_of(path, text_pieces(path, remedy=SAVE_AS_UTF8))
        cells, ids = filter(None, (line.strip(" \t") for line in lines)), IdSpool()
        while run := list(islice(cells, IDS_AT_ONCE)):
            ids.add(np.array(run, object))
        ids = ids_of_text(ids)
    if len(ids) != rows and not limit == rows < len(ids):
        hint = ". If its first line is a header, remove that." * (len(ids) == rows + 1)
        raise InputError(f"{path} has {len(ids):,} ids, but {name} has {rows:,} vectors{hint}")
    return ids
