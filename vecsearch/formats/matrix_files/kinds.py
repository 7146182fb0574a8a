"""The format of a file: by its first bytes, where the format marks them."""

import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from vecsearch.errors import VecsearchError
from vecsearch.formats import container, npy, saved
from vecsearch.formats.matrix_files import delimited, json_lines, parquet
from vecsearch.text.signatures import HEAD_BYTES, is_encoder
from vecsearch.text.streams import locate, open_stream

NPY, NPZ, PARQUET, HDF5, SAFETENSORS = "NumPy matrix", "NumPy archive", "Parquet", "HDF5", "safetensors"
FAISS, VECS, TABLE, SAVED, WORDS = "FAISS index", "fvecs", "table", "saved index", "word vectors"
JSON = "JSON lines"
VECS_NAME = re.compile(r"(?i)\.([fib])vecs(\.gz|\.bz2|\.xz|\.zip)?$")

_MAGIC = {
    NPY: re.escape(npy.MAGIC),
    SAVED: re.escape(container.MAGIC),
    PARQUET: rb"PAR1[\0-\x1f]",
    HDF5: rb"(.{512})?\x89HDF\r\n\x1a\n",  # MATLAB writes a block of its own first.
    SAFETENSORS: rb'....\0\0\0\0\{"',
    FAISS: rb"I.{15}\0\0\x10\0{5}|IB\w\w..\0\0",
}


def is_piped(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and not (Path(path).is_file() or Path(path).is_dir()))  # noqa: PTH110


def is_saved(path: str) -> bool:
    return os.path.isfile(path) and kind_of(path)[0] == SAVED  # noqa: PTH113 (Path.is_file can raise)


def kind_of(path: str) -> tuple[str, str, str | None]:
    """The format, the path of the file, and the array or column that the rest of `path` names. Not for pipes."""
    file, member = locate(path)
    if parquet.parts_in(path):
        return PARQUET, path, None
    if parquet.parts_with_column(path):
        return PARQUET, *os.path.split(path)
    if path.startswith(("hf:", "gensim:", "http://", "https://")) or os.path.isdir(path):  # noqa: PTH112
        return WORDS, path, None
    if member is not None or os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise)
        names = _zipped(str(file))
        if names and all(name.endswith(".npy") for name in names):
            return NPZ, str(file), member and member.removesuffix(".npy")
        if names and (member is None or member in names or len(names) > 1):
            member = None
        else:
            path = str(file)
    with open_stream(path) as stream:
        head = stream.peek(delimited.HEAD_BYTES)
    marked = (kind for kind, magic in _MAGIC.items() if re.match(magic, head, re.DOTALL))
    unmarked = VECS if VECS_NAME.search(path) else JSON if json_lines.starts_so(head) else None
    return next(marked, unmarked) or (TABLE if delimited.dialect_of(head) else WORDS), path, member


def lacks_words(path: str) -> str | None:
    """The format of a file that the readers of word vectors refused, if it is one for other vectors."""
    with suppress(VecsearchError):
        if is_piped(path):
            return None
        kind, file, member = kind_of(path)
        if kind in (NPZ, PARQUET, HDF5, SAFETENSORS, FAISS, VECS, JSON):
            return kind
        if kind not in (SAVED, TABLE):
            return None
        with open_stream(file) as stream:
            if kind == SAVED and "metric" in saved.mapped(stream, file).fields:
                return "saved VectorIndex"
            if kind == TABLE and (member or delimited.VECTOR.search(stream.arrived().decode("latin-1"))):
                return kind
    return None


def has_other_columns(path: str) -> bool:
    """Whether a table's header sets a column apart, besides the first. As word vectors, it would be a dimension."""
    kind, file, _ = kind_of(path)
    if kind != TABLE:
        return False
    with open_stream(file) as stream:
        return delimited.has_other_columns(stream.peek(delimited.HEAD_BYTES))


def _zipped(path: str) -> list[str]:
    """The members of a zip. `open_stream` words the errors, and refuses a saved encoder."""
    with suppress(Exception), Path(path).open("rb") as file:
        return [] if is_encoder(file.read(HEAD_BYTES)) else zipfile.ZipFile(file).namelist()
    return []
