import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vecsearch import VecsearchError, load
from vecsearch.formats.records import text_rows as text

pytestmark = pytest.mark.usefixtures("text_path")

WORDS = ["the", "king", "queen"]
VECTORS = [[0.5, -1.25, 0.00001], [0.1, 0.2, 0.3], [-3.0, 100.0, 0.0]]
BODY = "the 0.5 -1.25 0.00001\nking 0.1 0.2 0.3\nqueen -3.0 100.0 0.0\n"

SPELLINGS = {
    "clean": lambda file: file,
    "crlf": lambda file: file.replace("\n", "\r\n"),
    "cr": lambda file: file.replace("\n", "\r"),
    "doubled cr": lambda file: file.replace("\n", "\r\r\n"),
    "bom": lambda file: "\ufeff" + file,
    "trailing spaces": lambda file: file.replace("\n", "  \n"),
    "indented": lambda file: " " + file.replace("\n", "\n "),
    "tabs": lambda file: file.replace(" ", "\t"),
    "aligned": lambda file: file.replace(" ", " \t  "),
    "blank lines": lambda file: "\n \n" + file.replace("\n", "\n\n\t\n"),
    "no final newline": lambda file: file.rstrip(),
    "numbers": lambda file: file.replace("0.00001", "1e-05").replace("0.5", "+.5").replace("100.0", "1.E+2"),
}


@pytest.mark.parametrize("header", ["", "3 3\n"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_result(read, assert_holds, header, spelling):
    index = read(SPELLINGS[spelling](header + BODY))
    assert_holds(index, WORDS, VECTORS)
    assert index._embeddings.format == ("word2vec text" if header else "GloVe text")
    assert index._embeddings.counts is None


@pytest.mark.parametrize("header", ["", "3 3\n"])
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    "word",
    [
        *(
            ". . .",
            "new york",
            "new  york\tcity",
            "apollo 11",
            "at name@domain.com",
            "2.5 stars",
            "in infinity war",
        ),
        *("1999", "-0.5", "1e5", "nan", "inf", "#", "{", "<html>", "3,5"),
        *("\x85", "\xa0", "\u2009", "\u2028", "a\xa0b", "a\u2028b", "a\x85", "\x0c", "a b\x0b", "\x1c", "\0"),
    ],
)
def test_odd_words(read, assert_holds, header, place, word):
    words = [*WORDS[:place], word, *WORDS[place + 1 :]]
    assert_holds(read(header + BODY.replace(WORDS[place], word)), words, VECTORS)


def test_a_first_word_that_ends_in_a_whole_number_does_not_set_the_dimension(read, assert_holds):
    assert_holds(read("apollo 11 0.1 0.2\nb 0.3 0.4\n"), ["apollo 11", "b"], [[0.1, 0.2], [0.3, 0.4]])


def test_an_empty_word_does_not_set_the_dimension(read, assert_holds):
    assert_holds(read(" 0.1 0.2\nb 0.3 0.4\n"), ["", "b"], [[0.1, 0.2], [0.3, 0.4]])


def test_one_dimension_and_whole_numbers(read, assert_holds):
    assert_holds(read("7 0.5\n8 -2\n"), ["7", "8"], [[0.5], [-2]])
    assert_holds(read("2 1\n7 5\n8 -2\n"), ["7", "8"], [[5], [-2]])
    assert_holds(read("1 2 3\n4 5 6\n"), ["1", "4"], [[2, 3], [5, 6]])


def test_the_widest_vectors(read, assert_holds):
    vectors = np.random.default_rng(0).integers(-999, 999, (2, 65_536)) / 8
    lines = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip("ab", vectors, strict=True))
    assert_holds(read(lines), "ab", vectors)
    with pytest.raises(VecsearchError, match="65,537 dimensions"):
        read(lines.replace("\n", " 1\n"))


