import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
import tarfile
import threading
import zipfile

import numpy as np
import pytest

from vecsearch import VecsearchError, load
from vecsearch.formats import assembly
from vecsearch.formats.sources import SAMPLE
from vecsearch.text import streams

VECTORS = np.random.default_rng(0).normal(size=(400, 6)).astype(np.float32)
WORDS = [f"w{row}" for row in range(400)]
GLOVE = "".join(
    " ".join([word, *map(str, row)]) + "\n" for word, row in zip(WORDS, VECTORS, strict=True)
).encode()
BINARY = b"400 6\n" + b"".join(
    word.encode() + b" " + row.tobytes() for word, row in zip(WORDS, VECTORS, strict=True)
)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(content):
    buffer, member = io.BytesIO(), tarfile.TarInfo("vectors.txt")
    member.size = len(content)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


COMPRESSORS = {
    "gzip": gzip.compress,
    "gzip in two members": lambda content: gzip.compress(content[:999]) + gzip.compress(content[999:]),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": lambda content: zipped({"folder/": b"", "folder/v": content, "__MACOSX/._v": b"x"}),
}


@pytest.fixture(params=["zlib", "isal"])
def gzip_library(request, monkeypatch):
    monkeypatch.setattr(streams, "_SMALL_GZIP", 0 if request.param == "isal" else 2**30)


@pytest.mark.parametrize("content", [GLOVE, b"400 6\n" + GLOVE, BINARY], ids=["glove", "text", "binary"])
@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_compressed_files(read, assert_holds, gzip_library, content, compressor):
    assert_holds(read(COMPRESSORS[compressor](content)), WORDS, VECTORS)


def test_rows_of_unknown_number_are_gathered_from_segments(read, assert_holds, monkeypatch, tiny_chunks):
    monkeypatch.setattr(assembly, "_SEGMENT_BYTES", 1000)
    assert_holds(read(gzip.compress(GLOVE)), WORDS, VECTORS)
    long_first_rows = GLOVE.replace(b"\n", b" " * 500 + b"\n", 20)
    assert_holds(read(long_first_rows), WORDS, VECTORS)


@pytest.mark.parametrize("content", [GLOVE, b"400 6\n" + GLOVE, BINARY], ids=["glove", "text", "binary"])
@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress])
def test_a_cut_compressed_download_keeps_its_first_part(read, assert_holds, content, compress):
    file = compress(content)[:-300]
    with pytest.raises(VecsearchError, match=r"has 3\d\d whole rows.*cut short") as caught:
        read(file)
    rows = int(str(caught.value).split("--limit ")[1].split()[0])
    assert_holds(read(file, limit=rows), WORDS[:rows], VECTORS[:rows])


@pytest.mark.parametrize("content", [GLOVE, BINARY], ids=["glove", "binary"])
def test_a_wrong_gzip_checksum_is_noticed(read, gzip_library, content):
    file = bytearray(gzip.compress(content))
    file[-6] ^= 1
    with pytest.raises(VecsearchError, match="damaged"):
        read(file)


def test_a_zip_of_several_files(write, assert_holds):
    path = write(zipped({"a.txt": b"a 1 2\n", "more/b.bin": BINARY}), "all.zip")
    with pytest.raises(VecsearchError, match="holds 2 files") as caught:
        load(path)
    first, second = (line.strip() for line in str(caught.value).splitlines()[1:])
    assert load(first).words == ["a"]
    assert_holds(load(second), WORDS, VECTORS)
    with pytest.raises(FileNotFoundError, match=r"(?s)holds no c\.txt.*a\.txt"):
        load(path / "c.txt")


