import gc
import gzip
import json
import sys
from pathlib import Path

import faiss
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from vecsearch import Index, VecsearchError, VectorIndex, load
from vecsearch.errors import MissingPackageError
from vecsearch.formats.matrix_files import delimited, parquet, read

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
NUMBERS, NAMES = [50, -3, 2**62 + 1, 7, 8, 9], ["007", "a,b", 'the "c"', "größe", "nan", "two\nlines"]
WIDE = pd.DataFrame(X).add_prefix("dim")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(content, name="m"):
    Path(name).write_text(content, encoding="utf-8", newline="")
    return name


def npy(array, name="m"):
    with Path(name).open("wb") as file:
        np.save(file, array)


def npz(save=np.savez, **arrays):
    with Path("m").open("wb") as file:
        save(file, **arrays)


def hdf5(distance, compression=None, **arrays):
    with h5py.File("m", "w") as file:
        file.attrs["distance"] = distance
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression=compression)


def flat(index, ids=None):
    index.add(X) if ids is None else index.add_with_ids(X, np.array(ids))
    faiss.write_index(index, "m")


def table(**columns):
    pq.write_table(pa.table(columns), "m", row_group_size=4)


def json_lines(**columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    text("\ufeff" + "".join(json.dumps(row, ensure_ascii=False) + "\r\n\r\n" for row in rows))


def vecs(matrix):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in matrix)


BINARY = {
    "npy": (lambda: npy(X), None, None),
    "npy by column": (lambda: npy(np.asfortranarray(X, ">f8")), None, None),
    "npz": (lambda: npz(vectors=X, ids=NAMES), NAMES, None),
    "compressed npz": (lambda: npz(np.savez_compressed, a=X), None, None),
    "hdf5": (lambda: hdf5("euclidean", train=X, test=-X, neighbors=[[1]]), None, "l2"),
    "chunked hdf5": (lambda: hdf5(np.bytes_("angular"), "gzip", a=X, ids=NAMES), NAMES, "cosine"),
    "safetensors": (lambda: save_file({"a": X, "ids": np.array(NUMBERS)}, "m", {"by": "me"}), NUMBERS, None),
    "IndexFlatIP": (lambda: flat(faiss.IndexFlatIP(4)), None, "dot"),
    "IndexIDMap": (lambda: flat(faiss.IndexIDMap(faiss.IndexFlatL2(4)), NUMBERS), NUMBERS, "l2"),
    "IndexIDMap2": (lambda: flat(faiss.IndexIDMap2(faiss.IndexFlatIP(4)), NUMBERS), NUMBERS, "dot"),
    "lists": (lambda: table(id=NUMBERS, title=NAMES, price=X[:, 0], v=X.tolist()), NUMBERS, None),
    "fixed lists": (
        lambda: table(title=NAMES, v=pa.FixedSizeListArray.from_arrays(X.ravel(), 4)),
        NAMES,
        None,
    ),
    "wide parquet": (lambda: WIDE.set_axis(pd.Index(NUMBERS, name="sku")).to_parquet("m"), NUMBERS, None),
}
TEXT = {
    "savetxt": (lambda: np.savetxt("m", X), None, None),
    "savetxt with names": (lambda: np.savetxt("m", X, delimiter=",", header="d0,d1,d2,d3"), None, None),
    "bare tsv": (lambda: np.savetxt("m", X, delimiter="\t"), None, None),
    "pandas": (lambda: pd.DataFrame(X, NUMBERS).to_csv("m"), NUMBERS, None),
    "numbered columns": (lambda: pd.DataFrame(X).to_csv("m", index=False), None, None),
    "names": (lambda: WIDE.set_axis(NAMES).to_csv("m", sep="\t"), NAMES, None),
    "names, no header": (lambda: WIDE.set_axis(NAMES).to_csv("m", header=False), NAMES, None),
    "R": (lambda: WIDE.set_axis(NAMES).to_csv("m", index_label=False, quoting=2), NAMES, None),
    "id last": (lambda: WIDE.assign(item_id=NUMBERS, label=[0, 1] * 3).to_csv("m", sep=";"), NUMBERS, None),
    "repeated labels": (lambda: WIDE.assign(kind=["a", "b"] * 3).to_csv("m", index=False), None, None),
    "Windows": (
        lambda: text("\ufeff" + WIDE.to_csv(index=False, lineterminator="\r\n") + ",,,\r\n"),
        None,
        None,
    ),
    "list cells": (lambda: pd.DataFrame({"text": NAMES, "v": X.tolist()}).to_csv("m"), NAMES, None),
    "JSON lines": (lambda: json_lines(id=NUMBERS, title=NAMES, v=X.tolist()), NUMBERS, None),
    "JSON lines with names": (lambda: json_lines(v=X.tolist(), title=NAMES, tags=[["a"]] * 6), NAMES, None),
    "JSON lines with gaps": (lambda: json_lines(v=X.tolist(), key=[*NUMBERS[1:], None]), None, None),
    "only list cells": (lambda: pd.DataFrame({"v": X.tolist()}).to_csv("m", index=False), None, None),
}


