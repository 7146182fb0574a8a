"""Every layout of test set that people have, through the public calls alone."""

import io
import itertools
import sys
import tracemalloc
import unicodedata

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from vecsearch import Index, SentenceEncoder, VecsearchError, score_analogies, score_pairs, score_sts

QUADS = [
    ("man", "king", "woman", "queen"),
    ("dog", "dogs", "cat", "cats"),
    ("big", "bigger", "small", "smaller"),
]
PAIRS = [("cat", "dog", 7.35), ("car", "road", 5.0), ("king", "salad", 0.4), ("big", "small", 2.5)]
SENTENCES = [
    (4.8, "the big dog", "the small dog"),
    (2.5, "a big car", "the man"),
    (0.25, "a salad", "a road"),
]
WORDS = sorted({*itertools.chain(*QUADS), "car", "cars", "road", "salad", "café", "the", "a"})
VECTORS = np.random.default_rng(0).normal(size=(len(WORDS), 8))
INDEX = Index(WORDS, VECTORS)


def table(rows, separator, form=None):
    """`form` lists a row's cells: `{0}` is its first, `{n}` its number."""
    cells = ([cell.format(*row, n=n) for cell in form] if form else row for n, row in enumerate(rows))
    return "".join(separator.join(map(str, row)) + "\n" for row in cells)


@pytest.fixture
def save(tmp_path):
    def write(text, name="set.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def score_sentences(index, source, **options):
    return score_sts(SentenceEncoder(index, "mean"), source, **options)


def asked(source, index=INDEX):
    return [(one.a, one.b, one.c, *one.expected) for one in score_analogies(index, source).predictions]


def assert_pairs(report, unscored=0):
    unit = dict(zip(WORDS, VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True), strict=True))
    expected = stats.pearsonr([unit[a] @ unit[b] for a, b, _ in PAIRS], [score for *_, score in PAIRS])[0]
    assert (report.answered, report.total, report.unscored) == (len(PAIRS), len(PAIRS), unscored)
    assert report.pearson == pytest.approx(expected, abs=1e-5)


def assert_sentences(report, unscored=0):
    assert (report.gold.tolist(), report.unscored) == ([row[0] for row in SENTENCES], unscored)
    assert report.cosines.tolist() == score_sentences(INDEX, SENTENCES).cosines.tolist()


SAVED_AS = {
    "clean": lambda text: text,
    "comment": lambda text: "# Made by us, in 2020\n" + text,
    "title": lambda text: "Export of the test set\n" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "stray tabs": lambda text: text.replace("\n", "\t\n", 1),
    "CRLF and BOM": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no final newline": str.rstrip,
}
SEPARATORS = {"commas": ",", "semicolons": ";", "tabs": "\t"}
each_way_of_saving = pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
each_separator = pytest.mark.parametrize("separator", SEPARATORS.values(), ids=SEPARATORS)
spaces_too = pytest.mark.parametrize("separator", [*SEPARATORS.values(), " "], ids=[*SEPARATORS, "spaces"])
with_and_without_header = pytest.mark.parametrize("headed", [0, 1], ids=["bare", "header"])


@each_way_of_saving
@spaces_too
@with_and_without_header
def test_questions_and_pairs_as_people_save_them(save, change, separator, headed):
    assert asked(save(change(table([tuple("abcd")] * headed + QUADS, separator)))) == QUADS
    rows = [("word1", "word2", "score")] * headed + PAIRS
    assert_pairs(score_pairs(INDEX, save(change(table(rows, separator)))))


@each_way_of_saving
@each_separator
@with_and_without_header
def test_sentences_as_people_save_them(save, change, separator, headed):
    rows = [("score", "sentence1", "sentence2")] * headed + SENTENCES
    assert_sentences(score_sentences(INDEX, save(change(table(rows, separator)))))


def test_decimal_commas_among_semicolons(save):
    assert_pairs(score_pairs(INDEX, save(table(PAIRS, ";").replace(".", ","))))
    assert_sentences(score_sentences(INDEX, save(table(SENTENCES, ";").replace(".", ","))))


@spaces_too
@pytest.mark.parametrize("case", [str.lower, str.title, str.upper], ids=["lower", "title", "upper"])
@pytest.mark.parametrize(
    "first",
    ["question questions car cars", "car cars title titles", "analogy analogies dataset datasets"],
)
def test_a_first_question_may_hold_a_titles_word(save, caplog, separator, case, first):
    quads = [tuple(map(case, quad)) for quad in (first.split(), *QUADS)]
    assert asked(save(table(quads, separator))) == quads
    assert not caplog.text


