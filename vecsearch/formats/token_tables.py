"""The table of token embeddings in a transformer's safetensors, from a folder or the Hugging Face Hub."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from vecsearch.embeddings import Embeddings
from vecsearch.errors import FileError, InputError, MissingFileError, MissingPackageError, file_error
from vecsearch.formats.assembly import assemble, check_shape
from vecsearch.formats.matrices import collect, read_blocks
from vecsearch.formats.request import Request
from vecsearch.formats.streams import Stream
from vecsearch.vocabulary import Vocabulary

Finder: TypeAlias = Callable[[str], Path | None]
"""The model's file of a given name, if it has one."""

_TABLE = re.compile(
    r"(.*\.)?(word_embeddings|wte|embed_tokens|shared|embed_in|tok_embeddings|token_embedding)\.weight"
    r"|embeddings|embedding\.weight"
)
_NUMBER_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I8": "i1"}
_MAX_HEADER = 10**8
_SUBFOLDERS = ("", "0_StaticEmbedding/", "0_Transformer/")
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


def in_folder(folder: Path) -> Finder:
    return lambda name: folder / name if (folder / name).is_file() else None


def on_hub(model: str) -> Finder:
    """Downloads each file when it is asked for, so a sharded model costs one shard."""
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise MissingPackageError("Loading a model by its hf: name", "hf") from None

    def find(name: str) -> Path | None:
        try:
            return Path(hf_hub_download(model, name))
        except errors.LocalEntryNotFoundError:
            raise FileError(
                f"Cannot download hf:{model}: the Hub is out of reach, and there is no copy here"
            ) from None
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # The errors of its HTTP client have no base in common with its own.
            raise FileError(f"Cannot download hf:{model}: {error}") from None

    return find


def read(find: Finder, request: Request) -> Embeddings:
    for prefix in _SUBFOLDERS:
        weights = find(f"{prefix}model.safetensors") or _shard_with_table(find, prefix)
        if weights is not None:
            break
    else:
        raise MissingFileError(
            f"{request.name} has no model.safetensors. Name a file of vectors, or a model's folder."
        )
    ids, tokenizer = _read_tokens(find, prefix, request.name)
    try:
        with weights.open("rb") as file:
            start, number_type, rows, dimensions = _locate_table(file, weights)
            words = _words_by_row(ids, rows, request.name)
            wanted = request.wanted(len(words))
            file.seek(start)
            stream = Stream(
                file, str(weights), wanted * dimensions * np.dtype(number_type).itemsize, request.progress
            )
            blocks = read_blocks(stream, wanted, dimensions, number_type)
            if number_type == _NUMBER_TYPES["BF16"]:  # The upper half of a float32.
                blocks = ((block.astype(np.uint32) << 16).view(np.float32) for block in blocks)
            image, norms = collect(request.name, blocks, wanted, dimensions)
    except OSError as error:
        raise file_error(error, weights) from None
    vocabulary = Vocabulary(words[:wanted])
    return assemble(request, vocabulary, image, norms, dimensions, tokenizer=tokenizer, format="token table")


def _read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise file_error(error, path) from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text") from None


def _table_name(tensors: Iterable[str], path: Path) -> str:
    names = [name for name in tensors if _TABLE.fullmatch(name)]
    if not names:
        raise InputError(
            f"{path} has no table of token embeddings under any usual name. Is it a model of text?"
        )
    return min(names, key=lambda name: ("decoder" in name, len(name), name))


def _shard_with_table(find: Finder, prefix: str) -> Path | None:
    listing = find(f"{prefix}model.safetensors.index.json")
    if listing is None:
        return None
    text = _read_text(listing)
    try:
        shards = {str(name): Path(shard).name for name, shard in json.loads(text)["weight_map"].items()}
    except _MALFORMED:
        raise InputError(f"{listing} is damaged: it does not list the model's shards") from None
    shard = shards[_table_name(shards, listing)]
    found = find(prefix + shard[:200])
    if found is None:
        raise MissingFileError(f"{listing} names the file {shard}, which is missing")
    return found


def _locate_table(file: Any, path: Path) -> tuple[int, str, int, int]:
    """The table's place in the file, its NumPy type, its rows and its dimensions."""
    lead, size = file.read(8), path.stat().st_size
    length = int.from_bytes(lead, "little")
    damaged = InputError(f"{path} is cut short or damaged. Download it again.")
    if lead == b"version ":
        raise InputError(f"{path} is a Git LFS pointer. Fetch the file itself with: git lfs pull")
    try:
        tensors = dict(json.loads(file.read(min(length, size, _MAX_HEADER))).items())
    except _MALFORMED:
        raise damaged from None
    table = tensors[_table_name(tensors, path)]
    try:
        kind, (rows, dimensions), (start, stop) = str(table["dtype"]), table["shape"], table["data_offsets"]
    except _MALFORMED:
        raise damaged from None
    if kind not in _NUMBER_TYPES:
        raise InputError(
            f"{path} stores its table as {kind[:20]}. These can be read: {', '.join(_NUMBER_TYPES)}"
        )
    if any(type(number) is not int or not 0 <= number <= size for number in (rows, dimensions, start, stop)):
        raise damaged
    check_shape(str(path), rows, dimensions)
    if stop - start != rows * dimensions * np.dtype(_NUMBER_TYPES[kind]).itemsize or 8 + length + stop > size:
        raise damaged
    return 8 + length + start, _NUMBER_TYPES[kind], rows, dimensions


def _read_tokens(find: Finder, prefix: str, name: str) -> tuple[dict[int, str], str | None]:
    """Id -> token, and the tokenizer's JSON if the model has that."""
    path = find(f"{prefix}tokenizer.json") or find(f"{prefix}vocab.txt") or find(f"{prefix}vocab.json")
    if path is None:
        raise MissingFileError(
            f"{name} has no tokenizer.json, vocab.txt or vocab.json to name the table's rows"
        )
    text = _read_text(path)
    if path.name == "vocab.txt":
        return dict(enumerate(re.split("\r?\n", text.rstrip("\r\n")))), None
    try:
        parsed, whole = json.loads(text), path.name == "tokenizer.json"
        vocab = parsed["model"]["vocab"] if whole else parsed
        if isinstance(vocab, list):
            ids = {number: entry[0] for number, entry in enumerate(vocab)}
        else:
            ids = {number: token for token, number in vocab.items()}
        if whole:
            ids |= {added["id"]: added["content"] for added in parsed.get("added_tokens") or ()}
        if ids and all(
            type(number) is int and number >= 0 and type(token) is str for number, token in ids.items()
        ):
            return ids, text if whole else None
    except _MALFORMED:
        pass
    raise InputError(f"{path} is damaged: it does not list tokens with their ids")


def _words_by_row(ids: dict[int, str], rows: int, name: str) -> list[str]:
    """Tokens whose rows are their ids. Rows past the last id are padding, and a gap gets a made-up name."""
    if max(ids) >= rows + 1000:  # A few added tokens without rows are common.
        raise InputError(f"{name} has {max(ids) + 1:,} tokens, but its table has only {rows:,} rows")
    words: dict[str, None] = {}
    for row in range(min(max(ids) + 1, rows)):
        word = ids.get(row)
        words[f"<unused id {row}>" if word is None or word in words else word] = None
    return list(words)
