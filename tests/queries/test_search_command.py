import csv
import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from vecsearch import VectorIndex, load
from vecsearch.cli import query
from vecsearch.formats.matrix_files import delimited

X, Q = np.split(np.random.default_rng(0).normal(size=(307, 6)).astype(np.float32), [300])
X64, Q64 = X.astype(float), Q.astype(float)
SCORES = {
    "dot": Q64 @ X64.T,
    "cosine": Q64 @ X64.T / np.outer(np.linalg.norm(Q64, axis=1), np.linalg.norm(X64, axis=1)),
    "l2": np.linalg.norm(Q64[:, None] - X64, axis=2),
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(query, "_BATCH_QUERIES", 3)
    np.save("x.npy", X)
    np.save("q.npy", Q)
    Path("ids.txt").write_text("".join(f"={row}\n" for row in range(len(X))))


def best(metric, k):
    rows = (SCORES[metric] * (1 if metric == "l2" else -1)).argsort()[:, :k]
    return rows, np.take_along_axis(SCORES[metric], rows, 1)


def records(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("metric", SCORES)
def test_search_a_matrix_and_its_saved_index(cli, metric):
    assert (
        records(cli("index", "x.npy", "-o", "saved", "--metric", metric, "--json").stdout)[0]["items"] == 300
    )
    rows, scores = best(metric, 4)
    for source in ["x.npy", "--metric", metric], ["saved"]:
        found = records(cli("search", "q.npy", "-v", *source, "-k", 4, "--json").stdout)
        assert [(one["query"], one["ids"]) for one in found] == list(enumerate(rows.tolist()))
        np.testing.assert_allclose([one["scores"] for one in found], scores, rtol=1e-5)


def test_output_files(cli):
    rows, scores = best("cosine", 2)
    names = [[f"={row}" for row in some] for some in rows]
    for name in "out.jsonl", "out.csv", "out.npz":
        assert cli("search", "q.npy", "-v", "x.npy", "--ids", "ids.txt", "-k", 2, "-o", name).stdout == ""
    assert [one["ids"] for one in records(Path("out.jsonl").read_text())] == names
    table = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [one["id"] for one in table] == [f"'={row}" for row in rows.ravel()]
    np.testing.assert_allclose([float(one["score"]) for one in table], scores.ravel(), rtol=1e-5)
    with np.load("out.npz") as arrays:
        assert arrays["ids"].tolist() == names
        np.testing.assert_allclose(arrays["scores"], scores, rtol=1e-5)


def test_no_results_are_still_of_the_ids_type(cli):
    cli("search", "q.npy", "-v", "x.npy", "--ids", "ids.txt", "--threshold", 2, "-o", "out.npz")
    with np.load("out.npz") as arrays:
        assert (arrays["ids"].dtype.kind, arrays["offsets"].tolist()) == ("U", [0] * 8)


def test_a_radius(cli):
    cli("search", "q.npy", "-v", "x.npy", "--metric", "l2", "--threshold", 1.5, "-o", "out.npz")
    with np.load("out.npz") as arrays:
        found = np.split(arrays["ids"], arrays["offsets"][1:-1])
    assert [sorted(ids) for ids in found] == [np.flatnonzero(one <= 1.5).tolist() for one in SCORES["l2"]]


def test_piped_queries_keep_their_names(cli):
    Path("m.csv").write_text("id,x,y\n10,3,4\n20,0,1\n")
    result = cli("search", "-", "-v", "m.csv", "--metric", "l2", input="origin,0,0\n")
    assert result.stdout == "origin\t20\t1.0000\norigin\t10\t5.0000\n"


@pytest.mark.parametrize(
    ("queries", "more", "message"),
    [
        (np.vstack([Q, np.zeros(6)]), [], "row 7 is all zeros"),
        (np.vstack([Q, np.full(6, np.nan)]), ["-o", "out.csv"], "row 7 holds NaN"),
        (Q[:, :5], [], "has 5 numbers, but the index has 6"),
        (Q, ["-o", "out.csv", "--engine", "ivf"], "ivf"),
        (Q, ["-o", "out.csv", "--ids", "./out.csv"], "is an input"),
        (Q, ["-o", "out.xlsx"], ".jsonl, .csv or .npz"),
    ],
)
def test_a_refusal_writes_nothing(cli, queries, more, message):
    np.save("q.npy", queries)
    Path("out.csv").write_text("old")
    result = cli("search", "q.npy", "-v", "x.npy", *more)
    assert (result.exit_code, result.stdout, Path("out.csv").read_text()) == (2, "", "old")
    assert message in result.stderr


def test_an_archive_is_never_replaced_by_results(cli):
    np.savez("both.npz", train=X, test=Q)
    assert "is an input" in cli("search", "both.npz/test", "-v", "x.npy", "-o", "both.npz").stderr
    found = records(cli("search", "both.npz", "-v", "both.npz", "--json").stdout)
    assert [one["ids"] for one in found] == best("cosine", 10)[0].tolist()


def test_info_and_verify(cli):
    facts = records(cli("info", "x.npy", "--limit", 2, "--json").stdout)[0]
    assert {
        "format": "NumPy matrix",
        "items": 2,
        "dimensions": 6,
        "first_ids": [0, 1],
    }.items() <= facts.items()
    assert "no checksums" in cli("info", "x.npy", "--verify").stderr
    cli("index", "x.npy", "-o", "saved", "--ids", "ids.txt", "--approximate", "ivf")
    facts = records(cli("info", "saved", "--verify", "--json").stdout)[0]
    assert (facts["metric"], facts["first_ids"][1], facts["verified"]) == ("cosine", "=1", True)
    assert "ivf" in cli("info", "saved").stdout
    assert len(records(cli("search", "q.npy", "-v", "saved", "--engine", "ivf", "--json").stdout)) == len(Q)
    data = bytearray(Path("saved").read_bytes())
    data[data.index(b"IxFI") + 100] ^= 1
    Path("saved").write_bytes(data)
    assert "checksum" in cli("info", "saved", "--verify").stderr


def test_a_matrix_is_word_vectors_only_with_its_words(cli):
    np.savetxt("x.csv", X, delimiter=",")
    for name in "x.npy", "x.csv":
        cli("index", name, "-o", "saved")
        np.testing.assert_allclose(VectorIndex.load("saved").vector(299), X[299], rtol=1e-5)
        for source in name, "saved":
            assert "vecsearch search" in cli("nearest", "a", "-v", source).stderr
    Path("ids.txt").rename("x.words.txt")
    cli("index", "x.npy", "-o", "saved")
    assert load("saved").words[:2] == ["=0", "=1"]


def test_nearest_words_by_distance(cli):
    Path("words.txt").write_text("a 1 0\nfar 14 0\nnear 1 2\nmiddle 4 4\n")
    found = records(cli("nearest", "a", "-v", "words.txt", "--metric", "l2", "--json").stdout)[0]
    assert found["words"] == ["near", "middle", "far"]
    assert found["scores"] == pytest.approx([2, 5, 13])


def write_table(header, cells, rows=X):
    lines = (f"{cells(row)},{','.join(map(str, vector))}\n" for row, vector in enumerate(rows))
    Path("m.csv").write_text(f"{header},{','.join(f'dim{at}' for at in range(6))}\n" + "".join(lines))


@pytest.mark.parametrize(
    ("header", "cells"),
    [("id,label", lambda row: f"d{row},{row % 3}"), (",id", lambda row: f"{row},{row + 5}")],
)
def test_a_label_or_an_id_is_no_dimension_of_a_saved_table(cli, header, cells):
    write_table(header, cells)
    assert cli("index", "m.csv", "-o", "saved").exit_code == 0
    saved = VectorIndex.load("saved")
    assert saved.ids.tolist() == VectorIndex.load("m.csv").ids.tolist()
    np.testing.assert_allclose(saved.vector(saved.ids), X, atol=1e-5)


def test_a_table_is_words_only_if_all_else_is_dimensions(cli):
    write_table("id,price", lambda row: f"d{row},{row / 4}")
    assert "'price' is named unlike the others" in cli("info", "m.csv").stderr
    Path("m.csv").write_text("x,y,id\n0.5,1.5,a\n2.5,1.0,b\n")
    assert records(cli("info", "m.csv", "--json").stdout)[0]["first_ids"] == ["a", "b"]
    for text in "word,class,key,mp3\na,0.5,1.5,2\nb,2.5,1.0,3\n", "a\t0.5\t0.25\t1.5\t\nb\t2.5\t1.0\t3\t\n":
        Path("m.csv").write_text(text)
        facts = records(cli("info", "m.csv", "--json").stdout)[0]
        assert (facts["words"], facts["dimensions"]) == (2, 3)


def test_standard_input_is_indexed(cli):
    assert cli("index", "-", "-o", "saved", input=Path("x.npy").read_bytes()).exit_code == 0
    assert np.array_equal(VectorIndex.load("saved").search(Q, k=4).ids, best("cosine", 4)[0])


@pytest.mark.parametrize(("ids", "first"), [("id", "d"), ("ids.txt", "=")])
def test_a_limit_stops_the_reading_of_a_table(cli, monkeypatch, ids, first):
    monkeypatch.setattr(delimited, "_BATCH_NUMBERS", 100)
    write_table("id", lambda row: f"d{row}", np.vstack([X[:-1], np.full(6, np.nan)]))
    assert cli("index", "m.csv", "-o", "saved", "--ids", ids, "--limit", 40).exit_code == 0
    saved = VectorIndex.load("saved")
    assert saved.ids.tolist() == [f"{first}{row}" for row in range(40)]
    np.testing.assert_allclose(saved.vector(saved.ids), X[:40], atol=1e-5)


@pytest.mark.parametrize(
    "command",
    ["search q.npy", "info", "info --limit 9", "index -o saved", "index -o saved --limit 9", "bench"],
)
def test_a_metric_of_the_file_that_we_lack_is_blamed_on_the_file(cli, command):
    with h5py.File("m.h5", "w") as file:
        file["train"], file.attrs["distance"] = X, "hamming"
    assert "own metric is 'hamming'. Choose one of" in cli(*command.split(), "-v", "m.h5").stderr
    assert VectorIndex.load("m.h5", "l2").metric == "l2"


def test_awkward_ids_keep_their_cells(cli):
    VectorIndex([[1.0], [3.0]], "l2", ['a "b", c', "d\te\nf"]).save("saved")
    np.save("q.npy", [[1.0]])
    cli("search", "q.npy", "-v", "saved", "-o", "out.csv")
    table = list(csv.reader(Path("out.csv").read_text().splitlines(), quoting=csv.QUOTE_NONNUMERIC))
    assert table[1:] == [[0, 1, 'a "b", c', 0], [0, 2, r"d\te\nf", 2]]
    assert cli("search", "q.npy", "-v", "saved").stdout == '0\ta "b", c\t0.0000\n0\td\\te\\nf\t2.0000\n'
