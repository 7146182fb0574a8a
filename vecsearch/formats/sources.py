"""From a path or a name to the reader for it."""

import glob
import os
from dataclasses import replace
from pathlib import Path

from vecsearch.errors import InputError, MissingFileError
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
    if source.startswith("hf:") or os.path.isdir(source):  # noqa: PTH112 (to Path, "" is a folder)
        from vecsearch.formats import token_tables

        _refuse_foreign_options(request)
        if source.startswith("hf:"):
            return token_tables.read(token_tables.on_hub(source.removeprefix("hf:")), request)
        return token_tables.read(token_tables.in_folder(Path(source)), request)
    return _read_file(source, request)


def _read_file(path: str | Path, request: Request) -> Embeddings:
    with open_stream(path, request.progress) as stream:
        magic = stream.peek(32)
        is_matrix, is_pickle = magic.startswith(npy.MAGIC), magic.startswith(gensim_models.PICKLE_MAGIC)
        is_saved, is_model = magic.startswith(container.MAGIC), fasttext.is_model(magic)
        _refuse_foreign_options(request, not (is_saved or is_pickle or is_model), is_pickle)
        if is_saved:
            return saved.read(stream, request)
        if is_matrix:
            return npy.read(stream, request)
        if is_pickle:
            return gensim_models.read_pickle(stream, request)
        if is_model:
            return fasttext.read(stream, request)
        return read_records(stream, choose_layout(stream, request), request)


def _refuse_foreign_options(request: Request, may_be_matrix: bool = False, is_pickle: bool = False) -> None:
    if request.word_list is not None and not may_be_matrix:
        raise InputError(f"{request.name} {OWN_WORDS}")
    if request.documents and not is_pickle:
        raise InputError(
            f"{request.name} is not a Doc2Vec model, so --documents (documents=True) does not apply."
        )


def files_behind(source: str | Path | None) -> list[Path]:
    """The files that reading `source` may open, some of which need not exist."""
    name = os.fspath(SAMPLE if source is None else source)
    if name.startswith("gensim:"):
        return [gensim_models.local_copy(name.removeprefix("gensim:"))]
    path = locate(name)[0]
    if os.path.isdir(path):  # noqa: PTH112
        kinds = ("*.safetensors", "*.index.json", "tokenizer.json", "vocab.txt", "vocab.json")
        return [path, *(file for kind in kinds for depth in ("", "0_*/") for file in path.glob(depth + kind))]
    words = [npy.word_list_of(path)] if ".npy" in path.name else []
    arrays = [
        file
        for kind in ("vectors*", "syn*")
        for file in path.parent.glob(f"{glob.escape(path.name)}.*{kind}.np[yz]")
    ]
    return [path, *words, *arrays]
