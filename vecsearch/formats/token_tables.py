"""The table of token embeddings in a transformer's safetensors, from a folder or the Hugging Face Hub."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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

Tensor: TypeAlias = npt.NDArray[Any]

_TABLE = re.compile(
    r"(.*\.)?(word_embeddings|wte|embed_tokens|shared|embed_in|tok_embeddings|token_embedding)\.weight"
    r"|embeddings|embedding\.weight"
)
NUMBER_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I8": "i1"}
ROW_TYPES = {"I64": "<i8", "I32": "<i4", "I16": "<i2", "U64": "<u8", "U32": "<u4"}
_MAX_HEADER = 10**8
_LENGTH_BYTES = 8
_MOST_TOKENS_WITHOUT_ROWS = 1000  # A few added ones are common.
_WEIGHTS = [
    f"{folder}model.safetensors{listing}"
    for folder in ("", "0_StaticEmbedding/", "0_Transformer/")
    for listing in ("", ".index.json")
]
_TOKEN_LISTS = ("tokenizer.json", "vocab.txt", "vocab.json")


def _find(source: str, names: list[str]) -> tuple[str, Path]:
    """The first of these names that a model has, and that file. Of a model on the Hub, only it is downloaded."""
    missing = MissingFileError(f"{source} has no {names[0]}. Name a file of vectors, or a whole model.")
    if not source.startswith("hf:"):
        for name in names:
            if Path(source, name).is_file():
                return name, Path(source, name)
        raise missing
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise MissingPackageError("Loading a model by its hf: name", "hf") from None
    offline = False
    for name in names:
        try:
            return name, Path(hf_hub_download(source.removeprefix("hf:"), name, local_files_only=offline))
        except errors.EntryNotFoundError as error:
            offline |= isinstance(error, errors.LocalEntryNotFoundError)
        except Exception as error:  # The errors of its HTTP client have no base in common with its own.
            raise FileError(f"Cannot download {source}: {error}") from None
    if offline:
        raise FileError(f"Cannot download {source}: the Hub is out of reach, and there is no whole copy here")
    raise missing


def read(source: str, request: Request) -> Embeddings:
    name, path = _find(source, _WEIGHTS)
    folder, _, is_listing = name.partition("model.safetensors")
    if is_listing:
        path = _find(source, [folder + _shard_with_table(path)])[1]
    ids, tokenizer = _read_tokens(_find(source, [folder + name for name in _TOKEN_LISTS])[1])
    table, mapping, weights = _map_tensors(path)
    words = _words_by_row(ids, len(table if mapping is None else mapping), request.name)[: request.limit]

    def vectors(tokens: slice) -> Tensor:
        """In model2vec, a token's vector is table[mapping[id]] * weights[id]."""
        block = widened(table[tokens if mapping is None else mapping[tokens, 0]])
        if request.progress is not None:
            request.progress(tokens.stop, len(words))
        return block if weights is None else block * widened(weights[tokens]).astype(np.float64)

    blocks = map(vectors, block_slices(len(words), table.shape[1]))
    return assemble_blocks(
        request, Vocabulary(words), blocks, table.shape[1], tokenizer=tokenizer, format="token table"
    )


