import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from vecsearch import VecsearchError, load

WORDS = ["the", "größe", "1999", "a\xa0b", "\x85", "tab\tbed"]
VECTORS = np.random.default_rng(0).normal(size=(6, 7)).astype(np.float32)


def binary(words=WORDS, vectors=VECTORS, end=b"\n", rows=None):
    encoded = [word.encode() if isinstance(word, str) else word for word in words]
    body = b"".join(word + b" " + row.tobytes() + end for word, row in zip(encoded, vectors, strict=True))
    return b"%d %d\n" % (rows or len(words), vectors.shape[1]) + body


ends = pytest.mark.parametrize("end", [b"\n", b"", b"\r\n"])


@ends
def test_with_or_without_newlines(write, assert_holds, end):
    index = load(write(binary(end=end), "misleading.txt"))
    assert_holds(index, WORDS, VECTORS)
    assert index._embeddings.format == "word2vec binary"


@pytest.mark.parametrize("as_binary", [True, False])
def test_a_file_that_gensim_wrote(tmp_path, assert_holds, as_binary):
    keyed = pytest.importorskip("gensim.models").KeyedVectors(7)
    keyed.add_vectors(WORDS[:5], VECTORS[:5])
    keyed.save_word2vec_format(tmp_path / "vectors.bin", binary=as_binary)
    assert_holds(load(tmp_path / "vectors.bin"), WORDS[:5], VECTORS[:5])


@pytest.mark.parametrize("floats", [b"   ?\n\n\n?", b"abc>def?", b"1.0?\n 2>", b"fff?fff?", bytes(8)])
@pytest.mark.parametrize("rows", [2, 9000])
def test_floats_that_look_like_text(read, assert_holds, floats, rows):
    words, vectors = (
        [f"w{row}" for row in range(rows)],
        np.frombuffer(floats * rows, np.float32).reshape(-1, 2),
    )
    assert_holds(read(binary(words, vectors)), words, vectors)


@given(
    arrays(
        np.float32, st.tuples(st.integers(1, 30), st.integers(1, 9)), elements=st.floats(-1e6, 1e6, width=32)
    ),
    st.sampled_from([b"", b"\n"]),
    st.integers(1, 3),
)
def test_any_matrix_in_any_chunks(read, assert_holds, tiny_chunks, vectors, end, threads):
    words = [f"w{row}" * (row % 5 + 1) for row in range(len(vectors))]
    assert_holds(read(binary(words, vectors, end), threads=threads), words, vectors)


def test_words_cut_inside_a_character(read, assert_holds, caplog):
    words = ["a", "größe".encode()[:3], "語".encode()[:2], "d", "e", "f"]
    assert_holds(read(binary(words)), ["a", "gr\ufffd", "\ufffd", "d", "e", "f"], VECTORS)
    (record,) = caplog.records
    assert "2 word(s) end in the middle of a character" in record.getMessage()


def test_other_encodings_must_be_named(read):
    file = binary([word.encode("latin-1") for word in WORDS])
    with pytest.raises(VecsearchError, match="--vectors-encoding"):
        read(file)
    assert read(file, encoding="latin-1").words == WORDS


def test_a_repeated_word(read, assert_holds, caplog):
    assert_holds(read(binary("abacbd")), "abcd", VECTORS[[0, 1, 3, 5]])
    assert len(caplog.records) == 1


@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_nan_names_its_row_and_word(read, assert_holds, number):
    vectors = VECTORS.copy()
    vectors[2, 3] = number
    with pytest.raises(VecsearchError, match="row 3: the vector of '1999' holds NaN"):
        read(binary(vectors=vectors))
    assert_holds(read(binary(vectors=vectors), limit=2), WORDS[:2], VECTORS[:2])


@ends
@pytest.mark.parametrize("phrase", ["new york", "plan b", "the big apple"])
def test_a_word_with_a_space_is_an_error(read, end, phrase):
    vectors = np.random.default_rng(1).normal(size=(3, 50)).astype(np.float32)
    with pytest.raises(VecsearchError, match="space"):
        read(binary(["a", phrase, "c"], vectors, end))


@ends
@pytest.mark.parametrize("cut", [3, 20, 33])
def test_a_cut_download(read, assert_holds, end, cut):
    file = binary(end=end)[:-cut]
    with pytest.raises(VecsearchError, match="5 whole rows, but its header says 6"):
        read(file)
    assert_holds(read(file, limit=5), WORDS[:5], VECTORS[:5])


def test_more_than_the_header_says(read):
    with pytest.raises(VecsearchError, match="6 rows, but its header says 4"):
        read(binary(rows=4))
    with pytest.raises(VecsearchError, match="row 7: the file ends in 5 bytes"):
        read(binary() + b"junk")


@pytest.mark.parametrize("header", [b"6 6\n", b"6 8\n", b"6 14\n"])
def test_a_wrong_dimension(read, header):
    with pytest.raises(VecsearchError):
        read(header + binary()[4:])


def test_a_header_of_terabytes(read):
    with pytest.raises(VecsearchError, match="promises 100,000,000,000 vectors"):
        read(binary(rows=10**11))


def test_a_file_of_zeros_after_its_start(read):
    with pytest.raises(VecsearchError, match="row 7: no word ends"):
        read(binary(rows=9000) + bytes(200_000))
