import logging
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vecsearch import VecsearchError
from vecsearch.evaluation.readers import questions as questions_module
from vecsearch.evaluation.readers.analogy_sets import read_analogies
from vecsearch.evaluation.readers.tables import SPACES, Table

QUADS = [
    ("man", "king", "woman", "queen"),
    ("boy", "girl", "man", "woman"),
    ("big", "bigger", "small", "smaller"),
]


def joined(separator, end="\n"):
    return "".join(separator.join(quad) + end for quad in QUADS)


def spelled(questions):
    return [tuple(questions.words[word] for word in quad) for quad in questions.quads.tolist()]


def sections(questions):
    return [questions.section_names[section] for section in questions.sections]


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="set.txt", saved_as="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(saved_as))
        return read_analogies(tmp_path / name, **options)

    return write_and_read


SAME_AS_CLEAN = {
    "no section": joined(" "),
    "comments": "// Copyright Some Body Inc.\n# a b c\n: all\n" + joined(" ") + "# the end\n",
    "title": "Analogy questions\n" + joined(" "),
    "title of three words": "My analogy questions\n: all\n" + joined(" "),
    "title of four words": "My own analogy questions\n: all\n" + joined(" "),
    "blank lines": "\n\n" + joined(" ", "\n \t\n\n"),
    "stray tabs": "man king\twoman queen\t\t\t\n\tboy girl man woman\nbig  bigger\t\tsmall smaller",
    "mostly tabs": "man\tking\twoman\tqueen\n\tboy\t\tgirl\tman\twoman\nbig bigger\tsmall smaller",
    "CRLF and BOM": "\ufeff: all\r\n" + joined(" ", "\r\n"),
    "old Mac": joined(" ", "\r"),
    "header with spaces": "a b c d\n" + joined(" "),
    "commas": joined(","),
    "commas and spaces": joined(", "),
    "semicolons": "sep=;\n" + joined(";", ";\n") + ";;;\n",
    "tabs": joined("\t"),
    "quotes": '"' + joined('","', '"\n"')[:-1],
    "header": "Word 1,Word 2,Word 3,Expected\n" + joined(","),
    "unknown header": "Land,Stadt,Land2,Stadt2\n" + joined(","),
    "partly known header": "word1,word2,word3,label\n" + joined(","),
    "starred header": "a\ta*\tb\tb*\n" + joined("\t"),
    "title and header": "Export of today\n\nword_a;word_b;word_c;word_d\n" + joined(";"),
    "other order": "note,d,c,b,a\n" + "".join(",".join(("x", *quad[::-1])) + "\n" for quad in QUADS),
    "code fence": "```csv\n" + joined(",") + "```\n",
}


@pytest.mark.parametrize("text", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_files_as_people_save_them(read, text):
    assert spelled(read(text)) == QUADS


@pytest.mark.parametrize(
    ("first", "repeats"),
    [
        ("Some four word title", 1),
        ("Google Analogy Test Set", 1),
        ("Vier Worte ganz oben\n", 1),
        ("Vier Worte ganz oben", 40),
    ],
)
def test_a_title_is_never_skipped_in_silence(read, caplog, first, repeats):
    with caplog.at_level(logging.WARNING):
        questions = read(f"{first}\n" + joined(" ") * 2 * repeats)
    assert spelled(questions) == QUADS * 2 * repeats
    assert "line 1" in caplog.text


@pytest.mark.parametrize("separator", [" ", ","])
def test_a_first_question_with_words_of_its_own_is_no_title(read, separator):
    assert len(read(separator.join("pqrs") + "\n" + joined(separator) * 10)) == 31


def test_sections_and_groups(read):
    questions = read(
        "a b c d\nb a d c\n: family ties\na b c d\n: empty\n:gram1\nc d a b\n: Family Ties\nd c b a\n"
    )
    assert sections(questions) == ["unnamed", "unnamed", "family ties", "gram1", "family ties"]
    assert questions.groups == {"unnamed": "semantic", "family ties": "semantic", "gram1": "syntactic"}


def test_a_table_may_have_sections_and_phrases(read):
    questions = read("category\ta\tb\tc\td\ncities\tNew York\tUSA\tParis\tFrance\nother\tp\tq\tr\ts\n")
    assert spelled(questions)[0] == ("New York", "USA", "Paris", "France")
    assert sections(questions) == ["cities", "other"]
    assert sections(read(": one\n" + joined(","))) == ["one"] * 3


def test_words_that_could_name_columns_are_data(read):
    assert spelled(read(joined(",") + "first,second,third,fourth\n"))[:3] == QUADS
    assert len(read("up\tdown\nsource\ttarget\nin\tout\n")) == 6


def test_odd_words_are_words(read):
    quads = [("#nyc", "#la", "1,000", '"x'), (":)", ":(", "a\xa0b", "c\u2028d"), ("北京", "中国", "ü", "x;y")]
    assert spelled(read(": s\n" + "\n".join(map(" ".join, quads)))) == quads


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (": s\nman king woman\n" + joined(" "), "line 2: .* has 3"),
        ("man king woman\n" + joined(" "), "line 1: .* has 3"),
        (joined(" ") + "\np q r s t\n", "line 5: .* has 5"),
        (joined(",") + "p,q,r\n", "line 4: .* has 3"),
        (joined(",") + "p,,r,s\n", "line 4: .* has 3"),
        (joined(",", ",x\n"), "line 1: .* header row"),
        ("a,b,c,d\n" + joined(",") + "p,q,r,s,t\n", "line 5: expected 4 cells as in the header"),
        ("a,b,c,d\n" + joined(",") + "p,q,r\n", "line 5: expected 4 cells as in the header"),
        (joined(",") + '"p,q,r,s\n', "line 4: not valid CSV"),
        (joined(" ") + "p\xa0q r s\n", r"line 4: .*p\\xa0q.* has 3"),
        ("question\xa0questions\xa0car\xa0cars\n" + joined(" "), r"line 1: .*question\\xa0.* has 1"),
        (joined(" ") + "p\0 q r s\n", "line 4: a NUL"),
        ("section,b,c,d\n" + joined(","), "line 1: .* no column 'a'"),
        ("", "no analogy questions"),
        (": only a section\n", "no analogy questions"),
        ("a,b,c,d\n", "no analogy questions"),
        ("the" + " 0.125" * 50, "seems to hold vectors"),
    ],
)
def test_a_malformed_file_is_refused_with_its_place(read, text, message):
    with pytest.raises(VecsearchError, match=message) as caught:
        read(text)
    assert isinstance(caught.value, ValueError)
    assert "set.txt" in str(caught.value)