@pytest.mark.parametrize(
    ("content", "seems"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (gzip.compress(b""), "is empty"),
        (b"\n<!DOCTYPE html>\n<html><title>Error 404\n</title></html>", "HTML page"),
        (b"<html>\n<h1>Error 403\n", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (GLOVE.decode().encode("utf-16"), "UTF-16"),
        (GLOVE.decode().encode("utf-16-be"), "UTF-16"),
        (tarred(GLOVE), "tar archive"),
        (gzip.compress(gzip.compress(GLOVE)), "compressed twice"),
        (zipped({"v": GLOVE})[:-50], "cut download"),
        (zipped({}), "empty zip"),
        (b'{"king": [0.1, 0.2]}', "JSON"),
        (b"It was a bright day\nin the year 1984\nand then it rained\n", "text without vectors"),
        (b"0.5\t-1.5\t2.5\n" * 9, "matrix without words"),
        (bytes(range(256)), "binary data"),
        (b"0 300\n", "holds no vectors"),
        (b"5 300\n", "0 whole rows, but its header says 5"),
        (b"5 0\na\n", "0 dimensions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_vectors_is_described(read, content, seems):
    with pytest.raises(VecsearchError, match=seems):
        read(content)


@pytest.mark.parametrize(
    "source", ["missing.bin", "missing/v.bin", "x" * 5000, "a\0b", "https://example.org/v.bin"], ids=range(5)
)
def test_a_path_that_leads_nowhere(source):
    with pytest.raises(VecsearchError) as caught:
        load(source)
    assert isinstance(caught.value, OSError)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"limit": 0}, "limit"),
        ({"threads": 0}, "threads"),
        ({"encoding": "utf-16"}, "extend ASCII"),
        ({"encoding": "nonsense"}, "nonsense"),
        ({"word_list": "words.txt"}, "has its own words"),
        ({"documents": True}, "not a Doc2Vec model"),
    ],
)
def test_keywords_are_never_ignored(read, keywords, message):
    with pytest.raises(VecsearchError, match=message):
        read(GLOVE, **keywords)


@pytest.mark.parametrize("source", ["", VECTORS, 3], ids=["empty", "array", "number"])
def test_a_source_must_be_a_path(source):
    with pytest.raises(VecsearchError, match="must be a path"):
        load(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("content", [BINARY, gzip.compress(GLOVE)], ids=["binary", "gzip"])
def test_a_pipe(tmp_path, assert_holds, content):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content], daemon=True).start()
    assert_holds(load(tmp_path / "pipe"), WORDS, VECTORS)


@pytest.mark.parametrize("content", [GLOVE, BINARY, gzip.compress(GLOVE)], ids=["text", "binary", "gzip"])
def test_progress_reaches_the_size_of_the_file(read, content):
    calls = []
    read(content, progress=lambda done, total: calls.append((done, total)))
    assert calls == sorted(calls)
    assert calls[-1] == (len(content), len(content))


@pytest.mark.parametrize("threads", [1, 4])
def test_an_interrupt_ends_every_thread(read, tiny_chunks, threads):
    def interrupt(done, total):
        if done > 5000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        read(BINARY, threads=threads, progress=interrupt)


def test_small_and_binary_files_need_no_numba_and_no_gensim(write, tmp_path):
    load().save(tmp_path / "saved")
    code = (
        "import sys, vecsearch\nfor path in [None, *sys.argv[1:]]: vecsearch.load(path)\nprint(*sys.modules)"
    )
    paths = [write(GLOVE, "a"), write(BINARY, "b"), tmp_path / "saved"]
    modules = subprocess.run(
        [sys.executable, "-c", code, *paths], capture_output=True, text=True, check=True
    ).stdout
    assert "vecsearch.formats.saved" in modules.split()
    assert not {"numba", "gensim", "scipy"} & set(modules.split())


def test_the_sample():
    index = load()
    assert (len(index), index.dimensions, index._embeddings.is_sample) == (13_000, 300, True)
    assert sum(path.stat().st_size for path in SAMPLE.parent.glob("sample.*")) <= 8_000_000
    assert all(word == word.lower() for word in index.words)
    assert index.analogy([("man", "king", "woman")]).words == [["queen"]]
    np.testing.assert_allclose(
        index.vector("the"), np.load(SAMPLE)[index.words.index("the")].astype(float), rtol=1e-6
    )
    assert load(limit=5).words == index.words[:5]


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("googlenews-8000.bin", {"binary": True}),
        ("googlenews-weat-347.txt", {}),
        ("glove.6B.100d.sample.txt.gz", {"no_header": True}),
        ("wiki.en.vec", {"limit": 99}),
    ],
)
def test_public_files_match_gensim(data_folder, assert_holds, text_path, name, keywords):
    path = data_folder / "vectors" / name
    keyed = pytest.importorskip("gensim.models").KeyedVectors.load_word2vec_format(path, **keywords)
    assert_holds(load(path, limit=keywords.get("limit")), keyed.index_to_key, keyed.vectors)


def test_public_zip_and_cut_file(data_folder, assert_holds):
    path = data_folder / "vectors" / "glove.840B.300d.zip"
    with zipfile.ZipFile(path) as archive:
        rows = [line.split(" ") for line in archive.read("glove.840B.300d.txt").decode().splitlines()]
    assert_holds(load(path), [row[0] for row in rows], [row[1:] for row in rows])
    with pytest.raises(VecsearchError, match="99 whole rows, but its header says 2,519,370"):
        load(data_folder / "vectors" / "wiki.en.vec")