@pytest.mark.parametrize("name", BINARY | TEXT)
def test_each_format_is_known_by_its_content_also_when_compressed(name):
    write, ids, metric = (BINARY | TEXT)[name]
    write()
    Path("z").write_bytes(gzip.compress(Path("m").read_bytes()))
    for path in ["m"] if "npz" in name else ["m", "z"]:
        found = read(path)
        gc.collect()
        np.testing.assert_array_equal(found.vectors, X)
        index = VectorIndex(found.vectors, "dot", found.ids)
        assert (index.ids.tolist(), found.metric) == (ids or list(range(6)), metric)


@pytest.mark.parametrize("name", BINARY)
def test_a_cut_file_is_refused_and_word_calls_point_to_search(name):
    BINARY[name][0]()
    with pytest.raises(VecsearchError, match="vecsearch search"):
        load("m")
    Path("m").write_bytes(Path("m").read_bytes()[:-9])
    with pytest.raises(VecsearchError, match="cut download"):
        read("m")


@pytest.mark.parametrize("name", ["npy", "hdf5", "safetensors"])
def test_plain_arrays_are_mapped(name):
    BINARY[name][0]()
    vectors = read("m").vectors
    with Path("m").open("r+b") as file:
        file.seek(Path("m").read_bytes().index(X.tobytes()))
        file.write(np.float32(42).tobytes())
    assert vectors[0, 0] == 42


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "f4"), ("ivecs", "i4"), ("bvecs", "u1")])
def test_vecs(suffix, dtype):
    matrix, path = (abs(X) * 50).astype(dtype), Path(f"m.{suffix}")
    path.write_bytes(vecs(matrix))
    np.testing.assert_allclose(VectorIndex.load(path, "l2").vector(range(6)), matrix)
    for content, message in (
        (vecs(matrix)[:-1], "inside row 5"),
        (vecs([matrix[0], matrix[1:3].ravel()]), "row 1: 8"),
    ):
        path.write_bytes(content)
        with pytest.raises(VecsearchError, match=message):
            read(str(path))


