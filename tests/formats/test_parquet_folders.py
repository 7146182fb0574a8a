"""A folder of Parquet parts is read as one table."""

from itertools import pairwise
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from vecsearch import VecsearchError, VectorIndex
from vecsearch.formats.matrix_files import read

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
NUMBERS, NAMES = [50, -3, 2**62 + 1, 7, 8, 9], ["007", "a,b", 'the "c"', "größe", "nan", "two\nlines"]
WIDE = pd.DataFrame(X).add_prefix("dim")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parts(frame, *ends):
    Path("parts").mkdir()
    for name in "_SUCCESS", ".part-0.parquet.crc":
        Path("parts", name).touch()
    for number, (start, end) in enumerate(pairwise((0, *ends, len(frame))), 8):
        frame.iloc[start:end].to_parquet(f"parts/part-{number}.parquet")


@pytest.mark.parametrize(
    ("frame", "ids"),
    [
        (pd.DataFrame({"id": NAMES, "embedding": list(X)}), NAMES),
        (WIDE.assign(item_id=NUMBERS), NUMBERS),
        (WIDE.set_axis(pd.RangeIndex(10, 22, 2, name="sku")), list(range(10, 22, 2))),
    ],
)
def test_a_folder_of_parts_is_one_table_in_the_order_of_their_numbers(frame, ids, cli):
    parts(frame, 0, 2, 3, 3)
    cli("index", "parts", "--metric", "dot", "-o", "saved")
    for path in "parts", "parts/", "saved", "parts/embedding" if "id" in frame else "parts/dim*":
        found = read(path)
        assert np.array_equal(found.vectors, X) and list(found.ids) == ids
    assert np.array_equal(read("parts", limit=3).vectors, X[:3])
    cli("index", "parts", "-o", "cosines")
    assert VectorIndex.load("cosines").ids.tolist() == ids
    with pytest.raises(VecsearchError, match="input"):
        VectorIndex.build("parts", "parts/part-9.parquet")
    with pytest.raises(VecsearchError, match="input"):
        VectorIndex.build("parts/embedding", "parts/part-9.parquet")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: WIDE.iloc[:, 1:].to_parquet("parts/z.parquet"), "z.parquet has other columns"),
        (lambda: Path("parts/z.parquet").write_text("PAR1"), "z.parquet is damaged"),
        (lambda: Path("parts/_delta_log").mkdir(), "not of Parquet parts alone"),
        (lambda: Path("parts/more.csv").write_text("1,2"), "not of Parquet parts alone"),
    ],
)
def test_a_folder_with_anything_but_parts_of_one_table_is_refused(spoil, message):
    parts(WIDE, 3)
    spoil()
    with pytest.raises(VecsearchError, match=message):
        read("parts")


def test_an_index_without_a_name_does_not_name_the_rows_of_parts(caplog):
    dd.from_pandas(WIDE.assign(title=NAMES), npartitions=3).to_parquet("dask")
    assert list(read("dask").ids) == NAMES
    Path("parts").mkdir()
    for number in range(3):
        WIDE[2 * number : 2 * number + 2].reset_index(drop=True).to_parquet(f"parts/{number}.parquet")
    found = read("parts")
    assert np.array_equal(found.vectors, X) and found.ids is None and not caplog.records