@pytest.mark.parametrize("header", ["", "3 3\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ("0.1 nan 0.3", "NaN or infinity"),
        ("NaN 0.2 0.3", "NaN or infinity"),
        ("0.1 0.2 -inf", "NaN or infinity"),
        ("0.1 1e39 0.3", "NaN or infinity"),
        ("0.1 1e99999 0.3", "NaN or infinity"),
        ("0.1 0.2", "2 number.s. where 3"),
        ("0.1", "1 number.s. where 3"),
        ("", "0 number.s. where 3"),
        ("0.0 0.1 0.2 0.3", "4 number.s. where 3"),
        ("0.0 7 0.1 0.2 0.3", "5 number.s. where 3"),
        ("1 2 3 4", "4 number.s. where 3"),
        ("0,1 0,2 0,3", "'0,1' for a number. Use decimal points"),
        ("0.1 oops 0.3", "'oops' for a number"),
        ("0.1 0.2 0.3x", "'0.3x' for a number"),
        ("0.1 1_0 0.3", "'1_0' for a number"),
        ("0.1 0.2.5 0.3", "'0.2.5' for a number"),
        ("0.1 - 0.3", "'-' for a number"),
        ("0.1 1e 0.3", "'1e' for a number"),
    ],
)
def test_a_bad_row_names_its_line_and_word(read, header, newline, numbers, cause):
    file = header + "\n" + BODY.replace("0.1 0.2 0.3", numbers)
    with pytest.raises(VecsearchError, match=rf"line {3 + bool(header)}: .*'king'.*{cause}") as caught:
        read(file.replace("\n", newline))
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize("header", ["", "2 2\n"])
def test_a_whole_file_of_decimal_commas(read, header):
    with pytest.raises(VecsearchError, match=rf"line {1 + bool(header)}: 'a' has '0,5'"):
        read(header + "a 0,5 -1,5\nb 2,5 0,25\n")


def test_two_rows_on_one_line(read):
    with pytest.raises(VecsearchError, match="line 2: 'b' has 9 fields"):
        read("a .1 .2 .3 .4\nb .1 .2 .3 .4 c .1 .2 .3 .4\nd .1 .2 .3 .4\n")


def test_the_first_of_a_repeated_word_wins(read, assert_holds, caplog):
    index = read("6 1\na 1.0\nb 2.0\na -3.0\nA 4.0\nb 5.0\nc -6.0\n")
    assert_holds(index, "abAc", [[1], [2], [4], [-6]])
    assert index._embeddings.names.row("c") == 3
    (record,) = caplog.records
    assert "dropped 2 row" in record.getMessage()


def test_a_zero_row_loads_but_is_no_neighbour_and_no_query(read):
    index = read("a 1 0\nzero 0 0\nb -1 0\n")
    assert index.nearest(["a"], k=5).words == [["b"]]
    with pytest.raises(VecsearchError, match="zero"):
        index.nearest(["zero"])


def test_row_counts_must_match_the_header(read, assert_holds):
    with pytest.raises(VecsearchError, match="3 rows, but its header says 2"):
        read("2 3\n" + BODY)
    with pytest.raises(VecsearchError, match=r"3 whole rows, but its header says 2,519,370.*--limit 3"):
        read("2519370 3\n" + BODY)
    assert_holds(read("2519370 3\n" + BODY, limit=3), WORDS, VECTORS)
    with pytest.raises(VecsearchError, match="3 whole rows"):
        read("2519370 3\n" + BODY, limit=4)


@pytest.mark.parametrize("cut", range(1, 20))
def test_a_cut_row_is_never_taken(read, assert_holds, cut):
    file = ("9 3\n" + BODY)[:-cut]
    with pytest.raises(VecsearchError, match="2 whole rows, but its header says 9"):
        read(file, limit=3)
    assert_holds(read(file, limit=2), WORDS[:2], VECTORS[:2])


def test_limit_stops_before_later_faults(read, assert_holds):
    assert_holds(read(BODY + "bad 0.1\n", limit=3), WORDS, VECTORS)
    assert_holds(read(BODY, limit=10**30), WORDS, VECTORS)


def test_a_header_of_terabytes_is_refused(read, assert_holds):
    with pytest.raises(VecsearchError, match="promises 2,000,000,000 vectors of 300"):
        read("2000000000 300\n" + BODY)
    assert_holds(read("999999999999999 3\n" + BODY, limit=2), WORDS[:2], VECTORS[:2])


def test_an_endless_line_is_refused(read):
    with pytest.raises(VecsearchError, match="line 4: the line is longer than the limit"):
        read(BODY + "x" * (text.MAX_LINE_BYTES + 2**21))


@pytest.mark.parametrize("word", ["größe", "café"])
def test_other_encodings_must_be_named(read, assert_holds, word):
    file = BODY.replace("king", word).encode("cp1252")
    with pytest.raises(VecsearchError, match=r"word 2, .* is not utf-8 text.*--vectors-encoding"):
        read(file)
    assert_holds(read(file, encoding="cp1252"), ["the", word, "queen"], VECTORS)


