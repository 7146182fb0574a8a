"""The table of token embeddings in a transformer's safetensors, from a folder or the Hugging Face Hub."""

import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.errors import FileError, InputError, MissingFileError, MissingPackageError, file_error
from vecsearch.formats.assembly import assemble_blocks, block_slices, check_shape
from vecsearch.formats.request import Request
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.vocabulary import Vocabulary
from vecsearch.text.lines import SAVE_AS_UTF8, STRAY_NULS, text_pieces
from vecsearch.text.signatures import HEAD_BYTES, describe

Tensor: TypeAlias = npt.NDArray[Any]
Finder: TypeAlias = Callable[[Iterable[str]], tuple[str, Path] | None]
"""The first of these names that the model has a file of, and that file."""

_TABLE = re.compile(
    r"(.*\.)?(word_embeddings|wte|embed_tokens|shared|embed_in|tok_embeddings|token_embedding)\.weight"
    r"|embeddings|embedding\.weight"
)
_NUMBER_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I8": "i1"}
_ROW_TYPES = {"I64": "<i8", "I32": "<i4", "I16": "<i2", "U64": "<u8", "U32": "<u4"}
_MAX_HEADER = 10**8
_LENGTH_BYTES = 8
_MOST_TOKENS_WITHOUT_ROWS = 1000  # A few added ones are common.
_WEIGHTS = [
    f"{folder}model.safetensors{listing}"
    for folder in ("", "0_StaticEmbedding/", "0_Transformer/")
    for listing in ("", ".index.json")
]
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


def in_folder(folder: Path) -> Finder:
    return lambda names: next(((name, folder / name) for name in names if (folder / name).is_file()), None)


def on_hub(model: str) -> Finder:
    """Downloads each file when it is asked for, so a sharded model costs one shard."""
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise MissingPackageError("Loading a model by its hf: name", "hf") from None

    download = hf_hub_download

    def find(names: Iterable[str]) -> tuple[str, Path] | None:
        nonlocal download
        for name in names:
            try:
                return name, Path(download(model, name))
            except errors.LocalEntryNotFoundError:  # Offline, so the model may well have no such file.
                download = partial(hf_hub_download, local_files_only=True)
            except errors.EntryNotFoundError:
                continue
            except Exception as error:  # The errors of its HTTP client have no base in common with its own.
                raise FileError(f"Cannot download hf:{model}: {error}") from None
        if download is not hf_hub_download:
            raise FileError(
                f"Cannot download hf:{model}: the Hub is out of reach, and there is no whole copy here"
            )
        return None

    return find


def read(find: Finder, request: Request) -> Embeddings:
    if (found := find(_WEIGHTS)) is None:
        raise MissingFileError(
            f"{request.name} has no model.safetensors. Name a file of vectors, or a model's folder."
        )
    (prefix, _, is_listing), path = found[0].partition("model.safetensors"), found[1]
    if is_listing:
        path = _shard_with_table(find, prefix, path)
    ids, tokenizer = _read_tokens(find, prefix, request.name)
    table, mapping, weights = _map_tensors(path)
    words = _words_by_row(ids, len(table if mapping is None else mapping), request.name)[: request.limit]

    def vectors(tokens: slice) -> Tensor:
        """In model2vec, a token's vector is table[mapping[id]] * weights[id]."""
        block = _widened(table[tokens if mapping is None else mapping[tokens, 0]])
        if request.progress is not None:
            request.progress(tokens.stop, len(words))
        return block if weights is None else block * _widened(weights[tokens]).astype(np.float64)

    blocks = map(vectors, block_slices(len(words), table.shape[1]))
    return assemble_blocks(
        request, Vocabulary(words), blocks, table.shape[1], tokenizer=tokenizer, format="token table"
    )


def _widened(block: Tensor) -> Tensor:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    return (block.astype(np.uint32) << 16).view(np.float32) if block.dtype == _NUMBER_TYPES["BF16"] else block


def _read_text(path: Path) -> str:
    return "".join(text_pieces(path, nuls=STRAY_NULS, remedy=SAVE_AS_UTF8))


