"""Loads mutated files under a cap on memory: python fuzz.py FOLDER ROUNDS KIND..."""

import bz2
import gzip
import io
import json
import logging
import lzma
import mmap
import random
import struct
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from vecsearch import VecsearchError, load
from vecsearch.formats.records import reader as records
from vecsearch.formats.records import text_rows as text
from vecsearch.text import streams

MEMORY_CAP = 2**30
WORDS = ["king", "King", "größe", "1999", "a.b"]
VECTORS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
TEXT = "".join(
    " ".join([word, *map(str, row)]) + "\n" for word, row in zip(WORDS, VECTORS, strict=True)
).encode()
BINARY = b"5 4\n" + b"".join(
    word.encode() + b" " + row.tobytes() for word, row in zip(WORDS, VECTORS, strict=True)
)
PIECES = [
    *(bytes([byte]) for byte in b' \t\r\n\0\x0c.,-+eE019"[{\x80\xc3\xff'),
    *(b"nan", b"inf", b"e38", b"e-46", b"e9999", b"null", b" x ", b"9" * 25, b"0" * 50, b"2000000000"),
    *(struct.pack("<i", number) for number in (0, -1, 255, 65_536, 2**31 - 1)),
    *(struct.pack("<f", number) for number in (np.nan, np.inf, 3e38)),
]


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("v", TEXT)


def fasttext_model():
    settings = struct.pack(
        "<14id3i2q", 793712314, 12, 4, 5, 5, 1, 5, 1, 2, 2, 5, 2, 4, 100, 1e-4, 5, 5, 0, 50, -1
    )
    words = b"".join(word.encode() + b"\0" + struct.pack("<qb", 10, 0) for word in WORDS)
    return settings + words + struct.pack("<?qq", False, 10, 4) + VECTORS.tobytes() * 2


def seeds(kind, folder):
    """The source to load, and (file, sound content) pairs to mutate."""
    path = folder / "vectors"
    if kind == "model":
        header = json.dumps(
            {"wte.weight": {"dtype": "F32", "shape": [5, 4], "data_offsets": [0, 80]}}
        ).encode()
        tokenizer = {"model": {"vocab": {word: row for row, word in enumerate(WORDS)}}, "added_tokens": []}
        return folder, [
            (folder / "model.safetensors", struct.pack("<Q", len(header)) + header + VECTORS.tobytes()),
            (folder / "tokenizer.json", json.dumps(tokenizer).encode()),
        ]
    if kind == "npy":
        matrices = [written(lambda file, order=order: np.save(file, VECTORS.copy(order))) for order in "CF"]
        return path, [
            *((path, one) for one in matrices),
            (folder / "vectors.words.txt", "\n".join(WORDS).encode()),
        ]
    if kind == "saved":
        load(limit=70).save(path)
        return path, [
            (path, path.read_bytes()),
            (path, Path(__file__).with_name("version-1.vecsearch").read_bytes()),
        ]
    contents = {
        "text": [
            TEXT,
            b"5 4\n" + TEXT,
            TEXT.replace(b"\n", b" \r\n"),
            TEXT.replace(b" ", b"\t"),
            b'"word",0,1,2,3\n' + TEXT.replace(b" ", b","),
        ],
        "binary": [BINARY],
        "compressed": [
            gzip.compress(BINARY),
            gzip.compress(TEXT),
            bz2.compress(TEXT),
            lzma.compress(TEXT),
            written(zipped),
        ],
        "fasttext": [fasttext_model()],
    }
    return path, [(path, content) for content in contents[kind]]


def mutated(content, rng, keep_size):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(min(len(data), rng.choice([3000, len(data)])) + 1)
        piece = rng.choice([rng.choice(PIECES), rng.choice(PIECES), rng.randbytes(rng.randint(1, 9))])
        replaced = len(piece) if keep_size else rng.choice([0, 1, len(piece), len(piece), 20, len(data)])
        data[at : at + replaced] = piece
    return bytes(data)


def outcome(source, **keywords):
    try:
        return load(source, **keywords)
    except VecsearchError as error:
        return str(error)


def use(index):
    """A saved index is not read when it opens, so its damage shows in use."""
    for call in (
        lambda: index._embeddings.names.rows([*WORDS, "the"]),
        lambda: index._embeddings.names.suggest("kings"),
        lambda: index.nearest(["größe", "the", "kings"], unknown="skip").words,
        *(
            lambda engine=engine: index.search(np.ones((3, index.dimensions)), k=3, engine=engine).words
            for engine in ("auto", "faiss", "screen")
        ),
        lambda: dict(index._embeddings.store.first.attachments),
        lambda: list(index.words),
    ):
        with suppress(VecsearchError):
            call()


def guarded(parse):
    """The text kernel, on a copy of its input that ends where readable memory does."""
    import ctypes

    region = np.frombuffer(mmap.mmap(-1, 2**20 + mmap.PAGESIZE), np.uint8)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(region.ctypes.data + 2**20), mmap.PAGESIZE, 0)

    def call(data, at, end, vectors, row, lines, words, *mode):
        copy = region[2**20 - end - 16 : 2**20]
        copy[:] = data[: end + 16]
        fenced = np.full((len(vectors) + 1, vectors.shape[1]), 7, np.float32)
        result = parse(copy, at, end, fenced[:-1], row, lines, words, *mode)
        assert (fenced[-1] == 7).all() and result[3] <= len(words)
        vectors[row : result[1]] = fenced[row : result[1]]
        return result

    return call


def both_parsers(source, limit):
    """Python and the kernel must agree on the vectors, or on the message."""
    results = []
    for compiled in (False, True):
        text._kernel_is_loaded = lambda compiled=compiled: compiled
        result = outcome(source, limit=limit, threads=1)
        results.append(
            result
            if isinstance(result, str)
            else (result.words, result._embeddings.store.first.image.tobytes())
        )
    assert results[0] == results[1], results
    return result


def fuzz(kind, folder, rounds):
    rng, loaded = random.Random(rounds), 0
    source, files = seeds(kind, folder)
    for _ in range(rounds):
        target, content = rng.choice(files)
        for path, data in {**dict(files), target: mutated(content, rng, kind == "saved")}.items():
            path.unlink(missing_ok=True)
            path.write_bytes(data)
        records.CHUNK_BYTES = rng.choice([37, 4096])
        streams._SMALL_GZIP = rng.choice([0, 2**20])
        limit = rng.choice([None, None, 3])
        index = both_parsers(source, limit) if kind == "text" else outcome(source, limit=limit, threads=2)
        if isinstance(index, str):
            continue
        loaded += 1
        if kind == "saved":
            use(index)
        else:
            assert len(set(index.words)) == len(index._embeddings.store) > 0
            assert (
                np.isfinite(index._embeddings.store.unit).all()
                and np.isfinite(index._embeddings.store.norms).all()
            )
    print(kind, loaded, rounds - loaded)


def main(folder, rounds, *kinds):
    logging.disable()
    if sys.platform == "linux":
        import resource

        if "text" in kinds:
            from vecsearch.formats.records import text_kernel

            text_kernel.parse_plain_lines = guarded(text_kernel.parse_plain_lines)
        if "saved" in kinds:
            use(load(limit=70))  # Libraries reserve their buffers before the cap is set.
        used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY_CAP, resource.getrlimit(resource.RLIMIT_AS)[1]))
    for kind in kinds:
        fuzz(kind, Path(folder), int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
