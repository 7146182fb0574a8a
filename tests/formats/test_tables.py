import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vecsearch import VecsearchError
from vecsearch.formats.records import text_rows as text

pytestmark = pytest.mark.usefixtures("text_path")

VECTORS = [[0.5, -1.25, 2.0], [0.1, 0.2, 0.3], [-3.0, 1.5, 0.0], [0.7, 0.1, 0.2]]


def table(rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    return file.getvalue()


def rows_of(words, vectors=VECTORS):
    return [[word, *vector] for word, vector in zip(words, vectors, strict=True)]


@pytest.mark.parametrize("header", ["", "4 3\n"])
@pytest.mark.parametrize("between", [" ", "\t"])
@pytest.mark.parametrize(
    "words", [["Gate 12", "Hall 7", "Room 101", "Apollo 11"], ["ENTITY/Radio 99.5", "Red Hill", "", '"']]
)
def test_a_tab_ends_the_word(read, assert_holds, header, between, words):
    lines = [f"{word}\t{between.join(map(str, vector))}\n" for word, *vector in rows_of(words)]
    assert_holds(read(header + "".join(lines)), words, VECTORS)


@pytest.mark.parametrize("row", ["Gate 12\t0.7 0.1", "Gate\t12 0.7 0.1 0.2", "Gate\tabout 0.7\t0.1\t0.2"])
def test_nothing_crosses_the_tab(read, row):
    with pytest.raises(VecsearchError, match="line 2: 'Gate"):
        read(f"a\t0.1 0.2 0.3\n{row}\nb\t0.1 0.2 0.3\n")


@pytest.mark.parametrize("between", ["\t", ","])
def test_a_space_after_the_word_and_something_else_between_numbers(read, assert_holds, between):
    lines = [f"{word} {between.join(map(str, vector))}\n" for word, *vector in rows_of("abcd")]
    assert_holds(read("".join(lines)), "abcd", VECTORS)


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])
@pytest.mark.parametrize("words", [["a, b;", 'the "größe"', "Radio 99.5", '"'], ["0", "1", "2", "3"]])
@pytest.mark.parametrize(
    "header",
    [["token", 0, 1, 2], ["", 0, 1, 2], ["id", 1, 2, 3], ["node", "x_0", "x 1", "info"], ["V1", "V2", "V3"]],
)
def test_a_header_row_is_no_vector(read, assert_holds, tiny_chunks, delimiter, quoting, words, header):
    assert_holds(read("\ufeff\n" + table([header, *rows_of(words)], delimiter, quoting)), words, VECTORS)


@pytest.mark.parametrize("delimiter", " \t,;")
@pytest.mark.parametrize("header", [[], [["V1", "V2", "V3"]]])
def test_quoted_words_as_r_writes_them(read, assert_holds, delimiter, header):
    words = ["a", "new york", "c", "d"]
    assert_holds(read(table(header + rows_of(words), delimiter, csv.QUOTE_NONNUMERIC)), words, VECTORS)


