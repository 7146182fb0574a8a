"""No answer rests on bytes of a saved index that were not checked."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from formats.test_saved import VERSION_1, joined, split

from vecsearch import Index, SentenceEncoder, VecsearchError, load, score_analogies, score_pairs
from vecsearch.formats import container

ROWS, WIDTH = 3000, 64
WORDS = [f"w{row}" for row in range(ROWS)]
VECTORS = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
VECTORS[2000] = VECTORS[5] + 0.1 * VECTORS[6]
VECTORS[1000] = -VECTORS[5]

CALLS = {
    **{
        engine: lambda index, engine=engine: index.nearest(["w5", "w6", "w7"], 3, engine=engine).to_dict()
        for engine in ("auto", "screen", "faiss", "ivf", "hnsw")
    },
    "one word": lambda index: index.nearest("w5").to_dict(),
    "dot": lambda index: index.nearest("w5", metric="dot", engine="screen").to_dict(),
    "few candidates": lambda index: index.nearest("w5", candidates=["w2000", "w9"]).to_dict(),
    "every score": lambda index: index.most_similar("w5", topn=None).tolist(),
    "vector": lambda index: (index.vector("w2000").tolist(), index["w2000"].tolist()),
    "similarity": lambda index: index.similarity("w5", "w2000"),
    "analogies": lambda index: score_analogies(index, [("w9", "w9", "w5", "w2000")]).accuracy,
    "pairs": lambda index: score_pairs(index, [("w5", "w2000", 3), ("w5", "w6", 2), ("w7", "w6", 1)]).pearson,
    "encode": lambda index: SentenceEncoder(index, "mean").encode([["w2000", "w5"]]).tolist(),
    "faiss copy": lambda index: index.to_faiss().reconstruct(2000).tolist(),
    "export": lambda index: index.export(Path(index._embeddings.name).with_name("out.bin")),
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    index, path = Index(WORDS, VECTORS), tmp_path_factory.mktemp("damage") / "whole"
    index.nearest(WORDS[:3], engine="screen")
    for kind in "ivf", "hnsw":
        index.build_approximate(kind, 0.5)
    index.save(path)
    return path


def flipped(file, section, place):
    directory, body = split(file)
    changed = bytearray(body)
    changed[directory["sections"][section]["offset"] + place] ^= 0x40
    return joined(directory, bytes(changed))


def in_row(file, row):
    return flipped(file, "vectors", 45 + 4 * WIDTH * row + 3)


def as_the_first_release_saved_it(file):
    directory, body = split(file)
    last = directory["sections"].pop("checks/vectors")
    end = max(place["offset"] + place["size"] for place in directory["sections"].values())
    assert end <= last["offset"]
    return joined(directory, body[:end])


@pytest.mark.parametrize("form", [bytes, as_the_first_release_saved_it])
@pytest.mark.parametrize("call", CALLS)
def test_a_flipped_bit_in_a_row_that_matters_is_an_error(whole, read, call, form):
    assert CALLS[call](read(form(whole.read_bytes()))) == CALLS[call](load(whole))
    with pytest.raises(VecsearchError, match="'vectors' does not match"):
        CALLS[call](read(form(in_row(whole.read_bytes(), 2000))))


def test_a_flipped_bit_anywhere_gives_the_right_answer_or_an_error(whole, read):
    file, random, refused = whole.read_bytes(), np.random.default_rng(0), set()
    calls = [CALLS[name] for name in ("screen", "dot", "ivf", "hnsw", "vector")]
    expected = [call(load(whole)) for call in calls]
    for section, place in split(file)[0]["sections"].items():
        for byte in random.integers(place["size"], size=3).tolist():
            for call, answer in zip(calls, expected, strict=True):
                try:
                    assert call(read(flipped(file, section, byte))) == answer
                except VecsearchError as error:
                    assert "damaged" in str(error)
                    refused.add(section)
    assert refused | {"checks/vectors"} == split(file)[0]["sections"].keys()


def test_a_search_reads_only_the_parts_that_it_needs(whole, read, monkeypatch):
    expected = load(whole).nearest("w5", 1).to_dict()
    index, sizes, checksum = read(in_row(whole.read_bytes(), 1000)), [], container.checksum
    assert index.nearest("w5", 1, restrict_vocab=900).words
    monkeypatch.setattr(
        container,
        "checksum",
        lambda data, *start: sizes.extend([len(data)] * len(start)) or checksum(data, *start),
    )
    if os.environ.get("VECSEARCH_INSTRUCTIONS") != "blas" and "codes" in str(
        list(index._embeddings.store.first.cache)
    ):
        assert index.nearest("w5", 1, engine="screen").to_dict() == expected
        assert 0 < sum(sizes) < VECTORS.nbytes / 10


def test_counts_and_subwords_are_checked(read):
    with pytest.raises(VecsearchError, match="'counts' does not match"):
        read(flipped(VERSION_1.read_bytes(), "counts", 0))._embeddings.counts.sum()
    for use in lambda index: index.vector("ab"), lambda index: pickle.dumps(index._embeddings.subwords):
        with pytest.raises(VecsearchError, match="'subwords' does not match"):
            use(read(flipped(VERSION_1.read_bytes(), "subwords", 14)))


@pytest.mark.parametrize("change", ["copied over", "shortened", "patched"])
@pytest.mark.parametrize("call", CALLS)
def test_a_file_that_changes_underneath_is_noticed(whole, tmp_path, call, change):
    path = shutil.copyfile(whole, tmp_path / "open")
    index = load(path)
    CALLS[call](index)
    if change == "copied over":
        Index(WORDS, VECTORS[::-1]).save(tmp_path / "other")
        shutil.copyfile(tmp_path / "other", path)
    elif change == "shortened":
        os.truncate(path, 100)
    else:
        with path.open("r+b") as file:
            file.write(in_row(whole.read_bytes(), 2000))
        os.utime(path, (1, 1))
    with pytest.raises(VecsearchError, match="written over"):
        CALLS[call](index)


def test_a_change_during_a_search_is_noticed(whole, tmp_path):
    path = shutil.copyfile(whole, tmp_path / "open")

    def write_over(done, total):
        with path.open("r+b") as file:
            file.write(in_row(whole.read_bytes(), 2000))
        os.utime(path, (1, 1))

    with pytest.raises(VecsearchError, match="written over"):
        load(path).nearest(WORDS[:50], progress=write_over)


def test_touching_renaming_or_removing_the_file_does_no_harm(whole, tmp_path):
    path = shutil.copyfile(whole, tmp_path / "open")
    index, expected = load(path), CALLS["screen"](load(whole))
    for change in lambda: os.utime(path, (1, 1)), lambda: shutil.copyfile(whole, path), path.unlink:
        change()
        assert CALLS["screen"](index) == expected


def test_threads_may_check_the_same_parts_at_once(tmp_path):
    Index([f"w{n}" for n in range(4000)], np.ones((4000, 1024))).save(path := tmp_path / "wide.vecsearch")
    guard = load(path)._embeddings.store.first.guard

    def check(seed):
        for start in np.random.default_rng(seed).integers(4000, size=1500).tolist():
            guard._unchecked[start : start + 8], guard.checked_all = True, False
            guard.check(slice(0, 4000))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(4)))
    guard.checked_all = False
    guard.check(slice(0, 4000))
    assert not guard._unchecked.any()
