"""Inputs that could give a misleading result: each gets the right one, a caveat or an error."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import vecsearch
from vecsearch import Index, SentenceEncoder, VecsearchError, read_analogies, score_sts
from vecsearch.evaluation.readers.sts_sets import read_sentence_pairs
from vecsearch.evaluation.readers.word_pairs import read_pairs

WORDS = [f"{side}{n}" for n in range(30) for side in "st"]
QUESTIONS = "".join(f"s{i} t{i} s{j} t{j}\n" for i in range(30) for j in range(30) if i != j)
ROWS = [(4.5, "a cat", "the cat"), (2.0, "a dog", "a cat"), (0.5, "stocks fell", "a cat")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(QUESTIONS, "own.txt")
    return tmp_path


def written(text, name="set.txt"):
    Path(name).write_text(text)
    return name


def model(name, size):
    words = [*WORDS, *(f"other{n}" for n in range(size))][:size]
    Index(words, np.random.default_rng(size).normal(size=(size, 8))).save(name)
    return name


def test_uneven_candidates_get_a_caveat_everywhere(cli):
    arguments = "own.txt", "-v", model("small", 60), "-v", model("large", 600)
    advice = "use --restrict-vocab 60"
    assert advice in cli("analogies", *arguments).stdout
    record = json.loads(cli("analogies", *arguments, "--json").stdout.splitlines()[0])["comparison"]
    assert advice in record["caveats"][0] and record["candidates"] == 60
    cli("report", *arguments)
    assert advice in Path("report.html").read_text()
    even = cli("analogies", *arguments, "--restrict-vocab", 60).stdout
    assert advice not in even and "no clear gap" in even


def test_a_tiny_model_is_named_and_gets_no_verdict(cli):
    arguments = "analogies", "own.txt", "-v", model("tiny", 4), "-v", model("full", 60)
    table = cli(*arguments).stdout
    assert "tiny shrinks the shared questions: it can answer 2" in table
    assert "95% interval" not in table and "Verdict" not in table
    record = json.loads(cli(*arguments, "--json").stdout.splitlines()[0])["comparison"]
    assert record["low"] is record["versus"]["full"]["p_value"] is None


def test_a_report_skips_only_the_sets_that_nobody_asked_for(cli):
    pytest.importorskip("gensim")
    result = cli("report", "own.txt", "-v", model("foreign", 60))
    assert result.exit_code == 0 and "simlex999 is skipped" in result.stderr
    assert cli("report", "own.txt", "-v", "foreign", "--pairs", "simlex999").exit_code == 2
    assert cli("report", "-v", "foreign").exit_code == 2


def test_a_page_has_no_folders_and_no_colour_twice(cli, folder):
    models = [part for n in range(13) for part in ("-v", model(folder / f"m{n}", 60 + n))]
    cli("report", folder / "own.txt", *models, "-v", folder / "absent")
    page = Path("report.html").read_text()
    assert "Not scored" in page and folder.name not in page
    assert len({part.split('"')[0] for part in page.split('<li><i style="')[1:]}) == 13


def test_files_that_are_no_text_say_what_they_are(cli):
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.write("own.txt")
        archive.writestr("[Content_Types].xml", "")
    assert "the sheet as CSV" in cli("analogies", "set.zip").stderr
    vecsearch.load(model("a", 60)).export("a.bin")
    for name in ("a", "a.bin"):
        assert "-v FIRST -v SECOND" in cli("analogies", "-v", "a", name).stderr


@pytest.mark.parametrize(
    ("header", "spell"),
    [("", str), ("country\tcapital\n", str.lower), ("pays\tville\n", str), ("Pays\tVille\n", str.lower)],
)
def test_a_list_of_pairs_and_its_header(caplog, header, spell):
    assert len(read_analogies(written(header + spell("France\tParis\nItaly\tRome\nPeru\tLima\n")))) == 6
    assert "read as a list of 3 pairs" in caplog.text


@pytest.mark.parametrize(
    "first", ["man king woman", "Paris France Rome", "man king woman queen prince", "man king"]
)
def test_a_faulty_first_question_is_no_title(first):
    with pytest.raises(VecsearchError, match="line 1: a question has four words"):
        read_analogies(written(f"{first}\nboy girl son daughter\nhe she his her\n: more\na b c d\n"))


@pytest.mark.parametrize("read", [read_pairs, read_sentence_pairs])
def test_a_faulty_first_score_is_no_header(read):
    with pytest.raises(VecsearchError, match="line 1: the score 'x7'"):
        read(written("cat,human,x7\ncat,car,1\nbig,large,9\nhot,cold,2\n"))


def test_a_cut_first_pair_of_sentences_is_no_title():
    with pytest.raises(VecsearchError, match="line 1: expected a score and two sentences"):
        read_sentence_pairs(written("4.8\tA man plays\n" + "3.5\ta b c\td e f\n" * 3))


def test_a_header_may_number_its_raters():
    pairs = read_pairs(written("Word 1,Word 2,Human (mean),1,2\ncat,dog,7,1,1\ncat,car,1,2,2\n"))
    assert pairs.gold.tolist() == [7, 1]


def test_sts_rows_in_memory():
    encoder = SentenceEncoder(vecsearch.load())
    expected = score_sts(encoder, written("".join("\t".join(map(str, row)) + "\n" for row in ROWS))).pearson
    assert score_sts(encoder, ROWS).pearson == expected
    assert score_sts(encoder, ((a, b, score) for score, a, b in ROWS)).pearson == expected
    for rows in ([], 7, [("a", "b", "c")], [(np.nan, "a", "b")], [(1, "a")], ["abc"]):
        with pytest.raises(VecsearchError, match="pair"):
            score_sts(encoder, rows)


@pytest.mark.parametrize("factor", [0.2, 1, 20])
def test_sts_scores_on_another_scale(cli, factor):
    result = cli("sts", written("".join(f"{score * factor}\t{a}\t{b}\n" for score, a, b in ROWS)))
    assert ("--calibrate" in result.stderr) == (factor != 1)


@pytest.mark.parametrize("count", [2, 3])
def test_a_corrected_p_is_called_so(cli, count):
    arguments = ["own.txt", *(part for n in range(count) for part in ("-v", model(f"m{n}", 60 + n)))]
    cli("report", *arguments)
    for shown in (cli("analogies", *arguments).stdout, Path("report.html").read_text()):
        assert "Verdict" in shown and ("p (Holm)" in shown) == (count == 3)


@pytest.mark.parametrize(
    "first",
    ["Man king woman queen", "Japan yen Peru sol", "Paris France Rome Italy", "first second third fourth"],
)
def test_a_first_question_may_be_cased_or_worded_unlike_the_others(caplog, first):
    assert len(read_analogies(written(f"{first}\nboy girl son daughter\nhe she his her\n"))) == 3
    assert not caplog.text
