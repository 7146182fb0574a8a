"""`VectorIndex.build`, and searching what it wrote, with little memory and few reads."""

import errno
import gzip
import json
import mmap
import os
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import vecsearch
from vecsearch import InputError, VecsearchError, VectorIndex
from vecsearch.cli import query
from vecsearch.formats import assembly, container
from vecsearch.formats.matrix_files import arrays, delimited, parquet
from vecsearch.index import loading, rows
from vecsearch.search.screen import order
from vecsearch.search.screen.kernels import active_kernel
from vecsearch.store import ids, segment, spools, vocabulary

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 12), np.float32) * 3 + 1
NUMBERS = (RANDOM.permutation(300) * 7 - 50).tolist()
NAMES = [f"größe {number}" for number in NUMBERS]
needs_codes = pytest.mark.skipif(not active_kernel().multiplies, reason="this path searches the floats")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_small_pieces(monkeypatch):
    """Everything spills, and takes many batches."""
    for module, name, value in [
        (spools, "MOST_BYTES", 64),
        (loading, "_FLOATS_AT_ONCE", 500),
        (assembly, "_BLOCK_NUMBERS", 700),
        (assembly, "_SEGMENT_BYTES", 2000),
        (delimited, "_BATCH_NUMBERS", 900),
        (parquet, "_BATCH_ROWS", 70),
        (arrays, "_PIECE_BYTES", 1000),
        (ids, "IDS_AT_ONCE", 16),
        (vocabulary, "_BLOCK", 4),
        (container, "_PARTS_AT_ONCE", 2),
        (rows, "MOST_FLOATS", 0),
    ]:
        monkeypatch.setattr(module, name, value)


def content(path):
    """A saved index's fields, and the bytes of each section."""
    with Path(path).open("rb") as file:
        saved = container.Container(file.fileno(), str(path))
    saved.verify()
    return saved.fields, {name: saved.checked(name).tobytes() for name in saved.sections}


def as_saved(index):
    index.save("expected")
    return content("expected")


def npy():
    with Path("m").open("wb") as file:
        np.save(file, X)


def gzipped():
    npy()
    Path("m").write_bytes(gzip.compress(Path("m").read_bytes()))


def npz():
    with Path("m").open("wb") as file:
        np.savez(file, a=X, ids=NAMES)


def hdf5():
    with h5py.File("m", "w") as file:
        file.attrs["distance"] = "euclidean"
        file.create_dataset("a", data=X, chunks=(40, 5), compression="gzip")
        file["ids"] = NAMES


def lines(texts):
    Path("m").write_text("\n".join(texts), encoding="utf-8")


def joined(row, between):
    return between.join(map(repr, row.tolist()))


FILES = {
    "npy": (npy, None, "cosine"),
    "gzip": (gzipped, None, "cosine"),
    "npz": (npz, NAMES, "cosine"),
    "hdf5": (hdf5, NAMES, "l2"),
    "parquet": (lambda: pq.write_table(pa.table({"id": NUMBERS, "v": X.tolist()}), "m"), NUMBERS, "cosine"),
    "csv": (lambda: lines(f"{id},{joined(x, ',')}" for id, x in zip(NAMES, X, strict=True)), NAMES, "cosine"),
    "json": (
        lambda: lines(json.dumps({"id": id, "v": x.tolist()}) for id, x in zip(NUMBERS, X, strict=True)),
        NUMBERS,
        "cosine",
    ),
    "saved": (lambda: VectorIndex(X, "dot", NAMES).save("m"), NAMES, "dot"),
}


@pytest.mark.usefixtures("in_small_pieces")
@pytest.mark.parametrize("metric", [None, "cosine", "l2"])
@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_bytes_that_save_gives(name, metric):
    write, own_ids, own_metric = FILES[name]
    write()
    built, expected = VectorIndex.build("m", "built", metric), VectorIndex(X, metric or own_metric, own_ids)
    assert content("built") == as_saved(VectorIndex.load("m", metric) if name == "saved" else expected)
    assert built.search(X[:5] + 1).to_dict() == expected.search(X[:5] + 1).to_dict()
    assert sorted(path.name for path in Path().iterdir()) == ["built", "expected", "m"]