def test_a_few_broken_words_can_be_replaced(read):
    file = "größe 1 2\n".encode() + b"a\xffb 3 4\n"
    with pytest.raises(VecsearchError, match="utf-8:replace"):
        read(file)
    assert read(file, encoding="utf-8:replace").words == ["größe", "a\ufffdb"]


def test_a_long_word_that_word2vec_cut_is_repaired(read, caplog):
    file = "語語".encode()[:5] + b" 0.5 0.5\n" + ("x" * 97 + "é").encode()[:98] + b" 0.5 0.5\n"
    assert read(file).words == ["語\ufffd", "x" * 97 + "\ufffd"]
    assert len(caplog.records) == 1


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_chunks_and_threads_change_nothing(read, assert_holds, tiny_chunks, threads, newline):
    vectors = np.random.default_rng(1).normal(size=(300, 5)).astype(np.float32)
    words = [f"w{row}" + " x" * (row % 7 == 0) for row in range(300)]
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(words, vectors, strict=True)]
    assert_holds(read(newline.join(lines), threads=threads), words, vectors)
    assert_holds(read(newline.join(lines), threads=threads, limit=123), words[:123], vectors[:123])
    lines[200] = lines[203] = "short 0.5"
    with pytest.raises(VecsearchError, match="line 201: 'short'"):
        read(newline.join(lines), threads=threads)


def parsed(write, numbers):
    """The float32 of each text, recovered exactly from vectors of one dimension."""
    index = load(write("".join(f"w{row} {number}\n" for row, number in enumerate(numbers))))
    return np.sign(index._embeddings.store.unit[:, 0]) * index._embeddings.store.norms


def halfway_texts(floats):
    """Decimals at and next to the points where float32 rounds the other way."""
    halfway = (floats.astype(np.float64) + np.nextafter(floats, np.float32(np.inf))) / 2
    return [f"{number:.{digits}e}" for number in halfway for digits in (8, 14, 15, 16, 18, 30)]


def test_numbers_equal_numpys(write):
    rng = np.random.default_rng(2)
    floats = rng.integers(0, 0x7F000000, 1500, dtype=np.uint32).view(np.float32)
    numbers = [
        *halfway_texts(floats),
        *map(str, -floats),
        "16777217",
        "1e-46",
        "1e-400",
        "0." + "0" * 60 + "1e60",
    ]
    numbers += [f"{number:.{digits}f}" for number in rng.normal(size=200) for digits in range(26)]
    np.testing.assert_array_equal(parsed(write, numbers), [np.float32(number) for number in numbers])


@given(
    st.lists(
        st.from_regex(
            r"[-+]?([0-9]{1,20}\.?[0-9]{0,25}|\.[0-9]{1,25})([eE](\+?0*1?[0-7]|-[0-9]{1,3}))?", fullmatch=True
        ),
        min_size=1,
    )
)
def test_any_spelling_of_a_number_equals_numpys(write, numbers):
    np.testing.assert_array_equal(parsed(write, numbers), [np.float32(number) for number in numbers])


@pytest.mark.parametrize("header", ["", "3 3\n"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_an_empty_word(read, assert_holds, header, place):
    words = [*WORDS[:place], "", *WORDS[place + 1 :]]
    assert_holds(read(header + BODY.replace(WORDS[place], "")), words, VECTORS)


@pytest.mark.parametrize("end", ["\n", ""])
def test_gloves_header_leaves_out_its_unk(read, assert_holds, tiny_chunks, end):
    file = "2 3\n" + BODY.replace("queen", "<unk>").rstrip() + end
    for limit in (None, 1, 2, 3):
        assert_holds(read(file, limit=limit), ["the", "king", "<unk>"][:limit], VECTORS[:limit])
    with pytest.raises(VecsearchError, match="3 rows, but its header says 1"):
        read("1" + file[1:])


@pytest.mark.parametrize("header", ["", "3 5\n"])
@pytest.mark.parametrize("limit", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_sparse_rows_are_refused_by_name(read, header, limit, encoding):
    file = header + "山 0:0.5 3:0.25\n水 1:0.75 2:-5e-1 4:0.1 \n火 2:0.3\n"
    with pytest.raises(VecsearchError, match="sparse index:value"):
        read(file.encode(encoding), limit=limit, encoding=encoding)
