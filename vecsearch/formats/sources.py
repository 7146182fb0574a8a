"""From a path or a name to the reader for it."""

import glob
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vecsearch.errors import InputError, MissingFileError, VecsearchError
from vecsearch.formats import container, fasttext, gensim_models, npy, saved
from vecsearch.formats.records.detection import OWN_WORDS, choose_layout
from vecsearch.formats.records.reader import read_records
from vecsearch.formats.request import Request
from vecsearch.store.embeddings import Embeddings
from vecsearch.text.streams import locate, open_stream

SAMPLE = Path(__file__).parents[1] / "data" / "sample.npy"


def read(source: str | None, request: Request) -> Embeddings:
    """The vectors in a file, a model's folder, "gensim:NAME" or "hf:OWNER/NAME". None is the sample."""
    if source is None:
        return replace(_read_file(SAMPLE, request), is_sample=True)
    if source.startswith("gensim:"):
        return _read_file(gensim_models.fetch(source.removeprefix("gensim:")), request)
    if source.startswith(("http://", "https://")):
        raise MissingFileError(f"{source} is a URL. Download the file, and give its path.")
    try:
        if source.startswith("hf:") or os.path.isdir(source):  # noqa: PTH112 (to Path, "" is a folder)
            from vecsearch.formats import token_tables

            _refuse_foreign_options(request)
            return token_tables.read(source, request)
        return _read_file(source, request)
    except VecsearchError as error:
        from vecsearch.formats.matrix_files import kinds

        if isinstance(error, npy.WordlessError) or not (kind := kinds.lacks_words(source)):
            raise
        hint = " Name its folder to read a model's tokens." * (kind == kinds.SAFETENSORS)
        raise npy.WordlessError(
            f"{request.name} is read as vectors without words ({kind}).{hint} If its ids are words, "
            "pass them and its vectors to Index."
        ) from None


def _read_file(path: str | Path, request: Request) -> Embeddings:
    with open_stream(path, request.progress) as stream:
        magic = stream.peek(32)
        if magic.startswith(gensim_models.PICKLE_MAGIC):
            _refuse_foreign_options(replace(request, documents=False))
            return gensim_models.read_pickle(stream, request)
        if (is_saved := magic.startswith(container.MAGIC)) or fasttext.is_model(magic):
            _refuse_foreign_options(request)
            return (saved.read if is_saved else fasttext.read)(stream, request)
        _refuse_foreign_options(replace(request, word_list=None))
        if magic.startswith(npy.MAGIC):
            return npy.read(stream, request)
        return read_records(stream, choose_layout(stream, request), request)


def _refuse_foreign_options(request: Request) -> None:
    """A reader that takes one of these clears it for this call."""
    if request.word_list is not None:
        raise InputError(f"{request.name} {OWN_WORDS}")
    if request.documents:
        raise InputError(f"{request.name} is not a Doc2Vec model, which --documents (documents=True) is for.")


def is_input(output: str | Path, *sources: str | Path | None) -> bool:
    """Whether reading one of `sources` may open the file `output`, under any name."""
    for source in sources:
        for path in _files_behind(source):
            with suppress(OSError):
                if path.samefile(output):
                    return True
    return False


def _files_behind(source: str | Path | None) -> list[Path]:
    """The files that reading `source` may open, some of which need not exist."""
    name = os.fspath(SAMPLE if source is None else source)
    if name.startswith("gensim:"):
        return [gensim_models.local_copy(name.removeprefix("gensim:"))]
    path = locate(name)[0]
    if not os.path.exists(path):  # noqa: PTH110
        from vecsearch.formats.matrix_files.parquet import parts_with_column

        if parts := parts_with_column(name):
            return list(map(Path, parts))
    if os.path.isdir(path):  # noqa: PTH112
        kinds = ("*.parquet", "*.safetensors", "*.index.json", "tokenizer.json", "vocab.txt", "vocab.json")
        return [path, *(file for kind in kinds for depth in ("", "0_*/") for file in path.glob(depth + kind))]
    stem = glob.escape(path.name)
    arrays = [file for kind in ("vectors", "syn") for file in path.parent.glob(f"{stem}.*{kind}*.np[yz]")]
    return [path, npy.word_list_of(path), *arrays]
