"""A saved `VectorIndex`."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

import vecsearch
from vecsearch import Index, InputError, VectorIndex
from vecsearch.index import rows
from vecsearch.search.engines import ENGINES

METRICS = ("cosine", "dot", "l2")
VERSION_2 = Path(__file__).with_name("version-2.vecsearch")
VECTORS = np.random.default_rng(0).standard_normal((600, 16), np.float32) * 3 + 1
NAMES = [f"item {n:03}" for n in range(600)]


@pytest.fixture(autouse=True)
def codes_are_saved(monkeypatch):
    monkeypatch.setattr(rows, "MOST_FLOATS", 0)


def test_a_file_of_version_2_opens():
    assert VERSION_2.read_bytes()[8:12] == struct.pack("<I", 2)
    index = VectorIndex.load(VERSION_2)
    assert (index.metric, index.dimensions, index.ids.tolist()) == ("l2", 2, [2**40, -7, 5])
    assert index.vector(index.ids).tolist() == [[3, 4], [0, 0], [-5, 12]]
    for engine in ENGINES:
        assert index.search([0, 0], engine=engine).to_dict() == {
            "ids": [[-7, 2**40, 5]],
            "scores": [[0, 5, 13]],
        }
    assert index.add([1, 1]).tolist() == [2**41 + 1]


def test_only_a_vector_index_takes_version_2(tmp_path):
    Index(NAMES, VECTORS).save(path := tmp_path / "words")
    assert path.read_bytes()[8:12] == struct.pack("<I", 1)
    assert VectorIndex.load(path, "l2").search(VECTORS[:2], 1).ids.tolist() == [NAMES[:1], NAMES[1:2]]
    with pytest.raises(InputError, match=r"VectorIndex\.load"):
        vecsearch.load(VERSION_2)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("ids", [NAMES, list(range(2**50, 2**50 + 600))], ids=["strings", "integers"])
def test_removed_items_are_not_in_the_file(tmp_path, metric, ids):
    VectorIndex(VECTORS, metric, ids).save(path := tmp_path / "saved")
    stored = VECTORS[7] / np.sqrt(np.vecdot(VECTORS, VECTORS))[7] if metric == "cosine" else VECTORS[7]
    traces = stored.tobytes(), ids[7].encode() if ids is NAMES else struct.pack("<q", ids[7])
    assert all(trace in path.read_bytes() for trace in traces)
    index = VectorIndex.load(path)
    index.remove(ids[7])
    index.save(path := tmp_path / "smaller")
    assert not any(trace in path.read_bytes() for trace in traces)
    assert VectorIndex.load(path).ids.tolist() == ids[:7] + ids[8:]


@pytest.mark.parametrize("saved_as", METRICS)
@pytest.mark.parametrize("metric", METRICS)
def test_a_file_serves_any_metric(tmp_path, saved_as, metric):
    index = VectorIndex(VECTORS, saved_as)
    index.remove(599)
    index.save(tmp_path / "first")
    VectorIndex.load(tmp_path / "first", metric).save(tmp_path / "second")
    expected = VectorIndex(VECTORS[:599], metric).search(VECTORS[:30] + 1)
    for index in VectorIndex.load(tmp_path / "first", metric), VectorIndex.load(tmp_path / "second"):
        for engine in ENGINES:
            found = index.search(VECTORS[:30] + 1, engine=engine)
            assert (found.ids == expected.ids).all()
            np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-5)
        assert index.add(VECTORS[0]).tolist() == [600]


def calls(ids, folder):
    def merged(index):
        index.add(VECTORS[:300] + 1, [one * 2 if isinstance(one, str) else ~one for one in ids[:300]])
        return index.vector(ids).tolist()

    def saved_again(index):
        index.save(folder / "again")
        return VectorIndex.load(folder / "again").search(VECTORS[:9]).to_dict()

    return [
        *(lambda index, one=one: index.search(VECTORS[280:320], engine=one).to_dict() for one in ENGINES),
        lambda index: index.search(VECTORS[300], candidates=ids[299:302]).to_dict(),
        lambda index: index.search(VECTORS[:2], candidates=[ids[299:302]] * 2).to_dict(),
        lambda index: index.nearest(ids[300]).to_dict(),
        lambda index: index.vector(ids).tolist(),
        merged,
        saved_again,
    ]


@pytest.mark.parametrize(
    ("metric", "ids"), [("cosine", NAMES), ("dot", NAMES), ("l2", list(range(600)))], ids=METRICS
)
def test_damage_gives_an_error_or_the_right_answer(tmp_path, metric, ids):
    VectorIndex(VECTORS, metric, ids).save(path := tmp_path / "sound")
    sound = path.read_bytes()
    expected = [call(VectorIndex.load(path)) for call in calls(ids, tmp_path)]
    (length,) = struct.unpack_from("<I", sound, 12)
    body = -(-(28 + length) // 64) * 64
    sections = json.loads(sound[24 : 24 + length])["sections"].values()
    for place in [sound.index(b"next_id"), *(body + one["offset"] + one["size"] // 2 for one in sections)]:
        damaged, refused = bytearray(sound), 0
        damaged[place : place + 4] = bytes(byte ^ 0x41 for byte in sound[place : place + 4])
        (path := tmp_path / str(place)).write_bytes(damaged)
        for call, right in zip(calls(ids, tmp_path), expected, strict=True):
            try:
                assert call(VectorIndex.load(path)) == right
            except InputError as error:
                refused += "damaged" in str(error)
        assert refused


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_file_that_is_written_over_gives_no_answers(tmp_path, is_changed):
    ids, path = list(range(600)), tmp_path / "saved"
    VectorIndex(VECTORS[::-1], "l2").save(tmp_path / "other")
    for call in calls(ids, tmp_path):
        path.unlink(missing_ok=True)
        VectorIndex(VECTORS, "l2").save(path)
        index = VectorIndex.load(path)
        if is_changed:
            index.add(VECTORS[:5])
            index.remove(601)
        index.search(VECTORS[:40], engine="screen")
        with path.open("r+b") as file:
            file.write((tmp_path / "other").read_bytes())
        with pytest.raises(InputError, match="written over"):
            call(index)