def test_half_precision():
    header = json.dumps({"a": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    Path("m").write_bytes(len(header).to_bytes(8, "little") + header + b"\xc0\x3f\x00\xc0")
    assert read("m").vectors.tolist() == [[1.5, -2]]
    save_file({"a": X.astype("f2")}, "h")
    np.testing.assert_array_equal(read("h").vectors, X.astype("f2"))


@pytest.mark.parametrize(
    "write",
    [
        lambda: npz(a=-X, b=X, sku=NUMBERS),
        lambda: hdf5("dot", a=-X, b=X, sku=NUMBERS),
        lambda: save_file({"a": -X, "b": X, "sku": np.array(NUMBERS)}, "m"),
        lambda: table(a=list(-X), b=list(X), sku=NUMBERS),
        lambda: pd.DataFrame({"a": (-X).tolist(), "b": X.tolist(), "sku": NUMBERS}).to_csv("m"),
    ],
)
def test_picking_among_candidates(write):
    write()
    for path in "m", "m/c":
        with pytest.raises(VecsearchError, match=r"Pick one.*\n  m/a\n  m/b$"):
            read(path)
    index = VectorIndex.load("m/b", "dot", "sku")
    np.testing.assert_array_equal(index.vector(NUMBERS), X)
    with pytest.raises(FileNotFoundError, match="no column or array 'skew'"):
        read("m/b", "skew")


def test_queries_are_the_test_set():
    hdf5("hamming", train=X, test=-X)
    np.testing.assert_array_equal(read("m", query_width=4).vectors, -X)
    with pytest.raises(VecsearchError, match="hamming"):
        VectorIndex.load("m")


@pytest.mark.parametrize(
    ("lines", "ids"),
    [
        ("\ufeff1\r\n-2\r\n\r\n", [1, -2]),
        ("007\n1", ["007", "1"]),
        ("+1\n2", ["+1", "2"]),
        (f"{2**63}\n2", [str(2**63), "2"]),
    ],
)
def test_a_file_of_ids(lines, ids):
    npy(X[:2])
    assert VectorIndex.load("m", ids=text(lines, "ids")).ids.tolist() == ids
    npy(ids, "array")
    assert VectorIndex.load("m", ids=Path("array")).ids.tolist() == ids
    with pytest.raises(VecsearchError, match="has 3 ids, but m has 2 vectors"):
        read("m", text("id\n" + lines.lstrip("\ufeff"), "ids"))


@pytest.mark.parametrize(
    "content", ['" 1 2\na,5 3 4\n', '2 2\n" 1 2\na,5 3 4\n', '"\t1.0\t2.0\na,5\t3\t4\n', '"\t1 2\na,5\t3 4\n']
)
def test_words_are_ids(content):
    index = VectorIndex.load(text(content), "l2")
    np.testing.assert_allclose(index.vector(['"', "a,5"]), [[1, 2], [3, 4]], rtol=1e-6)


def test_a_word_list_beside_a_matrix_gives_the_ids():
    npy(X[:2], "m.npy")
    text("1\n2\n", "m.words.txt")
    assert VectorIndex.load("m.npy").ids.tolist() == ["1", "2"]


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("7,0.5,1.5\n9,2.5,3.5\n8,1.5,0.5\n", "0"),
        ("7,5,1\n9,5,3\n8,1,0\n", "0"),
        ("7 0.5 1.5\n9 2.5 3.5\n8 1.5 0.5\n", "0"),
        ("0.5,1.5,7\n2.5,3.5,9\n1.5,0.5,8\n", "2"),
        ("x,sku,y\n0.5,7,1.5\n2.5,9,3.5\n1.5,8,0.5\n", "sku"),
        ("sku,d0,d1\n7,5,1\n9,5,3\n8,1,0\n", "sku"),
    ],
)
def test_a_column_that_may_be_ids_is_never_guessed(content, column):
    with pytest.raises(VecsearchError, match=rf"--ids {column} .* read 'm/\*'"):
        read(text(content))
    found = read("m", column)
    assert (found.ids.tolist(), found.vectors.shape) == ([7, 9, 8], (3, 2))
    assert read("m/*").vectors.shape == read("m", query_width=3).vectors.shape == (3, 3)


def test_ids_with_a_point_stay_as_they_are_written():
    assert read(text("id,x,y\n10.0,0.5,1.5\n11.0,0.5,1.5\n")).ids.tolist() == ["10.0", "11.0"]


def test_a_pattern_picks_dimensions():
    WIDE.assign(price=X[:, 0]).to_parquet("m")
    with pytest.raises(VecsearchError, match=r"'price'.*m/dim\*"):
        read("m")
    np.testing.assert_array_equal(read("m/dim*").vectors, X)


