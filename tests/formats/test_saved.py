import errno
import gzip
import json
import os
import pickle
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import faiss
import numpy as np
import pytest

from vecsearch import Index, VecsearchError, formats, load

VERSION_1 = Path(__file__).with_name("version-1.vecsearch")
WORDS = ["king", "King", "größe", "new york", "line\nbreak", "zero"]
VECTORS = np.array([[3, 4, 0], [0, 2, 0], [1, 2, 2], [-1, 0, 0], [0, 0, 0.5], [0, 0, 0]], np.float32)


@pytest.fixture
def saved(tmp_path):
    Index(WORDS, VECTORS).save(tmp_path / "säved")
    return tmp_path / "säved"


def split(file):
    """The directory and the body, read as the docstring of formats/container.py says."""
    length = struct.unpack_from("<I", file, 12)[0]
    return json.loads(file[24 : 24 + length]), file[-(-(28 + length) // 64) * 64 :]


def joined(directory, body, version=1):
    text = json.dumps(directory).encode()
    start = -(-(28 + len(text)) // 64) * 64
    header = b"\x89VECSRCH" + struct.pack("<IIQ", version, len(text), start + len(body)) + text
    return (header + struct.pack("<I", crc32(header))).ljust(start, b"\0") + body


def test_round_trip(saved, assert_holds):
    index = load(saved)
    assert index.nearest(["größe"], k=2).words == [["king", "King"]]
    assert_holds(index, WORDS, VECTORS)
    assert index._embeddings.store.unit.ctypes.data % 64 == 0
    assert not index._embeddings.store.first.image.flags.writeable
    assert index.nearest(["größe"], k=2, engine="faiss").words == [["king", "King"]]


def test_version_1_opens_for_good(assert_holds):
    index = load(VERSION_1)
    embeddings = index._embeddings
    embeddings.origin.verify()
    assert_holds(index, WORDS, VECTORS)
    assert embeddings.vocabulary.spellings(["KING", "GRÖSSE"]).values.tolist() == [0, 1, 2]
    assert embeddings.counts.tolist() == [60, 50, 40, 30, 20, 10]
    assert embeddings.tokenizer == '{"model": "größe"}'
    assert embeddings.store.first.attachments["note"].tobytes() == b"kept"
    assert embeddings.store.first.cache["unknown-kernel"].tobytes() == b"ignored"
    assert index.vector("ab").tolist() == pytest.approx([6, 7, 8])  # Buckets 3, 2 and 1.
    assert index.nearest(["größe"], k=2, engine="screen").words == [["king", "King"]]


def test_the_file_is_as_documented(saved):
    directory, body = split(saved.read_bytes())
    assert joined(directory, body) == saved.read_bytes()
    parts = {name: body[place["offset"] :][: place["size"]] for name, place in directory["sections"].items()}
    assert all(crc32(parts[name]) == place["crc32"] for name, place in directory["sections"].items())
    assert parts["words"].decode() == "".join(word + "\n" for word in WORDS)
    assert crc32(b"king") << 32 | 1 in np.frombuffer(parts["table"], "<u8").tolist()
    plain = faiss.deserialize_index(np.frombuffer(parts["vectors"], np.uint8))
    np.testing.assert_allclose(plain.reconstruct_n() * np.frombuffer(parts["norms"], "<f4")[:, None], VECTORS)


def test_saving_again_gives_the_same_bytes(saved):
    before = saved.read_bytes()
    load(saved).save(saved)
    assert saved.read_bytes() == before


def test_the_codes_are_saved_and_give_the_same_answers(tmp_path):
    index = load(limit=3000)
    index.save(tmp_path / "saved")
    again = load(tmp_path / "saved")
    assert again._embeddings.is_sample
    assert again._embeddings.store.first.cache.keys() == index._embeddings.store.first.cache.keys()
    assert all(codes.ctypes.data % 64 == 0 for codes in again._embeddings.store.first.cache.values())
    words = index.words[:50]
    assert again.nearest(words, engine="screen").words == index.nearest(words, engine="faiss").words


def test_limit_drops_what_was_built_on_all_rows(assert_holds):
    index = load(VERSION_1, limit=2)
    assert_holds(index, WORDS[:2], VECTORS[:2])
    assert index._embeddings.names.rows(["King", "größe"]).tolist() == [1, -1]
    assert (dict(index._embeddings.store.first.attachments), index._embeddings.store.first.cache) == ({}, {})
    assert index._embeddings.counts.tolist() == [60, 50]


def test_a_compressed_copy(saved, read, assert_holds):
    index = read(gzip.compress(saved.read_bytes()))
    assert_holds(pickle.loads(pickle.dumps(index)), WORDS, VECTORS)


def test_cut_extended_and_newer_files(read):
    whole = VERSION_1.read_bytes()
    for size in range(8, len(whole), 7):
        with pytest.raises(VecsearchError, match="cut short"):
            read(whole[:size])
    with pytest.raises(VecsearchError, match=f"{len(whole) + 1:,} bytes where {len(whole):,}"):
        read(whole + b"\0")
    with pytest.raises(VecsearchError, match=r"version 3, .* Upgrade"):
        read(joined(*split(whole), version=3))


def test_verify_notices_any_changed_byte(read):
    whole = VERSION_1.read_bytes()
    for place in range(len(whole)):
        with pytest.raises(VecsearchError):
            read(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])._embeddings.origin.verify()


@pytest.mark.parametrize("value", [-1, 0, 1, 2**62, 1.5, "3", None, [], True])
def test_a_wrong_directory_under_a_right_checksum(read, value):
    directory, body = split(VERSION_1.read_bytes())
    changed = [directory | {key: value} for key in ("rows", "dimensions", "buckets", "sections")]
    for name in ("vectors", "norms", "offsets", "table", "counts", "subwords"):
        for place in (value, *(directory["sections"][name] | {key: value} for key in ("offset", "size"))):
            changed.append(directory | {"sections": directory["sections"] | {name: place}})
    for one in changed:
        with pytest.raises(VecsearchError, match="damaged"):
            read(joined(one, body))


def test_a_damaged_attachment_is_never_handed_out_or_saved_again(read, tmp_path):
    index = read(VERSION_1.read_bytes().replace(b"kept", b"lost"))
    assert index.nearest(["größe"], k=1).words == [["king"]]
    assert "note" in index._embeddings.store.first.attachments
    with pytest.raises(VecsearchError, match="'attachment/note' does not match"):
        index._embeddings.store.first.attachments.get("note")
    with pytest.raises(VecsearchError, match="does not match"):
        index.save(tmp_path / "copy")


def test_readers_of_the_old_file_go_on(saved, assert_holds):
    reader = load(saved)
    Index(["other"], [[1.0]]).save(saved)
    assert_holds(reader, WORDS, VECTORS)
    assert load(saved).words == ["other"]


def test_a_full_disk_leaves_the_old_file(saved, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(VecsearchError, match="No space left"):
        Index(["other"], [[1.0]]).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_kill_leaves_the_old_file(saved, share):
    before = saved.read_bytes()
    code = f"""
import os, sys, vecsearch.formats
die = lambda done, total: done >= {share} * total and os._exit(9)
vecsearch.formats.save(vecsearch.load()._embeddings, sys.argv[1], die)
"""
    assert subprocess.run([sys.executable, "-c", code, saved]).returncode == 9
    assert saved.read_bytes() == before
    assert sys.platform != "linux" or list(saved.parent.iterdir()) == [saved]


def test_pickles_as_its_path(tmp_path, monkeypatch):
    load().save(tmp_path / "saved")
    monkeypatch.chdir(tmp_path)
    index, part = load("saved", threads=1), load("saved", limit=100)
    index._embeddings.store.first.attachments["new"] = np.arange(3, dtype=np.uint8)
    monkeypatch.chdir(tmp_path.parent)
    pickled = pickle.dumps((index, part))
    assert len(pickled) < 2000
    index.save(tmp_path / "saved")  # The same vectors, in another file.
    again, part_again = pickle.loads(pickled)
    assert (again.words, again._threads, len(part_again)) == (index.words, 1, 100)
    assert again._embeddings.store.first.attachments["new"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "other", [Index(WORDS, -VECTORS), Index(WORDS, 2 * VECTORS), Index([*WORDS[:5], "nero"], VECTORS), None]
)
def test_a_pickle_refuses_other_vectors(saved, other):
    pickled = pickle.dumps(load(saved))
    other.save(saved) if other else saved.write_text("a 1 2\n")
    with pytest.raises(VecsearchError, match="other vectors"):
        pickle.loads(pickled)


def test_a_changed_copy_pickles_whole(saved, tmp_path):
    pickled = pickle.dumps(replace(load(saved)._embeddings, counts=np.arange(6) + 1))
    saved.unlink()
    formats.save(pickle.loads(pickled), tmp_path / "again")
    assert load(tmp_path / "again")._embeddings.counts.tolist() == [1, 2, 3, 4, 5, 6]