def test_a_first_question_may_be_the_only_one_that_shares_no_word(save):
    quads = [("question", "questions", "car", "cars"), *QUADS * 50]
    assert asked(save(table(quads, " "))) == quads


def test_a_title_of_four_words(save, caplog):
    assert asked(save("Google analogy test set\n" + table(QUADS, " "))) == QUADS
    assert "line 1" in caplog.text


@spaces_too
@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("bad", ["car cars road", "car cars road roads salad", "question questions car"])
def test_a_line_of_three_or_five_words_is_an_error(save, separator, place, bad):
    with pytest.raises(VecsearchError, match=f"line {place + 1}:"):
        asked(save(table([*QUADS[:place], bad.split(), *QUADS[place:]], separator)))


@each_separator
@pytest.mark.parametrize("index_name", ["", "id"])
def test_a_last_row_with_only_an_index_is_blank(save, separator, index_name):
    def exported(names, rows):
        numbered = [(n, *row) for n, row in enumerate([*rows, [""] * len(names)])]
        return save(table([(index_name, *names), *numbered], separator))

    assert_pairs(score_pairs(INDEX, exported(("word1", "word2", "similarity"), PAIRS)))
    assert_sentences(score_sentences(INDEX, exported(("score", "sentence1", "sentence2"), SENTENCES)))
    assert asked(exported("abcd", QUADS)) == QUADS


FURTHER_COLUMNS = {
    "SimVerb-3500": ["{0}", "{1}", "V", "{2}", "SYNONYMS"],
    "Rare Words": ["{0}", "{1}", "{2}", "7", "{n}", "8", "7"],
    "a tag": ["{0}", "{1}", "N", "{2}"],
    "a note": ["{0}", "{1}", "{2}", "checked"],
    "an index": ["{n}", "{0}", "{1}", "{2}"],
}


@spaces_too
@each_way_of_saving
@pytest.mark.parametrize("form", FURTHER_COLUMNS.values(), ids=FURTHER_COLUMNS)
def test_the_score_is_the_first_number_after_the_words(save, separator, change, form):
    assert_pairs(score_pairs(INDEX, save(change(table(PAIRS, separator, form)))))


def test_raters_may_differ_in_number(save):
    rows = [(*pair, *[5] * raters) for pair, raters in zip(PAIRS, (3, 3, 5, 1), strict=True)]
    assert_pairs(score_pairs(INDEX, save(table(rows, "\t"))))


@each_separator
@pytest.mark.parametrize("place", [0, 4])
@pytest.mark.parametrize("layout", ["Rare Words", "SimVerb-3500"])
def test_a_blank_score_among_further_columns_is_counted(save, separator, place, layout):
    rows = [*PAIRS[:place], ("man", "woman", ""), *PAIRS[place:]]
    assert_pairs(score_pairs(INDEX, save(table(rows, separator, FURTHER_COLUMNS[layout]))), 1)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("cat,dog,7,35\ncar,road,5,0\n", 1),
        ("cat,dog,V,7,35,NONE\ncar,road,V,5,0,NONE\n", 1),
        ("7.35\tcat\tdog\t1\n5.0\tcar\troad\t2\n", 1),
        (table(PAIRS, "\t", FURTHER_COLUMNS["Rare Words"]) + "man\twoman\tn/a\t7\t8\t8\t7\n", 5),
        ("dog\t7.5\t7\t8\nroad\t5.0\t4\t6\n", 1),
        ("man\twoman\tV\tabout 6\tNONE\n" + table(PAIRS, "\t", FURTHER_COLUMNS["SimVerb-3500"]), 1),
        (table(PAIRS, " ") + "ice cream salad 3.5\n", 5),
    ],
)
def test_an_unclear_score_is_an_error(save, text, line):
    with pytest.raises(VecsearchError, match=f"line {line}:"):
        score_pairs(INDEX, save(text))


def test_mens_tags(save, caplog):
    path = save(table(PAIRS, " ", ["{0}-n", "{1}-j", "{2}"]))
    tagged = Index([f"{word}-{tag}" for tag in "nj" for word in WORDS], np.vstack([VECTORS, VECTORS]))
    assert_pairs(score_pairs(tagged, path))
    assert not caplog.text
    assert_pairs(score_pairs(INDEX, path))
    assert "-n, -v and -j" in caplog.text


def test_the_sts_benchmark(save):
    rows = [(score, f'"{left}', right) for score, left, right in SENTENCES]
    text = table(rows, "\t", ["main-news", "MSRpar", "2012test", "000{n}", "{0}", "{1}", "{2}"])
    assert_sentences(score_sentences(INDEX, save(text.replace("\n", "\tsource\tterms\n", 1), "sts.csv")))