GOOD = "0.5,1.5,2.5\n"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: text("0,1,2\n5,5,5\n5,6,7\n"), "header or a vector"),
        (lambda: text("0.5,,2.5\n" + GOOD * 2), "line 1: '' is not"),
        (lambda: text("0.5,NA,2.5\n" + GOOD * 2), "line 1: 'NA' is not"),
        (lambda: text(GOOD * 30 + "\n0.5,nan,1\n"), "line 32: 'nan' is not"),
        (lambda: text(GOOD * 30 + "0.5,1e39,1\n"), "line 31: '1e39' is not"),
        (lambda: text(GOOD * 30 + "0.5,1"), "line 31: 2 cells"),
        (lambda: text(GOOD * 30 + "0.5,1,2,3\n"), "line 31: 4 cells"),
        (lambda: text("0.5,1.5\n" + GOOD * 3), "line 2: 3 cells"),
        (lambda: text("0,5;1,5\n2,5;3,5\n"), "line 1: '0,5'.*with a point"),
        (lambda: text("id,x,y\na,0.5,1.5\n,0.5,1.5\n"), "line 3: the id is empty"),
        (lambda: text("a_id,b_id,x,y\n1,2,0.5,1.5\n"), "--ids.*\n  a_id\n  b_id"),
        (lambda: text('id,v\n1,"[1, 2]"\n2,"[1, 2, 3]"\n'), "line 3: 3 numbers"),
        (lambda: text('id,v\n1,"[1, 2]"\n2,\n'), "line 3: 0 numbers"),
        (lambda: text('id,v\n1,"[1, 2]"\n2,"[1, 2'), "line 3: a quotation mark"),
        (lambda: text("id,v\n1,[1 2 ... 3]\n"), r"line 2: '\.\.\.' is not"),
        (lambda: table(v=[[1.0, 2]] * 5 + [None]), "row 5: .* null"),
        (lambda: table(v=[[1.0, 2]] * 5 + [[1, None]]), "row 5: .* null"),
        (lambda: table(v=[[1.0, 2]] * 5 + [[1]]), "row 5: 1 numbers"),
        (lambda: table(v=[[1.0, 2]] * 5 + [[1, np.nan]]), "row 5.*NaN"),
        (lambda: table(x=[0.5, None], y=[0.5, 1]), "row 1: .*'x'"),
        (lambda: table(id=[1, None], v=[[0.5], [1]]), "row 1: .*'id'"),
        (lambda: table(title=["a"]), "no column of vectors"),
        (lambda: npy(np.array([[1, None]])), "Python objects"),
        (lambda: npy(X[None]), r"shape \(1, 6, 4\)"),
        (lambda: flat(faiss.IndexHNSWFlat(4, 4)), "FAISS IndexHNSWFlat"),
        (lambda: faiss.write_index(faiss.index_factory(4, "IVF2,Flat"), "m"), "FAISS IndexIVFFlat"),
        (lambda: faiss.write_index_binary(faiss.IndexBinaryFlat(8), "m"), "FAISS IndexBinaryFlat"),
        (lambda: text("Report,,\n" + GOOD * 2), "line 1: .* title"),
        (lambda: text(""), "is empty"),
        (lambda: json_lines(v=[[1, 2], [3]]), "line 3: 'v' must be 2 numbers"),
        (lambda: json_lines(v=[[1, 2], [3, "4"]]), "line 3: 'v' must be 2 numbers"),
        (lambda: json_lines(v=[[1, 2], [3, 1e39]]), "line 3: .* infinity"),
        (lambda: json_lines(v=[[1], [2]], id=[1, "2"]), "line 3: ids must be all"),
        (lambda: json_lines(v=[[1], [2]], id=[1, 2**63]), "line 3: ids must be all"),
        (lambda: text('{"v": [1]}\n{"v": [2'), "line 2: not JSON"),
    ],
)
def test_faults_are_named(write, message, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 2)
    monkeypatch.setattr(delimited, "_BATCH_NUMBERS", 12)
    write()
    with pytest.raises(VecsearchError, match=message) as caught:
        VectorIndex.load("m")
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("hdf5", "h5py", "hdf5"), ("lists", "pyarrow.parquet", "parquet")]
)
def test_a_missing_library_names_its_extra(name, module, extra, monkeypatch):
    BINARY[name][0]()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingPackageError, match=rf"vecsearch\[{extra}\]"):
        read("m")


