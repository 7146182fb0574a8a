"""Formats that store whole arrays: NumPy's, HDF5, safetensors, fvecs and FAISS's. They are mapped where they can be."""

import math
import mmap
import sys
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from vecsearch.errors import InputError, MissingPackageError
from vecsearch.formats import npy, token_tables
from vecsearch.formats.assembly import block_rows
from vecsearch.formats.matrix_files.choice import Array, Choice, MatrixFile
from vecsearch.formats.matrix_files.kinds import VECS_NAME
from vecsearch.runtime.parallel import spans
from vecsearch.store.ids import IdSpool, in_runs
from vecsearch.store.segment import MAX_DIMENSIONS
from vecsearch.store.spools import Spool
from vecsearch.text.streams import Stream, open_stream

_PIECE_BYTES = 2**20
_USUAL_IDS = ("ids", "id")
_VECS_TYPES = {"f": "<f4", "i": "<i4", "b": "u1"}
_TENSOR_TYPES = token_tables.NUMBER_TYPES | token_tables.ROW_TYPES | {"U8": "u1"}
_HDF5_METRICS = {"angular": "cosine", "euclidean": "l2", "ip": "dot"}


def _rest(stream: Stream, most: int = sys.maxsize) -> Array:
    """Up to `most` more bytes. Memory is taken as they arrive, whatever a header promised."""
    if stream.size:
        whole = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(whole, np.uint8)[stream.position :][:most]
    data = Spool()
    while data.size <= most and (piece := stream.read(_PIECE_BYTES)):
        data.add(piece)
    stream.check()
    return data.array()[:most]


def npy_array(stream: Stream) -> Array:
    shape, by_column, dtype = npy.read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{stream.name} holds Python objects, and reading those could run code. "
            "Save vectors as np.stack(vectors), and string ids as ids.astype(str)."
        )
    data = _rest(stream, size := math.prod(shape) * dtype.itemsize)
    if len(data) < size:
        raise InputError(
            f"{stream.name} has {len(data) * math.prod(shape[:1]) // size:,} whole rows of the "
            f"{math.prod(shape[:1]):,} expected: it may be a cut download."
        )
    return data.view(dtype).reshape(shape, order="F" if by_column else "C")


def _as_matrix(array: Array, name: str, choice: Choice) -> Array:
    """A query may be a single vector."""
    matrix = array[:][None] if array.ndim == 1 and choice.query_width is not None else array
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise InputError(
            f"{name} must be a matrix of real numbers, but is {array.dtype} of shape {array.shape}"
        )
    return matrix


def as_ids(array: Array, name: str) -> Array | IdSpool:
    if array.dtype.kind not in "iuUSO" or array.shape[1:] not in ((), (1,)):
        raise InputError(
            f"{name} must be a list of integers or strings, but is {array.dtype} of shape {array.shape}"
        )
    if array.dtype.kind in "iuU" and isinstance(array, np.ndarray):
        return array.reshape(-1)
    ids = IdSpool()
    try:
        for run in map(np.ravel, in_runs(array)):
            ids.add(
                run if run.dtype.kind in "iu" else np.array([one.decode() for one in run.tolist()], object)
            )
        return ids
    except UnicodeError as error:
        raise InputError(f"{name} is not UTF-8 text ({error})") from None


def read_npy(choice: Choice) -> MatrixFile:
    with open_stream(choice.path, choice.progress) as stream:
        stream.name = choice.name
        return MatrixFile(_as_matrix(npy_array(stream), choice.name, choice))