def test_column_numbers_or_a_vector(read):
    assert read("a 0 1 2 3 4\nb 5 6 7 8 9\n").words == ["a", "b"]
    assert read("a\t0\t1\nb\t1\t0\n").words == ["a", "b"]
    assert read("a 1 2\nb 0.5 0.5\n").words == ["a", "b"]
    assert read("word 0 1 2 3 4\nb 0.5 6 7 8 9\n").words == ["b"]
    assert read(",0,1\nb,1,0\n").words == ["b"]


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("columns", [["0.0", "1.0", "2.0"], ["1.", "2.00", "3.0"]])
def test_column_numbers_with_decimal_points(read, assert_holds, delimiter, columns):
    assert_holds(read(table([["", *columns], *rows_of("abcd")], delimiter)), "abcd", VECTORS)
    with pytest.raises(VecsearchError, match="a header row or a vector"):
        read(table([["word", *columns], *rows_of("abcd")], delimiter))
    assert read(table([["word", *columns], *rows_of("abcd")], " ")).words == ["word", *"abcd"]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("\nword,x,y\na,0.1,0.2\nb,,0.2\nc,0.1,0.2\n", "line 4: 'b' has 1 number"),
        ("word;x;y\na;0,1;0,2\n", "line 2: 'a' has '0,1'"),
        ("a\tnan\tinf\nb\t0.1\t0.2\n", "line 1: .*NaN"),
        ("a\tNA\tNA\nb\t0.1\t0.2\n", "line 1: 'a"),
        (",word,0,1\n0,a,0.1,0.2\n1,b,0.3,0.4\n", "two columns before its numbers"),
        ("x,y,word\n0.1,0.2,a\n0.3,0.4,b\n", "needs the word first"),
        ("2 2\n 0.1 0.2\n 0.3 0.4\n", "matrix without words"),
    ],
)
def test_faults_in_a_table(read, file, message):
    with pytest.raises(VecsearchError, match=message):
        read(file)


@pytest.mark.parametrize("delimiter", " \t,")
@pytest.mark.parametrize("header", [[], [["x", "y", "z"]]])
@pytest.mark.parametrize(
    "vectors",
    [VECTORS, VECTORS[:2], [[0, 0, 0], *VECTORS], [[3, 9, 1], [-7, 0, 2]], [[0, 0, 0]] * 20 + VECTORS],
)
def test_a_matrix_needs_its_word_list(read, write, assert_holds, tiny_chunks, delimiter, header, vectors):
    file, words = table(header + vectors, delimiter), [f"word {row}" for row in range(len(vectors))]
    with pytest.raises(VecsearchError, match=r"matrix without words.*--word-list"):
        read(file)
    listing = write("\n".join(words), "metadata.tsv")
    assert_holds(read(file, word_list=listing), words, vectors)
    assert_holds(read(file, word_list=listing, limit=1), words[:1], vectors[:1])


@pytest.mark.parametrize("limit", [None, 2])
def test_a_word_list_must_fit_its_matrix(read, write, assert_holds, limit):
    file, metadata = table(VECTORS, "\t"), write("word\tcount\na\t9\nb\t8\nc\t7\nd\t6\n", "metadata.tsv")
    assert_holds(read(file, word_list=metadata, limit=limit), "abcd"[:limit], VECTORS[:limit])
    with pytest.raises(VecsearchError, match=r"5 words, but .* 4 rows"):
        read(file, word_list=write("word\na\nb\nc\nd\n", "list"), limit=limit)
    with pytest.raises(VecsearchError, match="line 5: this row has 4 number"):
        read(file + "1\t2\t3\t4\n", word_list=metadata)
    for own in (table(rows_of("0123"), "\t"), "4 3\n" + table(rows_of("abcd"), " ")):
        with pytest.raises(VecsearchError, match="has its own words"):
            read(own, word_list=metadata, limit=limit)


@given(
    st.lists(st.sampled_from([b" ", b"\t", b"a", b"7", b" 0.5", b"\t-2", b"\xe9"]), max_size=7).map(b"".join),
    st.sampled_from([(False, False), (True, False), (False, True)]),
)
def test_the_kernel_agrees_with_the_definition(line, mode):
    from vecsearch.formats.records.text_kernel import parse_plain_lines

    found, words, expected = np.zeros((2, 2), np.float32), np.zeros(99, np.uint8), np.zeros(2, np.float32)
    padded = np.frombuffer(bytearray(line + b"\n" + bytes(16)), np.uint8)
    at, _, _, size = parse_plain_lines(padded, 0, len(line) + 1, found, 0, 0, words, *mode)
    if at:
        word = text.parse_line(line, expected, *mode)
        assert words[:size].tobytes() == (b"" if word is None else word + b"\n")
        np.testing.assert_array_equal(found[0], expected)