def test_encoding(read):
    with pytest.raises(VecsearchError, match="--encoding"):
        read("groß größer klein kleiner", saved_as="cp1252")
    assert read("groß größer klein kleiner", saved_as="cp1252", encoding="cp1252").words[1] == "größer"


def test_names_and_lists():
    google = read_analogies("google")
    assert (len(google), len(google.section_names)) == (19_544, 14)
    assert spelled(read_analogies(iter(QUADS))) == QUADS
    for source, message in [
        ("gogle", "no built-in set"),
        ([QUADS[0], "abcd"], "item 1"),
        (7, "a name, a path"),
    ]:
        with pytest.raises(VecsearchError, match=message):
            read_analogies(source)


def test_msr(tmp_path):
    (tmp_path / "x.questions").write_text("good better rough\n\ncat cats dog\ngo went see\n")
    with pytest.raises(VecsearchError, match=r"Cannot read .*x\.answers"):
        read_analogies(tmp_path / "x.questions")
    (tmp_path / "x.answers").write_text("The three answers\nJJ_JJR rougher\nNN_NNS dogs\nVB_VBD saw\n")
    for path in (tmp_path, tmp_path / "x.questions", tmp_path / "x.answers"):
        questions = read_analogies(path)
        assert spelled(questions)[1] == ("cat", "cats", "dog", "dogs")
        assert questions.groups == {"JJ_JJR": "adjectives", "NN_NNS": "nouns", "VB_VBD": "verbs"}
    for answers, message in [
        ("JJ_JJR rougher\n", r"3 questions, but .* 1 answers"),
        ("A b\nC\nD e\n", "line 2"),
    ]:
        (tmp_path / "x.answers").write_text(answers)
        with pytest.raises(VecsearchError, match=message):
            read_analogies(tmp_path)


def test_bats(tmp_path, monkeypatch):
    (tmp_path / "kinds").mkdir()
    relation = tmp_path / "kinds" / "L01 [hypernyms].txt"
    relation.write_text("Some kinds\ncat\tfeline/animal/\r\noak tree\r\nrose\tflower/plant")
    (tmp_path / "README.txt").write_text("About these files.")
    (tmp_path / "kinds" / "._L01.txt").write_bytes(b"\0\5\x16")
    questions = read_analogies(tmp_path)
    pairs = [("cat", "feline"), ("oak", "tree"), ("rose", "flower")]
    assert spelled(questions) == [(*one, *other) for one in pairs for other in pairs if one != other]
    assert questions.answer_words[questions.expected[2]] == ("feline", "animal")
    assert questions.groups == {"L01 [hypernyms]": "kinds"}
    assert spelled(read_analogies(relation)) == spelled(questions)
    (tmp_path / "table.csv").write_text("target,source\n" + "".join(f"{b},{a}\n" for a, b in pairs))
    assert spelled(read_analogies(tmp_path / "table.csv")) == spelled(questions)
    monkeypatch.setattr(questions_module, "MAX_QUESTIONS", 5)
    with pytest.raises(VecsearchError, match="6 questions, and the limit is 5"):
        read_analogies(tmp_path)
    relation.write_text("cat\tfeline\noak\nrose\tflower\n")
    with pytest.raises(VecsearchError, match=r"L01.*line 2"):
        read_analogies(tmp_path)


@given(st.text("ab é\t\n\x1c\x85\xa0\u2028"))
def test_only_spaces_and_tabs_separate_words(text):
    plain = {number: re.findall(r"[^ \t]+", line) for number, line in enumerate(text.split("\n"), 1)}
    assert Table.parse("", text, SPACES).rows == {number: words for number, words in plain.items() if words}


@pytest.mark.parametrize(
    ("path", "total", "section_count"),
    [
        ("google/word-test.v1.txt", 19_544, 14),
        ("google/questions-phrases.txt", 3_218, 5),
        ("msr", 8_000, 16),
        ("BATS_3.0", 98_000, 40),
        ("de/syntactic.questions", 10_000, 20),
        ("de/semantic_op.questions", 300, 1),
    ],
)
def test_published_sets(data_folder, path, total, section_count):
    questions = read_analogies(data_folder / "analogy" / path)
    assert (len(questions), len(questions.section_names)) == (total, section_count)