@pytest.mark.usefixtures("in_small_pieces")
@pytest.mark.parametrize("given", [None, NUMBERS, NAMES, range(9, 309)], ids=["none", "int", "str", "range"])
def test_batches_and_matrices_give_them_too(given):
    expected, cuts = (
        as_saved(VectorIndex(X, "dot", given)),
        [(0, 0), (0, 1), (1, 200), (200, 200), (200, 300)],
    )
    for source, all_ids in [
        ((X[a:b] if given is None else (X[a:b], given[a:b]) for a, b in cuts), None),
        ([X[a:b].astype(float) for a, b in cuts], given),
        (X.tolist(), given),
        (X, given),
    ]:
        VectorIndex.build(source, "built", "dot", all_ids)
        assert content("built") == expected


@pytest.mark.parametrize("source", [[], [[]], X[:0]], ids=["nothing", "no numbers", "no rows"])
def test_no_rows_is_fine(source):
    index = VectorIndex.build(source, "built")
    assert (len(index), index.dimensions) == (0, 12 if isinstance(source, np.ndarray) else None)
    assert index.add(X[:2]).tolist() == [0, 1]


def failing():
    yield X
    raise InputError("The database is down")


@pytest.mark.usefixtures("in_small_pieces")
@pytest.mark.parametrize(
    ("source", "given", "message"),
    [
        ([X, X[:, :5]], None, "batch 1 has 5 numbers, but the index has 12"),
        ([X, X[:3] * np.nan], None, "row 300 holds NaN"),
        ([X * 1e20], None, "too large"),
        ([(X, NUMBERS), (X[:1], NUMBERS[7:8])], None, f"{NUMBERS[7]} occurs 2 times"),
        ([(X, NAMES), (X[:1], NAMES[7:8])], None, f"'{NAMES[7]}' occurs 2 times"),
        ([(X, NAMES), (X, NUMBERS)], None, "all integers .* or all strings"),
        ([(X, NAMES), X], None, "batch 1 is unlike"),
        ([X, (X, NAMES)], None, "batch 1 is unlike"),
        ([(X, NAMES[1:])], None, "299 ids but 300 vectors in batch 0"),
        ([(X, NAMES)], NAMES, "ids of its own"),
        ([X], NAMES[1:], "299 ids but 300 vectors"),
        (X, [], "0 ids but 300 vectors"),
        (X, set(NAMES), "a set"),
        (X, "sku", "must be a file too"),
        (["a.npy", "b.npy"], None, "not 'a.npy'.*ShardedIndex"),
        (5, None, "a path, a matrix or batches"),
        ("missing.npy", None, "missing.npy"),
        (failing(), None, "is down"),
    ],
)
def test_a_refusal_leaves_the_old_file(source, given, message):
    Path("built").write_text("old")
    with pytest.raises(VecsearchError, match=message):
        VectorIndex.build(source, "built", "l2", given)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("built", "old")]