def test_a_blank_gold_score_is_left_out_and_counted(save):
    rows = [SENTENCES[0], ("", "a cat", "a dog"), *SENTENCES[1:]]
    assert_sentences(score_sentences(INDEX, save(table(rows, "\t"))), 1)
    save(table(rows, "\t", ["{0}"]), "STS.gs.news.txt")
    assert_sentences(score_sentences(INDEX, save(table(rows, "\t", ["{1}", "{2}"]), "STS.input.news.txt")), 1)


@pytest.mark.parametrize("spell", [str.lower, str.upper, lambda word: unicodedata.normalize("NFD", word)])
def test_the_earliest_spelling_wins_and_no_spelling_of_an_input_answers(save, spell):
    words = ["Man", "King", "Café", "Queen", "CAFÉ", "king", "salad"]
    vectors = [[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 1, 2], [-0.3, 0.7, 1], [0, -1, 0], [0, -1, 1]]
    report = score_analogies(Index(words, vectors), save(spell("man king café queen\n")))
    assert [(one.predicted, one.status) for one in report.predictions] == [("Queen", "correct")]


KINDS = {
    "analogies": (score_analogies, table(QUADS, " ")),
    "pairs": (score_pairs, table(PAIRS, "\t")),
    "sentences": (score_sentences, table(SENTENCES, "\t")),
}
each_kind = pytest.mark.parametrize(("score", "text"), KINDS.values(), ids=KINDS)


@each_kind
def test_nothing_to_answer_names_missing_words(save, score, text):
    with pytest.raises(VecsearchError, match=r"missing words: .*'(dog|man)'"):
        score(Index(["x", "y"], np.eye(2)), save(text))


@each_kind
def test_another_encoding(save, score, text):
    path = save(text.replace("big", "café"), encoding="cp1252")
    with pytest.raises(VecsearchError, match=r"not utf-8.*--encoding"):
        score(INDEX, path)
    as_named, as_utf8 = score(INDEX, path, encoding="cp1252"), score(INDEX, save(text.replace("big", "café")))
    assert as_named.to_dict() | {"seconds": 0, "questions_per_second": 0} == as_utf8.to_dict() | {
        "seconds": 0,
        "questions_per_second": 0,
    }


def megabytes_to_refuse(score, source):
    score_sentences(INDEX, SENTENCES)  # Imports do not count.
    tracemalloc.start()
    try:
        with pytest.raises(VecsearchError, match="the limit is 10,000,000"):
            score(INDEX, source)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("score", "line"),
    [(score_analogies, "p q r s\n"), (score_pairs, "p,q,1\n"), (score_sentences, "1\tp\tq\n")],
    ids=KINDS,
)
def test_too_many_lines_are_refused_in_little_memory(save, score, line):
    path = save(line * 10_000_001)
    assert megabytes_to_refuse(score, path) < 10
    path.unlink()


def test_too_many_lines_in_msrs_files_and_on_standard_input(save, monkeypatch):
    path = save("p q r\n" * 10_000_001, "set.questions")
    save("NN s\n", "set.answers")
    assert megabytes_to_refuse(score_analogies, path.parent) < 10
    with io.TextIOWrapper(path.open("rb")) as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert megabytes_to_refuse(score_analogies, "-") < 70
    path.unlink()


def test_pairs_that_make_too_many_questions_are_refused_in_little_memory(save):
    path = save("".join(f"s{n}\tt{n}\n" for n in range(200_000)))
    assert megabytes_to_refuse(score_analogies, path) < 10
    assert megabytes_to_refuse(score_analogies, path.parent) < 10
    for number in range(100):
        save("".join(f"s{n}\tt{n}\n" for n in range(2000)), f"{number}.txt")
    path.unlink()
    assert megabytes_to_refuse(score_analogies, path.parent) < 10


@pytest.mark.parametrize(
    ("score", "row"),
    [(score_analogies, QUADS[0]), (score_pairs, PAIRS[0]), (score_sentences, SENTENCES[0])],
    ids=KINDS,
)
def test_too_long_a_list_is_refused_at_once(score, row):
    assert megabytes_to_refuse(score, [row] * 10_000_001) < 10


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("separator", SEPARATORS.values(), ids=SEPARATORS)
def test_pandas_numbers_above_unnamed_columns_are_no_data(save, separator, index):
    def written(rows):
        return save(pd.DataFrame(rows).to_csv(sep=separator, index=index))

    assert asked(written(QUADS)) == asked(QUADS)
    assert_pairs(score_pairs(INDEX, written(PAIRS)))
    assert_sentences(score_sentences(INDEX, written(SENTENCES)))