def widened(block: Tensor) -> Tensor:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    is_half = block.dtype == NUMBER_TYPES["BF16"]
    return np.left_shift(block, 16, dtype=np.uint32).view(np.float32) if is_half else block


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    """Whatever goes wrong with a model's JSON, or with the tensors that it describes, the file is at fault."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise file_error(error, path) from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError):
        raise InputError(f"{path} is cut short, damaged or a Git LFS pointer. Download it again.") from None


def _table_name(tensors: Iterable[str], path: Path) -> str:
    names = [name for name in tensors if _TABLE.fullmatch(name)]
    if not names:
        raise InputError(f"{path} has no table of token embeddings by a usual name. Is it a model of text?")
    return min(names, key=lambda name: ("decoder" in name, len(name), name))


def _shard_with_table(listing: Path) -> str:
    with _parsing(listing):
        shards = json.loads(listing.read_bytes())["weight_map"]
        return Path(shards[_table_name(shards, listing)]).name[:200]


def open_tensors(path: Path) -> tuple[Any, Tensor]:
    """The directory of a safetensors file, and a map of its data. The library would copy, and has no bfloat16."""
    length, rest = np.split(np.asarray(np.memmap(path, mode="r")), [_LENGTH_BYTES])
    header, data = np.split(rest, [min(int.from_bytes(length.data, "little"), _MAX_HEADER)])
    return json.loads(header.tobytes()), data


def map_tensor(file: str, name: str, tensors: Any, data: Tensor, types: dict[str, str]) -> Tensor:
    kind, (start, stop), shape = (tensors[name][key] for key in ("dtype", "data_offsets", "shape"))
    if kind not in types:
        raise InputError(f"{file} stores {name} as {kind[:20]}. These can be read: {', '.join(types)}")
    if stop > len(data):
        raise ValueError(f"{name} lacks its last {stop - len(data):,} bytes")
    return data[start:stop].view(types[kind]).reshape(shape)


def _map_tensors(path: Path) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The table, and model2vec's mapping and weights as single columns."""

    def locate(name: str, types: dict[str, str]) -> Tensor:
        shape = tensors[name]["shape"]
        rows, dimensions = (*shape, 1) if name in ("mapping", "weights") else shape
        check_shape(str(path), rows, dimensions)
        return map_tensor(str(path), name, tensors, data, types).reshape(rows, dimensions)

    with _parsing(path):
        tensors, data = open_tensors(path)
        table = locate(_table_name(tensors, path), NUMBER_TYPES)
        mapping = locate("mapping", ROW_TYPES) if "mapping" in tensors else None
        weights = locate("weights", NUMBER_TYPES) if "weights" in tensors else None
    if weights is not None and len(weights) != (tokens := len(table if mapping is None else mapping)):
        raise InputError(f"{path} is damaged: it has {len(weights):,} weights for {tokens:,} tokens")
    if mapping is not None and not 0 <= mapping.min() <= mapping.max() < len(table):
        raise InputError(f"{path} is damaged: its mapping names rows that its table lacks")
    return table, mapping, weights


def _read_tokens(path: Path) -> tuple[dict[int, str], str | None]:
    """Id -> token, and the tokenizer's JSON if the model has that."""
    with _parsing(path):
        text = "".join(text_pieces(path, nuls=STRAY_NULS, remedy=SAVE_AS_UTF8))
        if path.name == "vocab.txt":
            return dict(enumerate(text.rstrip("\n").split("\n"))), None
        parsed, whole = json.loads(text), path.name == "tokenizer.json"
        vocab = parsed["model"]["vocab"] if whole else parsed
        if isinstance(vocab, list):
            ids = {number: entry[0] for number, entry in enumerate(vocab)}
        else:
            ids = {number: token for token, number in vocab.items()}
        if whole:
            ids |= {added["id"]: added["content"] for added in parsed.get("added_tokens") or ()}
        if {*map(type, ids)} != {int} or {*map(type, ids.values())} != {str} or min(ids) < 0:
            raise InputError(f"{path} is damaged: it does not list tokens with their ids")
        return ids, text if whole else None


def _words_by_row(ids: dict[int, str], rows: int, name: str) -> list[str]:
    """Tokens whose rows are their ids. Rows past the last id are padding, and a gap gets a made-up name."""
    if max(ids) >= rows + _MOST_TOKENS_WITHOUT_ROWS:
        raise InputError(f"{name} has {max(ids) + 1:,} tokens, but its table has only {rows:,} rows")
    words: dict[str, None] = {}
    for row in range(min(max(ids) + 1, rows)):
        word = ids.get(row)
        words[f"<unused id {row}>" if word is None or word in words else word] = None
    return list(words)