def _table_name(tensors: Iterable[str], path: Path) -> str:
    names = [name for name in tensors if _TABLE.fullmatch(name)]
    if not names:
        raise InputError(
            f"{path} has no table of token embeddings under any usual name. Is it a model of text?"
        )
    return min(names, key=lambda name: ("decoder" in name, len(name), name))


def _shard_with_table(find: Finder, prefix: str, listing: Path) -> Path:
    text = _read_text(listing)
    try:
        shards = {str(name): Path(shard).name for name, shard in json.loads(text)["weight_map"].items()}
    except _MALFORMED:
        raise InputError(f"{listing} is damaged: it does not list the model's shards") from None
    shard = shards[_table_name(shards, listing)]
    found = find([prefix + shard[:200]])
    if found is None:
        raise MissingFileError(f"{listing} names the file {shard}, which is missing")
    return found[1]


def _map_tensors(path: Path) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The table, and model2vec's mapping and weights as single columns."""
    damaged = InputError(f"{path} is cut short or damaged. Download it again.")
    try:
        file = np.asarray(np.memmap(path, mode="r"))
        head = file[:HEAD_BYTES].tobytes()
        if b"\0" not in head and (kind := describe(head, text_too=True)):
            damaged = InputError(f"{path} {kind}.")
        length = min(int.from_bytes(head[:_LENGTH_BYTES], "little"), _MAX_HEADER)
        header, data = np.split(file[_LENGTH_BYTES:], [length])
        tensors = dict(json.loads(header.tobytes()).items())
    except OSError as error:
        raise file_error(error, path) from None
    except _MALFORMED:
        raise damaged from None

    def locate(name: str, role: str, types: dict[str, str]) -> Tensor:
        try:
            tensor = tensors[name]
            kind, (start, stop) = str(tensor["dtype"]), tensor["data_offsets"]
            rows, dimensions = tensor["shape"] if role == "table" else (*tensor["shape"], 1)
            if kind in types:
                array = data[start:stop].view(types[kind]).reshape(rows, dimensions)
                check_shape(str(path), rows, dimensions)
                return array
        except (*_MALFORMED, OverflowError):
            raise damaged from None
        raise InputError(f"{path} stores its {role} as {kind[:20]}. These can be read: {', '.join(types)}")

    table = locate(_table_name(tensors, path), "table", _NUMBER_TYPES)
    mapping = locate("mapping", "mapping", _ROW_TYPES) if "mapping" in tensors else None
    weights = locate("weights", "weights", _NUMBER_TYPES) if "weights" in tensors else None
    if weights is not None and len(weights) != (tokens := len(table if mapping is None else mapping)):
        raise InputError(f"{path} is damaged: it has {len(weights):,} weights for {tokens:,} tokens")
    if mapping is not None and not 0 <= mapping.min() <= mapping.max() < len(table):
        raise InputError(f"{path} is damaged: its mapping names rows that its table lacks")
    return table, mapping, weights


def _read_tokens(find: Finder, prefix: str, name: str) -> tuple[dict[int, str], str | None]:
    """Id -> token, and the tokenizer's JSON if the model has that."""
    found = find(prefix + file for file in ("tokenizer.json", "vocab.txt", "vocab.json"))
    if found is None:
        raise MissingFileError(
            f"{name} has no tokenizer.json, vocab.txt or vocab.json to name the table's rows"
        )
    path = found[1]
    text = _read_text(path)
    if path.name == "vocab.txt":
        return dict(enumerate(text.rstrip("\n").split("\n"))), None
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
    if max(ids) >= rows + _MOST_TOKENS_WITHOUT_ROWS:
        raise InputError(f"{name} has {max(ids) + 1:,} tokens, but its table has only {rows:,} rows")
    words: dict[str, None] = {}
    for row in range(min(max(ids) + 1, rows)):
        word = ids.get(row)
        words[f"<unused id {row}>" if word is None or word in words else word] = None
    return list(words)