@given(
    st.lists(st.text('ab,;\t"\n[1 ', max_size=6).map("<{}>".format), min_size=1, max_size=6, unique=True),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_any_ids_that_pandas_writes_come_back(ids, delimiter, packed):
    frame = pd.DataFrame({"v": X.tolist()}) if packed else WIDE
    frame[: len(ids)].set_axis(pd.Index(ids, name="id")).to_csv("m", sep=delimiter)
    found = read("m")
    assert found.ids.tolist() == ids
    np.testing.assert_array_equal(found.vectors, X[: len(ids)])


def test_a_saved_index_of_words_in_a_pipe_is_read(cli):
    Index(["a", "b"], X[:2]).save("m")
    npy(X[1], "q")
    assert cli("search", "q", "-v", "-", "-k", 1, input=Path("m").read_bytes()).stdout == "0\tb\t1.0000\n"


def test_an_archive_of_vectors_and_ids_loads_by_its_own_name(tmp_path):
    np.savez(tmp_path / "items.npz", vectors=np.eye(3), ids=np.array([7, 8, 9]))
    assert VectorIndex.load(tmp_path / "items.npz").search([0, 1, 0], 1).ids.tolist() == [[8]]


def test_dimensions_that_were_sorted_as_text_are_ambiguous(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text("dim1,dim10,dim2\n0.5,1.5,2.5\n")
    with pytest.raises(VecsearchError, match="'dim2' stands after 'dim10'"):
        read(str(path), query_width=3)
    assert read(f"{path}/dim*").vectors.tolist() == [[0.5, 1.5, 2.5]]


@pytest.mark.parametrize(
    ("change", "ids"),
    [
        (lambda table: table.set_index("number"), [1, 2, 3, 4]),
        (lambda table: table.set_index("number").iloc[::-2], [4, 2]),
        (lambda table: table.set_index("number").iloc[[0, 1, 3]], [1, 2, 4]),
        (lambda table: table.iloc[[3, 0, 1]], ["d", "a", "b"]),
        (lambda table: table.iloc[2:], ["c", "d"]),
        (lambda table: table.rename_axis("number"), [1, 2, 3, 4]),
        (lambda table: table.assign(id=[7, 3, 5, 1]).rename_axis("id"), [7, 3, 5, 1]),
        (lambda table: table.iloc[2:][["embedding"]], [2, 3]),
    ],
)
def test_pandas_index_names_the_rows_however_parquet_stores_it(tmp_path, change, ids):
    table = pd.DataFrame({"number": pd.RangeIndex(1, 5), "sku": [*"abcd"], "embedding": list(np.eye(4))})
    change(table).to_parquet(path := tmp_path / "items.parquet")
    assert VectorIndex.load(path).ids.tolist() == ids


def test_a_range_that_pandas_noted_can_be_asked_for_by_name(tmp_path):
    table = pd.DataFrame(np.eye(2) / 2, pd.RangeIndex(5, 7, name="number"), ["x", "y"])
    table.assign(id=[0, 1]).to_parquet(path := tmp_path / "items.parquet")
    index = VectorIndex.load(f"{path}/[xy]", ids="number")
    assert index.ids.tolist() == [5, 6] and index.dimensions == 2


@pytest.mark.parametrize(
    "line",
    [
        '{"id":"a","embedding":[0.1,0.2,0.3,0.4]},',
        '{"data": {"embedding": [-0.1, 0.2, 0.3, 4e-1]}, "id": 1}',
        "a,[0.1, 0.2, 0.3, 0.4]",
        "7,{0.1,0.2,0.3,0.4}",
        "(0.1, 0.2, 0.3, 0.4)",
    ],
)
def test_a_list_in_brackets_never_loses_its_ends(tmp_path, line):
    (path := tmp_path / "items.txt").write_text(f"{line}\n" * 3)
    with pytest.raises(VecsearchError, match=r"needs quotation marks.*JSON"):
        VectorIndex.load(path)


def test_ids_are_found_beside_their_matrix_and_are_not_read_when_given(tmp_path):
    with h5py.File(tmp_path / "items.h5", "w") as file:
        file["shoes/vectors"], file["shoes/ids"] = np.eye(2), [8, 9]
    assert VectorIndex.load(tmp_path / "items.h5").ids.tolist() == [8, 9]
    np.savez(tmp_path / "items.npz", vectors=np.eye(2), ids=np.array(["a", "b"], object))
    assert VectorIndex.load(tmp_path / "items.npz", ids=["c", "d"]).ids.tolist() == ["c", "d"]


def test_what_cannot_be_read_is_told_how_to_be_converted(tmp_path):
    table = pd.DataFrame({"sku": ["a", "b"], "embedding": list(np.eye(2))})
    table.to_pickle(tmp_path / "items.pkl")
    table.to_parquet(tmp_path / "parts", partition_cols=["sku"])
    table.to_parquet(tmp_path / "ids.parquet")
    table["sku"].to_csv(tmp_path / "ids.csv", index=False)
    np.save(matrix := tmp_path / "items.npy", np.eye(2))
    for path, ids, message in [
        (tmp_path / "items.pkl", None, "Save its vectors as .npy"),
        (tmp_path / "parts", None, "pandas.read_parquet"),
        (matrix, tmp_path / "ids.parquet", "one id a line"),
        (matrix, tmp_path / "ids.csv", "header"),
    ]:
        with pytest.raises(VecsearchError, match=message):
            VectorIndex.load(path, ids=ids)


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_hdf5_that_the_caller_has_open(mode, compression):
    hdf5("euclidean", compression, train=X)
    with h5py.File("m", mode) as file:
        assert np.array_equal(VectorIndex.load("m").vector(range(len(X))), X)
        assert np.array_equal(file["train"], X)
