import gzip

import numpy as np
import pytest

from vecsearch import VecsearchError, load

WORDS = ["the", "new york", "größe", "doc 1"]
VECTORS = np.arange(12.0).reshape(4, 3) - 5


@pytest.fixture
def matrix(tmp_path, write):
    write("\n".join(WORDS) + "\n", "v.words.txt")
    np.save(tmp_path / "v.npy", VECTORS)
    return tmp_path / "v.npy"


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", "i1", "<i8"])
@pytest.mark.parametrize("order", "CF")
def test_any_numbers_in_any_order(matrix, assert_holds, dtype, order):
    np.save(matrix, VECTORS.astype(dtype, order))
    assert_holds(load(matrix), WORDS, VECTORS)
    assert_holds(load(matrix, limit=2), WORDS[:2], VECTORS[:2])


def test_compressed(matrix, write, tmp_path, assert_holds):
    assert_holds(load(write(gzip.compress(matrix.read_bytes()), "v.npy.gz")), WORDS, VECTORS)
    np.savez_compressed(tmp_path / "v.npz", vectors=VECTORS)
    assert_holds(load(tmp_path / "v.npz", word_list=tmp_path / "v.words.txt"), WORDS, VECTORS)


def test_a_named_word_list_as_windows_saves_it(matrix, write, assert_holds):
    listing = write("\ufeffa \r\nb\u2028c\r\n\r\nd\r\ne", "other")
    assert_holds(load(matrix, word_list=listing), ["a", "b\u2028c", "d", "e"], VECTORS)


def test_repeated_words(matrix, write, assert_holds):
    assert_holds(load(matrix, word_list=write("a\na\nb\nc\n")), "abc", VECTORS[[0, 2, 3]])


def test_faults_in_the_word_list(matrix, write):
    with pytest.raises(VecsearchError, match=r"has 3 words, but .* has 4 rows"):
        load(matrix, word_list=write("a\nb\nc\n"))
    with pytest.raises(VecsearchError, match="--vectors-encoding"):
        load(matrix, word_list=write(b"a\nb\nc\ncaf\xe9\n"))
    matrix.with_suffix(".words.txt").unlink()
    with pytest.raises(FileNotFoundError, match=r"v\.words\.txt.*--word-list"):
        load(matrix)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (VECTORS[0], "must be a matrix"),
        (VECTORS.astype(complex), "must be a matrix"),
        (VECTORS.astype(object), "must be a matrix"),
        (VECTORS[:0], "no vectors"),
        (np.where(VECTORS == 2, np.nan, VECTORS), "row 3: the vector of 'größe' holds NaN"),
        (VECTORS * 1e300, "row 1: the vector of 'the' holds NaN or infinity"),
    ],
)
def test_faults_in_the_matrix(matrix, array, message):
    np.save(matrix, array)
    with pytest.raises(VecsearchError, match=message):
        load(matrix)


def test_a_cut_matrix(matrix, assert_holds):
    matrix.write_bytes(matrix.read_bytes()[:-5])
    with pytest.raises(VecsearchError, match="3 whole rows of the 4"):
        load(matrix)
    assert_holds(load(matrix, limit=3), WORDS[:3], VECTORS[:3])