@pytest.mark.usefixtures("in_small_pieces")
def test_a_full_disk_is_named(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    FILES["parquet"][0]()
    with pytest.raises(VecsearchError, match=r"Cannot write a temporary file in .*No space left"):
        VectorIndex.build("m", "built")


@pytest.mark.usefixtures("in_small_pieces")
@pytest.mark.parametrize("name", ["npy", "csv", "saved"])
def test_progress_rises_to_the_end(name):
    FILES[name][0]()
    seen = []
    VectorIndex.build("m", "built", progress=lambda *both: seen.append(both))
    assert len(seen) > 3 and seen == sorted(seen) and seen[-1][0] == seen[-1][1]


@pytest.mark.usefixtures("in_small_pieces")
def test_the_command_spills_word_vectors_and_takes_a_limit(cli):
    lines(f"w{row % 299} {joined(x, ' ')}" for row, x in enumerate(X))
    cli("index", "m", "-o", "built")
    assert content("built") == as_saved(vecsearch.load("m"))
    FILES["csv"][0]()
    cli("index", "m", "-o", "built", "--metric", "l2", "--limit", 100)
    assert content("built") == as_saved(VectorIndex(X[:100], "l2", NAMES[:100]))


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    def build(batches):
        source = ((X[:, :8].repeat(10, 0), np.arange(3000)[::-1] + 3000 * n) for n in range(batches))
        VectorIndex.build(source, "built", threads=1)

    monkeypatch.setattr(spools, "MOST_BYTES", 2**16)
    monkeypatch.setattr(rows, "MOST_FLOATS", 0)
    build(3)
    few, many = (peak_of(lambda: build(batches)) for batches in (50, 200))  # noqa: B023
    assert many - few < 150 * 3000 * 2  # Bytes a row, where a norm alone has 4.


def test_the_search_command_holds_neither_its_queries_nor_its_results(cli, monkeypatch):
    monkeypatch.setattr(spools, "MOST_BYTES", 2**14)
    monkeypatch.setattr(query, "_BATCH_QUERIES", 100)
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 100)
    index, queries = VectorIndex(X, ids=NAMES), RANDOM.standard_normal((2000, 12), np.float32)
    index.save("saved")
    pq.write_table(pa.table({"id": [f"q{n}" for n in range(2000)], "v": queries.tolist()}), "q")
    mapped, save = [], np.savez

    def is_mapped(array):
        return isinstance(array.obj, mmap.mmap) if isinstance(array, memoryview) else is_mapped(array.base)

    monkeypatch.setattr(
        np, "savez", lambda file, **all: mapped.extend([all["ids"], all["scores"]]) or save(file, **all)
    )
    monkeypatch.setattr(
        VectorIndex,
        "search",
        lambda self, some, search=VectorIndex.search, **more: (
            mapped.append(some) or search(self, some, **more)
        ),
    )
    cli("search", "q", "-v", "saved", "-o", "out.npz")
    assert len(mapped) == 22 and all(map(is_mapped, mapped))
    with np.load("out.npz") as found:
        assert found["queries"][-1] == "q1999"
        assert {name: found[name].tolist() for name in ("ids", "scores")} == index.search(queries).to_dict()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A saved index whose codes are in stages and windows, its matrix, and queries."""
    random, path = np.random.default_rng(1), tmp_path_factory.mktemp("large") / "saved"
    vectors = random.standard_normal((20_020, 384), np.float32) * np.float32(0.96) ** np.arange(
        384, dtype=np.float32
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(order, "_FLOATS_A_WINDOW", 3000 * 384)
        VectorIndex.build(vectors[20:], path)
    return path, vectors[20:], vectors[:20]


@needs_codes
def test_a_search_holds_no_copy_of_the_vectors_or_the_codes(large, monkeypatch):
    path, vectors, queries = large
    monkeypatch.setattr(segment, "_MOST_FLOATS_IN_A_SAMPLE", 0)
    expected, index = VectorIndex(vectors), VectorIndex.load(path, threads=1)
    for k in 10, 100:
        assert index.search(queries, k, engine="screen").to_dict() == expected.search(queries, k).to_dict()
    assert index._ledger.now().store.first.sample.order is not None
    peak = peak_of(lambda: VectorIndex.load(path, threads=1).search(queries[0], engine="screen"))
    assert peak < vectors.nbytes / 8  # The codes have a quarter.


@needs_codes
@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="Linux counts the bytes that are read")
def test_once_it_has_the_codes_a_query_reads_few_rows(large, tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])

    with (tmp_path / "copy").open("wb") as file:  # Pages that somebody has mapped would stay in the cache.
        file.write(large[0].read_bytes())
        file.flush()
        os.fsync(file.fileno())
        index, queries = VectorIndex.load(file.name), large[2]
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    index.search(queries[0], 1, engine="screen")
    for is_checked in False, True:  # As when rows have left the cache again.
        index._ledger.now().store.first.guard.checked_all, before = is_checked, bytes_read()
        for one in queries[1 + is_checked : 11 : 2]:
            index.search(one, engine="screen")
        assert bytes_read() - before < large[1].nbytes / 20


def test_an_input_is_never_replaced():
    np.save("x.npy", X)
    np.savez("x.npz", items=X)
    np.save("ids.npy", NUMBERS)
    Path("link").symlink_to("x.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for source, path, own_ids in [
        ("x.npy", "x.npy", None),
        (Path("link"), "./x.npy", None),
        ("x.npz/items", "x.npz", None),
        (np.load("x.npy", mmap_mode="r"), "x.npy", None),
        ("x.npy", "ids.npy", "ids.npy"),
    ]:
        with pytest.raises(InputError, match="is an input"):
            VectorIndex.build(source, path, ids=own_ids)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}