def _read_named(
    choice: Choice,
    shapes: Mapping[str, tuple[int, ...]],
    load: Callable[[str], Array],
    metric: str | None = None,
    widened: Callable[[Array], Array] = np.asarray,
) -> MatrixFile:
    """One of several arrays. ann-benchmarks calls its items "train", and its queries "test".

    `load` may give an HDF5 dataset, which is read as it is sliced. `widened` turns stored rows into numbers.
    """
    usual = "train" if choice.query_width is None else "test"
    matrices = [
        name
        for name, shape in shapes.items()
        if name == choice.member or (len(shape) == 2 and name != choice.ids)
    ]
    name = choice.pick(matrices, "matrix", usual if {"train", "test"} <= {*matrices} else None)
    vectors = _as_matrix(load(name), f"{choice.name}/{name}", choice)
    beside = (group + one for group in (name[: name.rfind("/") + 1], "") for one in _USUAL_IDS)
    fitting = (one for one in beside if shapes.get(one) == (len(vectors),) and name != "test")
    ids = next(fitting, None) if choice.ids is None else choice.ids
    own_ids = as_ids(load(ids), f"{choice.name}/{ids}") if ids is not None and ids in shapes else None
    if own_ids is None:
        choice.need_file_of_ids()
    if vectors.size and not (isinstance(vectors, np.ndarray) and widened(vectors[:0]).dtype == vectors.dtype):
        chunk = (getattr(vectors, "chunks", None) or (1,))[0]  # Each is decompressed once.
        blocks = (
            vectors[start:stop]
            for start, stop in spans(len(vectors), -(-block_rows(vectors.shape[1]) // chunk) * chunk)
        )
        vectors = choice.gather(map(widened, blocks), len(vectors), metric)
    return MatrixFile(vectors[:], own_ids, metric)


def read_npz(choice: Choice) -> MatrixFile:
    def load(name: str) -> Array:
        with open_stream(f"{choice.path}/{name}.npy", choice.progress) as stream:
            return npy_array(stream)

    shapes = {}
    with zipfile.ZipFile(choice.path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                stream = Stream(file, f"{choice.name}/{name}", None, None)
                shapes[name.removesuffix(".npy")] = npy.read_header(stream)[0]
    if {"indptr", "format"} <= shapes.keys():
        raise InputError(f"{choice.name} is a sparse matrix. Save its .toarray() with np.save.")
    return _read_named(choice, shapes, load)


def read_hdf5(choice: Choice) -> MatrixFile:
    try:
        import h5py
    except ImportError:
        raise MissingPackageError("Reading HDF5", "hdf5") from None

    def load(name: str) -> Array:
        data = file[name]
        if (
            data.dtype.kind in "fiu"
            and (offset := data.id.get_offset()) is not None
            and data.id.get_storage_size()
        ):
            return np.asarray(np.memmap(choice.path, data.dtype, "r", offset, data.shape))
        return data  # type: ignore[no-any-return]

    # With the default driver, HDF5 refuses a file that this process has open with other locking.
    with h5py.File(choice.path, "r", driver="stdio", locking=False) as file:
        names: list[str] = []
        file.visit(names.append)
        shapes = {name: file[name].shape or () for name in names if isinstance(file[name], h5py.Dataset)}
        distance = file.attrs.get("distance")
        distance = distance.decode() if isinstance(distance, bytes) else distance
        metric = _HDF5_METRICS.get(distance, distance) if isinstance(distance, str) else None
        return _read_named(choice, shapes, load, metric)


def read_safetensors(choice: Choice) -> MatrixFile:
    def load(name: str) -> Array:
        return token_tables.map_tensor(choice.name, name, tensors, data, _TENSOR_TYPES)

    tensors, data = token_tables.open_tensors(Path(choice.path))
    shapes = {name: tuple(one["shape"]) for name, one in tensors.items() if name != "__metadata__"}
    return _read_named(choice, shapes, load, widened=token_tables.widened)


def read_vecs(choice: Choice) -> MatrixFile:
    """Each row is its width as an int32, and then its numbers."""
    dtype = np.dtype(_VECS_TYPES[VECS_NAME.findall(choice.path)[0][0].lower()])
    with open_stream(choice.path, choice.progress) as stream:
        data = _rest(stream)
    width = int.from_bytes(data[:4].tobytes(), "little", signed=True)
    if not 1 <= width <= MAX_DIMENSIONS:
        raise InputError(
            f"{choice.name} does not start with a width of 1 to {MAX_DIMENSIONS:,}, as fvecs does"
        )
    count, over = divmod(len(data), 4 + width * dtype.itemsize)
    rows = data[: len(data) - over].view([("width", "<i4"), ("vector", dtype, (width,))])
    for start, stop in spans(count, block_rows(1)):
        for row in start + np.flatnonzero(rows["width"][start:stop] != width)[:1]:
            raise InputError(
                f"{choice.name}, row {row}: {rows['width'][row]:,} numbers, but row 0 has {width:,}"
            )
    if over:
        raise choice.damaged(f"it ends inside row {count}")
    return MatrixFile(rows["vector"])


def read_faiss(choice: Choice) -> MatrixFile:
    import faiss

    with open_stream(choice.path) as stream:
        is_binary = stream.peek(2) == b"IB"
    whole: Any = (faiss.read_index_binary if is_binary else faiss.read_index)(
        choice.path, faiss.IO_FLAG_MMAP_IFC
    )
    has_ids = isinstance(whole, faiss.IndexIDMap)
    flat: Any = faiss.downcast_index(whole.index) if has_ids else whole
    if not isinstance(flat, faiss.IndexFlat) or "Panorama" in type(flat).__name__:
        raise InputError(
            f"{choice.name} is a FAISS {type(flat).__name__}. Only IndexFlatIP and IndexFlatL2 are read, also "
            "inside an IndexIDMap. Save the original vectors with np.save."
        )
    metrics = {faiss.METRIC_INNER_PRODUCT: "dot", faiss.METRIC_L2: "l2"}
    metric = metrics.get(flat.metric_type, f"FAISS's metric {flat.metric_type}")
    ids = faiss.vector_to_array(whole.id_map) if has_ids and choice.ids is None else None
    if not flat.ntotal:
        return MatrixFile(np.empty((0, flat.d), np.float32), ids, metric)
    view = faiss.rev_swig_ptr(flat.get_xb(), flat.ntotal * flat.d)
    owner = SimpleNamespace(
        __array_interface__=view.__array_interface__, index=whole
    )  # The view holds no reference.
    return MatrixFile(np.asarray(owner).reshape(-1, flat.d), ids, metric)
